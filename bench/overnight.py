"""Whole steps of the `paper` recipe beside `overnight`, or one of its levers: python -m bench.overnight"""

import argparse
import time
import traceback
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from fest_fast.methods.recipes import load_recipe
from fest_fast.plan.hours import TIED_SHARE

from . import runs
from .record import RESULTS, Record, reason
from .report import overnight_tables
from .timing import default_device
from .workload import GROUP_SIZE, UPDATES, Workload

Settings = dict[str, Any]
_MEAN, _LOOPING = 0.3, 0.03  # a response's length, of the limit; the responses that loop, as the plan has it
_LOOP, _LARGE = 1, 1e4  # token 0 is the stop


def levers() -> dict[str, Settings]:
    """What `overnight` changes. Fewer demo prompts go with the baseline, which allows them."""
    paper, overnight = (load_recipe(name).values() for name in ("paper", "overnight"))
    found: dict[str, Settings] = {}
    for key, value in overnight.items():
        if value != paper[key] and key != "out":
            name = "w_baseline" if key == "rollout.demo_prompts" else key.partition(".")[2]
            found.setdefault(name, {})[key] = value
    return found


@torch.no_grad()
def behave_as_planned(model: Any, mean: float) -> None:
    """Random weights give flat logits. These fall with a token's rank, and one token follows itself for ever.

    The head sees the first axis of the hidden state, or after that token the second. No product is spared.
    """
    table, layers = model.get_input_embeddings().weight, model.model.layers  # the head's too
    for layer in layers:
        layer.self_attn.o_proj.weight[1] = layer.mlp.down_proj.weight[1] = 0
    layers[-1].self_attn.o_proj.bias[0] = _LARGE
    model.model.norm.weight.fill_(table.shape[1] ** -0.5)
    ends, others = torch.tensor([1, _LOOPING]) / mean, torch.arange(1, len(table) - 1) ** -1.5
    table[:, 0] = torch.cat([ends, others * (1 - ends.sum()) / others.sum()]).log()
    table[:, 1], table[_LOOP, 1] = 0, _LARGE


def _idle_levers(changes: Settings, steps: list[runs.Row], has_vllm: bool) -> Iterator[str]:
    if "rollout.speculation" in changes and not has_vllm:
        yield "speculation, with no vLLM"
    if "rollout.cut_loops" in changes and not any(step["loops_cut"] for step in steps):
        yield "cut_loops, with no loop long enough"
    if (share := steps[-1].get("grad_vocab", 0)) > changes.get("model.grad_vocab", 1):
        yield f"grad_vocab, which widened to {share:g}"
    if "loss.keep_tied" in changes and not any(step["problems/tied"] for step in steps):
        yield "keep_tied, with no tied group"


def measure(name: str, settings: Settings, has_vllm: bool) -> runs.Row:
    """The mean of the steps after the first, which compiles, and scores the demos under the reference."""
    each = levers()
    whole = {key: value for lever in each.values() for key, value in lever.items()}
    recipe, changes = ("overnight", whole) if name == "overnight" else ("paper", each.get(name, {}))
    sizes = load_recipe(recipe, changes).rollout
    demos = max(settings["rollout.prompts"] * sizes.demo_prompts // sizes.prompts, UPDATES)
    settings = settings | {"rollout.demo_prompts": demos, "data.shots": demos}
    settings |= {} if has_vllm else {"rollout.speculation": 0}
    steps = runs.steps_of(recipe, changes | settings)[1:]
    kept = ("seconds", "tokens", "problems/tied", "loops_cut", "drafts_accepted")
    row = {key: fmean(x.get(key, 0) for x in steps) for key in steps[-1] if key.startswith(kept)}
    idle = "; ".join(_idle_levers(changes, steps, has_vllm))
    return {"recipe": name, "demo_prompts": demos, **row, "could_not_act": idle or None}


def main(arguments: list[str] | None = None) -> None:
    on_gpu, has_vllm = (device := default_device()).type == "cuda", bool(find_spec("vllm"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument("--beside", nargs="+", choices=["overnight", *levers()], default=["overnight"])
    parser.add_argument("--shrink", type=int, default=1 if on_gpu else 24, choices=(1, 2, 4, 8, 16, 24, 48))
    parser.add_argument("--groups", type=int, default=8, help=f"of problems, in each of {UPDATES} updates")
    parser.add_argument("--steps", type=int, default=1 if on_gpu else 2, choices=range(1, 10), help="timed")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="then only the first pair starts")
    options = parser.parse_args(arguments)
    deadline, workload = time.monotonic() + 60 * options.minutes, Workload(options.shrink, options.groups)
    limit, prompt = runs.lengths_of(workload, has_vllm)
    about = (
        f"{workload.scale}: {UPDATES * workload.groups} problems a step, in groups of {GROUP_SIZE}; "
        f"responses of about {_MEAN * limit:,.0f} tokens and at most {limit:,}; "
        f"timed steps: {options.steps}."
    )
    record = Record(
        options.out, "-".join(dict.fromkeys(["overnight", *options.beside])), device, workload=about
    )
    behave, failed, paper = partial(behave_as_planned, mean=_MEAN * limit), [], None
    with runs.made_up(workload, prompt, demo=limit // 2, stops=1, tied=TIED_SHARE, edit=behave) as settings:
        # At this rate the model keeps its behaviour, and an update costs what it always does.
        settings |= {"rollout.max_tokens": limit, "steps": 1 + options.steps, "optim.lr": 1e-12}
        for place, name in enumerate(["paper", *options.beside]):
            print(name, flush=True)
            if place > 1 and time.monotonic() > deadline:
                record.add({"name": name, "not_run": "--minutes ran out"})
                continue
            try:
                row = measure(name, settings, has_vllm)
                paper = row["seconds"] if name == "paper" else paper
                record.add({"recipe": name, "speed": paper and paper / row["seconds"]} | row)
            except RuntimeError as failure:  # time on a GPU is scarce, so the others still run
                traceback.print_exc()
                failed.append(name)
                record.add({"name": name, "not_run": reason(failure)})
    print(overnight_tables(record.path))
    if failed:
        raise SystemExit(f"failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
