"""`fest_fast.train` and `fest_fast.evaluate`."""

import json
import os
import signal
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch.distributed as dist
import transformers

from fest_fast import InputError, RunError, Stopped, evaluate, train
from fest_fast.cli import main
from fest_fast.methods import Method
from tests.rewards import coin
from tests.trainer.conftest import tiny_folder, workshop
from tests.trainer.runs import ENVIRONMENT, assert_same_run, interrupted, json_lines, launch

__all__ = ["tiny_folder", "workshop"]
ROOT = Path(__file__).parents[1]


def rows_of(workshop):
    return json_lines(workshop.folder / "data.jsonl")


def children():
    return {pid for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()}


def what_a_call_could_leave():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    threads = {thread.name for thread in threading.enumerate() if not thread.daemon}
    return children(), handlers, threads, dist.is_initialized(), transformers.logging.get_verbosity()


def test_rows_in_memory_and_a_local_reward_give_the_commands_run_and_resume(workshop, tmp_path):
    salt, before = "", what_a_call_could_leave()
    given = {"problems": rows_of(workshop), "reward": lambda response, answer: coin(response + salt, answer)}
    flags = {
        "out": tmp_path / "api",
        "checkpoint.every": 2,
        "optim.lr": np.float64(3e-3),
        "data.problems": "none",
    }
    run = train(workshop.recipe, flags, **given)
    assert what_a_call_could_leave() == before
    assert (run.path, run.metrics) == (tmp_path / "api", json_lines(tmp_path / "api/metrics.jsonl"))
    assert_same_run(run.path, whole := workshop.train())

    interrupted(run.path, 2)
    with pytest.raises(InputError, match="trained on other data"):
        train(workshop.recipe, flags, **given | {"problems": given["problems"][1:]})
    assert train(workshop.recipe, flags, **given).metrics[:2] == run.metrics[:2]
    assert_same_run(run.path, whole)

    results = evaluate(run.path, [workshop.folder / "data.jsonl"], {"samples": 4}, out=tmp_path / "eval")
    assert results == json.loads((tmp_path / "eval/results.json").read_text()) and results["samples"] == 4
    assert 0 < results["mean"]["avg"] < 1 and what_a_call_could_leave() == before
    assert evaluate(whole, {"data": given["problems"]}, {"samples": 4})["benchmarks"] == results["benchmarks"]
    assert (
        evaluate(whole, {"data": given["problems"]}, reward=partial(lambda n, *_: n, 1))["mean"]["avg"] == 1
    )


def test_another_process_is_told_to_pass_the_reward(workshop, capsys, monkeypatch):
    run = train(
        workshop.recipe, {"out": workshop.folder / "run", "steps": 1}, reward=lambda response, answer: 1
    )
    monkeypatch.setattr("fest_fast.run.folder._objects_of", {})
    assert main(["eval", str(run.path), str(workshop.folder / "data.jsonl")]) == 2
    assert "belongs to the program that trained this run" in capsys.readouterr().err


def test_a_local_method_is_used_with_its_defaults(workshop, monkeypatch):
    class Counting(Method):
        defaults = {"loss.entropy_coef": 0.25}  # noqa: RUF012

        def after_step(self, step, tally):
            tally.add_values("mine", [self.recipe.loss.entropy_coef * step.number])

    monkeypatch.chdir(workshop.folder)
    run = train(workshop.recipe, {"steps": 2}, method=Counting)
    assert (run.path, [line["mine"] for line in run.metrics]) == (Path("runs/Counting"), [0.25, 0.5])


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"flags": {"optim.rate": 1}}, "flags: there is no setting optim.rate"),
        ({"flags": {"steps": "3"}}, "steps must be a whole number"),
        ({"flags": ["--steps", "3"]}, "flags must be a dict"),
        ({"problems": [1]}, "the problems in memory, row 1"),
        ({"problems": []}, "the problems in memory has no rows"),
        ({"reward": 3}, "reward.function must be a function"),
        ({"reward": partial(max, threading.Lock())}, "cannot be sent to a worker"),
        ({"method": print}, "must be a subclass"),
    ],
)
def test_bad_input_raises(workshop, monkeypatch, given, cause):
    monkeypatch.chdir(workshop.folder)
    with pytest.raises(InputError, match=cause):
        train(workshop.recipe, **given)
    assert not Path("runs").exists()


def test_a_failure_and_a_signal_raise_and_leave_nothing(workshop):
    class Interrupting(Method):
        def after_update(self, tally):
            signal.raise_signal(signal.SIGINT)

    flags, before = {"out": workshop.folder / "run"}, what_a_call_could_leave()
    with pytest.raises(RunError, match="grading failed"):
        train(workshop.recipe, flags, reward=lambda response, answer: 1 / 0)
    with pytest.raises(Stopped, match="step 1 is saved"):
        train(workshop.recipe, flags, method=Interrupting)
    assert what_a_call_could_leave() == before


def test_every_rank_raises_and_a_callers_process_group_is_kept(workshop):
    result = launch([workshop.recipe, workshop.folder], ranks=2, module=__name__, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("this rank is done") == 2


def test_importing_the_package_stays_light():
    code = "import sys, fest_fast; print({'torch', 'numpy', 'transformers', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], env=ENVIRONMENT, text=True) == "set()\n"


@pytest.mark.parametrize(("name", "ranks"), [("own_reward", 1), ("own_method", 2)])
def test_an_example_runs(tiny_folder, tmp_path, monkeypatch, name, ranks):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    result = launch([tiny_folder], ranks=ranks, module=name, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    assert len(json_lines(next(tmp_path.glob("runs/*/metrics.jsonl")))) == 2


def test_the_readme_shows_the_example_as_it_is():
    shown = (ROOT / "README.md").read_text().split("```python\n")[1].split("```")[0]
    assert all(line in (ROOT / "examples/own_reward.py").read_text() for line in shown.splitlines())


if __name__ == "__main__":
    recipe, folder = sys.argv[1:]
    with pytest.raises(InputError, match="only 10 demos"):
        train(recipe, {"out": f"{folder}/first", "data.shots": 99})
    run = train(recipe, {"out": f"{folder}/first", "steps": 1})
    assert len(run.metrics) == 1 and not dist.is_initialized()
    dist.init_process_group(
        "gloo", store=dist.FileStore(f"{folder}/store", 2), rank=int(os.environ["RANK"]), world_size=2
    )
    assert evaluate(run.path, f"{folder}/data.jsonl", {"samples": 1})["step"] == 1
    dist.barrier()
    print("this rank is done", flush=True)
