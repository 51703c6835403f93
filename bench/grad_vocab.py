"""Error against time for each `grad_vocab` and each peer, on real states: python -m bench.grad_vocab"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch import Tensor

from .kernel_tasks import matmuls_alone
from .memory import peak_bytes
from .peers import INEXACT, PEERS, Peer, Scores
from .real_states import MODELS, States, made_up_states, real_states
from .record import RESULTS, Record, reason
from .report import grad_vocab_tables, plot_grad_vocab
from .timing import default_device, interleaved

_PEERS = PEERS | INEXACT
_SHARES = (1.0, 0.2, 0.1, 0.05)
_SHAPES = {"cuda": (12_288, 1536, 151_936), "cpu": (1024, 1536, 32_000)}
_REAL_TOKENS = 2048
_ON_A_CPU = ("torch", "torch.compile", "Liger", "TRL")


def _errors(ours: tuple[Tensor, ...], exact: tuple[Tensor, ...]) -> dict[str, float]:
    each = (float((x.float() - true).norm() / true.norm()) for x, true in zip(ours, exact, strict=True))
    return dict(zip(("error_of_hidden", "error_of_weight"), each, strict=True))


def accuracy(name: str, states: States) -> Iterator[dict[str, Any]]:
    """At the model's own shape, in fp32."""
    exact = states.gradients()
    yield {"model": name, "name": "bf16 logits", **_errors(states.gradients_of_bf16_logits(), exact)}
    for share in _SHARES[1:]:
        out, gradients = states.loss_and_gradients(grad_vocab=share)
        row = {"model": name, "name": f"grad_vocab {share}", "left_out": float(out.left_out)}
        yield row | _errors(gradients, exact)


def speed(states: States, peers: list[str], rounds: int) -> list[dict[str, Any]]:
    """Each error is against fp32 on the same operands, with the entropy term only if the peer has one."""
    device, in_fp32 = states.hidden.device, states.to(torch.float32)
    exact = {True: in_fp32.gradients(backend="torch")}
    exact[False] = in_fp32.gradients(backend="torch", entropy_scale=0.0)
    ways = {f"grad_vocab {x}": (partial(states.gradients, grad_vocab=x), True) for x in _SHARES}
    for name in peers:
        ways[name] = (
            partial(states.gradients_by, partial(_by_peer, _PEERS[name], states.targets)),
            _PEERS[name].gives_entropy,
        )
    works: dict[str, Callable[[], object]] = {"matmuls alone": matmuls_alone(states.hidden, states.weight, 3)}
    works["matmuls alone"]()
    rows: dict[str, dict[str, Any]] = {"matmuls alone": {}}
    for name, (work, entropy) in ways.items():
        try:
            rows[name] = _errors(work(), exact[entropy]) | {"peak_bytes": peak_bytes(work, device)}
            works[name] = work
        except Exception as failure:
            if name not in _PEERS:
                raise
            rows[name] = {"not_run": reason(failure)}
    times = interleaved(works, rounds, device)
    for name, own in times.items():
        ratios = [ours / floor for ours, floor in zip(own, times["matmuls alone"], strict=True)]
        rows[name] |= {
            "seconds": median(own),
            "ratio": median(ratios),
            "least": min(ratios),
            "most": max(ratios),
        }
    return [{"name": name, **row} for name, row in rows.items()]


def _by_peer(peer: Peer, targets: Tensor, hidden: Tensor, weight: Tensor) -> Scores:
    return peer.scores(hidden, weight, targets, peer.gives_entropy)


def main(arguments: list[str] | None = None) -> None:
    device, start = default_device(), time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--models", nargs="*", default=MODELS, help="the first one's states are timed")
    parser.add_argument("--shape", type=int, nargs=3, default=_SHAPES[device.type], metavar=("T", "H", "V"))
    parser.add_argument("--peers", nargs="*", default=list(_PEERS) if device.type == "cuda" else _ON_A_CPU)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="load no model after this long")
    options = parser.parse_args(arguments)
    traces = Path(os.environ.get("FEST_SHARED", "../shared"), "data/openr1-100.parquet")

    found, absent = {}, []
    for name in options.models:
        try:
            if time.monotonic() - start < 60 * options.minutes:
                found[name] = real_states(name, traces, _REAL_TOKENS, device)
        except OSError as failure:  # a machine with a GPU may be offline
            absent.append({"name": name, "not_run": reason(failure)})
    source, states = next(iter(found.items()), None) or ("made-up, by Zipf's law", made_up_states(device))
    dtype = "bfloat16" if device.type == "cuda" else "float32"
    about = {"dtype": dtype, "shape": list(options.shape), "states": source, "rounds": options.rounds}
    record = Record(options.out, "grad_vocab", device, **about)
    timed = states.reshaped(*options.shape).to(getattr(torch, dtype))
    record.add(*speed(timed, options.peers, options.rounds), *absent)
    for name, own in found.items():
        record.add(*accuracy(name, own))
    print(grad_vocab_tables(record.path))
    plot_grad_vocab(record.path)


if __name__ == "__main__":
    main()
