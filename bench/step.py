"""A step and its parts, beside the authors' schedule and TRL: python -m bench.step"""

import sys
from pathlib import Path

if not __package__:  # run as a file, its folder's kernels.py would shadow a package that transformers imports
    sys.path[:1] = [str(Path(__file__).parents[1]), str(Path(__file__).parents[1] / "kernels")]

import argparse
import gc
import os
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
import transformers
from torch import Tensor

from bench import runs
from bench.authors_schedule import AuthorsSchedule
from bench.memory import peak_bytes
from bench.record import RESULTS, Record, reason
from bench.report import step_tables
from bench.timing import seconds
from bench.trl_step import TrlStep
from bench.workload import UPDATES, Workload, update_phase
from fest_fast.distributed.ranks import Ranks
from fest_fast.methods.registry import METHODS
from fest_fast.model.fused_model import FusedModel
from fest_fast.plan.auto import resolve
from fest_fast.plan.devices import present
from fest_fast.plan.shape import Shape
from fest_fast.recipe.schema import Recipe
from fest_fast.records import Group, rollouts_of
from fest_fast.training.learner import Learner

OURS, COMPILED = "fest-fast", "fest-fast, `model.compile`"
_WITH_A_PEER = ("fest-grpo", "fest-dpo", "grpo")
_PARTS = ("whole", *_WITH_A_PEER, "short", "host")  # the most important first, in case time runs out


class Ours:
    def __init__(self, model: Any, recipe: Recipe, saw_gradient: Callable[[list[Tensor]], None]) -> None:
        self.learner, self.saw_gradient = Learner(recipe, Ranks(), model), saw_gradient
        self.shape, self.flop = Shape.of(model.config), 0.0

    def prepare(self, sampled: dict[str, list[Group]]) -> Callable[[], object]:
        return partial(self._step, sampled)

    def _step(self, sampled: dict[str, list[Group]]) -> None:
        optimizer, update = self.learner.optimizer, self.learner.optimizer.update

        def watched_update(step: int) -> tuple[float, bool]:
            self.saw_gradient(
                list(optimizer.gradient.split([p.numel() for p in self.learner.policy.model.parameters()]))
            )
            return update(step)

        def counted_pass(
            model: FusedModel, batch: Any, *rest: Any, forward: Any = FusedModel.forward
        ) -> Tensor:
            for trace, inputs in zip(batch.traces, batch.lengths, strict=True):
                shared = self.shape.forward_flop(len(trace) - inputs + 1, 0)
                flop = self.shape.forward_flop(len(trace.prompt), trace.token_count) - shared
                self.flop += flop * (3 if torch.is_grad_enabled() else 1)
            return forward(model, batch, *rest)

        with (
            patch.object(optimizer, "update", watched_update),
            patch.object(FusedModel, "forward", counted_pass),
        ):
            update_phase(self.learner, sampled)


def _compiled(model: Any, recipe: Recipe, saw_gradient: Callable[[list[Tensor]], None]) -> Ours:
    return Ours(model, recipe.changed({"model.compile": True, "model.layers": "torch"}), saw_gradient)


TRAINERS: dict[str, Any] = {
    OURS: Ours,
    "authors' schedule": AuthorsSchedule,
    "TRL": TrlStep,
    COMPILED: _compiled,
}


def recipe_for(method: str, workload: Workload, device: torch.device, **more: Any) -> Recipe:
    changes = {**METHODS[method].defaults, "method": method, "rollout.engine": "transformers"}
    changes |= {"rollout.max_tokens": workload.limit, "data.max_prompt_tokens": 1024 // workload.shrink}
    changes |= {"rollout.max_logprob_gap": float("inf"), "optim.skip_grad_norm": float("inf")}
    changes |= {"loss.policy_scale": 1.0} if method == "grpo" else {}  # TRL has none
    return resolve(Recipe().changed(changes | more), workload.config(), present(device))


def gradients_of(name: str, method: str, workload: Workload, device: torch.device) -> list[Tensor]:
    """A sample of each update's gradient, on one group a stream. This also warms the trainer's kernels."""
    seen: list[Tensor] = []
    recipe = recipe_for(method, workload, device)
    sampled = replace(workload, groups=1).sampled(METHODS[method].uses_demos)
    if (
        method == "grpo"
    ):  # TRL shuffles rollouts between a step's updates, so only a single one can be compared
        recipe = recipe.changed({"optim.updates_per_step": 1})

    def keep(gradients: list[Tensor]) -> None:
        seen.append(torch.cat([gradient.flatten()[::53] for gradient in gradients]).cpu())

    TRAINERS[name](workload.model(device), recipe, keep).prepare(sampled)()
    return seen


def time_updates(name: str, method: str, workload: Workload, device: torch.device) -> dict[str, Any]:
    recipe, sampled = recipe_for(method, workload, device), workload.sampled(METHODS[method].uses_demos)
    _free_memory()
    trainer = TRAINERS[name](workload.model(device), recipe, lambda gradients: None)
    took = seconds(trainer.prepare(sampled), device)
    tokens = sum(rollout.token_count for groups in sampled.values() for rollout in rollouts_of(groups))
    found: dict[str, Any] = {"seconds": took, "tokens_per_second": tokens / took}
    if isinstance(trainer, Ours):
        peak = present(device).flops
        found |= {"tflops": trainer.flop / took / 1e12, "mfu": peak and trainer.flop / took / peak}
    return found


def compare(method: str, workload: Workload, device: torch.device, rounds: int) -> list[dict[str, Any]]:
    """Each trainer's median round. They take turns, so that a drifting machine treats them alike."""
    expected: list[Tensor] = []
    rows: dict[str, dict[str, Any]] = {}
    for name in (OURS, "TRL") if method == "grpo" else (OURS, COMPILED, "authors' schedule"):
        print(f"{method}: {name}", flush=True)
        try:
            _free_memory()
            gradients = gradients_of(name, method, workload, device)
            expected = expected or gradients
            difference = max(
                float((a - b).norm() / b.norm()) for a, b in zip(gradients, expected, strict=True)
            )
            # In bf16, 28 layers round differently on the two sides.
            if not difference <= (0.1 if device.type == "cuda" else 1e-3):
                raise ArithmeticError(f"its gradient differs from ours by {difference:.1e}")
            # Following the CPU's allocations slows it, so this run is not one of the timed ones.
            peak = peak_bytes(partial(time_updates, name, method, workload, device), device)
            rows[name] = {"peak_gib": peak / 2**30, "difference": None if name == OURS else difference}
        except Exception as failure:
            if name == OURS:
                raise
            rows[name] = {"not_run": reason(failure)}
    timed = [name for name, row in rows.items() if "not_run" not in row]
    found = [{name: time_updates(name, method, workload, device) for name in timed} for _ in range(rounds)]
    for name in timed:
        each = sorted((results[name] for results in found), key=lambda result: result["seconds"])
        rows[name] |= each[rounds // 2] | {"fastest": each[0]["seconds"], "slowest": each[-1]["seconds"]}
    return [{"method": method, "name": name, **row} for name, row in rows.items()]


def _rows(name: str, workload: Workload, device: torch.device, rounds: int) -> Iterable[dict[str, Any]]:
    if name in _WITH_A_PEER:
        return compare(name, workload, device, rounds)
    print(name, flush=True)
    _free_memory()
    if name == "host":
        if not os.environ.get("FEST_SHARED"):
            return [{"name": name, "not_run": "FEST_SHARED does not name the folder of real data"}]
        return runs.host_wait(Path(os.environ["FEST_SHARED"], "data/openr1-100.parquet"))
    return (
        runs.short_responses(workload)
        if name == "short"
        else runs.whole_step(workload, bool(find_spec("vllm")))
    )


def _free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def main(arguments: list[str] | None = None) -> None:
    device = Ranks().device
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=RESULTS)
    parser.add_argument(
        "--shrink", type=int, default=1 if device.type == "cuda" else 24, choices=(1, 2, 4, 8, 16, 24, 48)
    )
    parser.add_argument("--groups", type=int, default=4, help=f"of each stream, in each of {UPDATES} updates")
    parser.add_argument("--rounds", type=int, default=1 if device.type == "cuda" else 3)
    parser.add_argument("--parts", nargs="*", choices=_PARTS, default=_PARTS)
    parser.add_argument(
        "--minutes", type=float, default=float("inf"), help="start nothing but `whole` after this long"
    )
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + 60 * options.minutes
    transformers.logging.set_verbosity_error()
    workload = Workload(options.shrink, options.groups)
    model = recipe_for("grpo", workload, device).model
    about = {"dtype": model.dtype, "attention": model.attention, "layers": model.layers}
    record = Record(options.out, "step", device, workload=workload.describe(), **about)
    failed = []
    for name in options.parts:
        if time.monotonic() > deadline and name != "whole":
            record.add({"name": name, "not_run": "--minutes ran out"})
            continue
        try:
            for row in _rows(name, workload, device, options.rounds):
                record.add(row)
        except Exception as failure:  # time on a GPU is scarce, so the other parts still run
            traceback.print_exc()
            failed.append(name)
            record.add({"name": name, "not_run": reason(failure)})
    print(step_tables(record.path))
    if failed:
        raise SystemExit(f"failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
