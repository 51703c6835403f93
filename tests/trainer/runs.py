"""Runs the real command on a tiny model, and reads what it leaves."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import contextmanager, redirect_stdout
from functools import cached_property
from io import StringIO
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import AutoTokenizer

from fest_fast.cli import main
from fest_fast.methods.refusals import READ_BY
from fest_fast.methods.registry import METHODS
from tests.forks import ENVIRONMENT, fork
from tests.tiny import tiny_model

RECIPE = """
steps = 3
[model]
path = "{model}"
dtype = "float32"
[data]
problems = "{folder}/data.jsonl"
shots = 3
max_prompt_tokens = 16
[rollout]
engine = "transformers"
prompts = 4
demo_prompts = 4
group_size = 3
max_tokens = 9
[reward]
function = "tests.rewards:coin"
workers = 1
[optim]
lr = 3e-3
decay_steps = 2
"""
SHORT = {"engine": "transformers", "max_tokens": 5, "samples": 2}  # an evaluation's flags
REPEATS_TO_THE_BIT = not torch.cuda.is_available()  # a GPU's backward pass adds in no fixed order


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def settings(run):
    """Those of its recipe.toml, by dotted key."""
    found = {}
    for name, entry in tomllib.loads((run / "recipe.toml").read_text()).items():
        found |= {f"{name}.{k}": x for k, x in entry.items()} if isinstance(entry, dict) else {name: entry}
    return found


def weights(run):
    return load_file(run / "final/model.safetensors")


def command_line(arguments, ranks=1, module="fest_fast"):
    """For a process of its own, or torchrun on loopback."""
    torchrun = f"-m torch.distributed.run --nproc-per-node {ranks}"
    torchrun += f" --master-addr 127.0.0.1 --master-port {free_port()}"
    return [sys.executable, *(torchrun.split() if ranks > 1 else []), "-m", module, *map(str, arguments)]


def launch_fresh(arguments, ranks=1, module="fest_fast", **environment):
    """In new processes, under the real torchrun. Each takes seconds to start."""
    command = command_line(arguments, ranks, module)
    return subprocess.run(command, env=ENVIRONMENT | environment, capture_output=True, text=True, timeout=600)


def places(ranks):
    """What torchrun tells each rank."""
    job = {"WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1"}
    job["MASTER_PORT"] = free_port()
    return [{k: str(v) for k, v in (job | {"RANK": n, "LOCAL_RANK": n}).items()} for n in range(ranks)]


@contextmanager
def forked(arguments, ranks=1, module="fest_fast", **environment):
    """The ranks' processes, and a function that gives their `stdout` or `stderr` so far."""
    with TemporaryDirectory() as name:
        each = places(ranks) if ranks > 1 else [{}]
        processes = [fork(module, arguments, place | environment, Path(name)) for place in each]
        try:
            yield processes, lambda stream: Path(name, stream).read_text()
        finally:
            for process in processes:
                process.kill()
                process.join()


def launch(arguments, ranks=1, module="fest_fast", **environment):
    """In forks. As under torchrun, the first rank to fail ends the rest."""
    with forked(arguments, ranks, module, **environment) as (processes, output):
        while not any(statuses := [process.exitcode for process in processes]) and None in statuses:
            running = [p.sentinel for p, status in zip(processes, statuses, strict=True) if status is None]
            assert wait(running, timeout=600), output("stderr")
        status = next(filter(None, statuses), 0)
        return subprocess.CompletedProcess(arguments, status, output("stdout"), output("stderr"))


def wait_for_a_step(processes, output):
    while "\nstep" not in output("stdout"):
        assert all(process.is_alive() for process in processes), output("stderr")
        time.sleep(0.02)


@contextmanager
def during_step(number, action, updating=False):
    """Acts once, in a later step than the first: at the model's first pass, or its first with gradient."""

    def on_pass(*_):
        if re.search(rf"\nstep +{number - 1}/", shown.getvalue()) and torch.is_grad_enabled() >= updating:
            hook.remove()
            action()

    with redirect_stdout(StringIO()) as shown, register_module_forward_pre_hook(on_pass) as hook:
        yield


def interrupted(run, newest):
    """Leaves a finished run's folder as a kill between two checkpoints does."""
    shutil.rmtree(run / "final")
    for path in (run / "checkpoints").iterdir():
        if int(path.name) > newest:
            shutil.rmtree(path)
    with (run / "metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": ')
    return run


def assert_same_weights(run, whole, exact=REPEATS_TO_THE_BIT):
    """By the norm of the difference, since Adam turns noise in a vanishing gradient into a whole step."""
    ours, theirs = weights(run), weights(whole)
    assert ours.keys() == theirs.keys()
    ours, theirs = (torch.cat([x[name].double().flatten() for name in theirs]) for x in (ours, theirs))
    assert (ours - theirs).norm() <= (0 if exact else 3e-4) * theirs.norm()


def assert_same_run(run, whole, exact=REPEATS_TO_THE_BIT):
    """To the bit, or on a GPU with the same tokens and close numbers. Each step is logged once."""

    def like(value):
        numeric = isinstance(value, float) or (isinstance(value, list) and float in map(type, value))
        return pytest.approx(value, rel=1e-2, abs=1e-3) if numeric and not exact else value

    assert_same_weights(run, whole, exact)
    for ours, theirs in zip(
        json_lines(run / "metrics.jsonl"), json_lines(whole / "metrics.jsonl"), strict=True
    ):
        keys = [key for key in theirs if not key.startswith(("seconds", "peak_memory"))]
        assert {key: ours[key] for key in keys} == {key: like(theirs[key]) for key in keys}
    for path in (whole / "rollouts").iterdir():
        expected = [{key: like(value) for key, value in row.items()} for row in json_lines(path)]
        assert json_lines(run / "rollouts" / path.name) == expected


class Workshop:
    """Ten problems of uneven length, each with a demo, and a small recipe for them."""

    def __init__(self, folder, model):
        rows = [
            {"problem": "say " * (1 + n % 3) + str(n), "answer": str(n), "demo": f"{n}" + " so" * (n % 5)}
            for n in range(10)
        ]
        (folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.held_out = folder / "held-out/data.jsonl"  # as many others, for eval.files
        self.held_out.parent.mkdir(exist_ok=True)
        self.held_out.write_text((folder / "data.jsonl").read_text().replace('"say', '"so'))
        self.folder, self.recipe, self.model = folder, folder / "recipe.toml", model
        self.recipe.write_text(RECIPE.format(folder=folder, model=model))

    @cached_property
    def teacher(self):
        """Of another family and shape, with a head that is padded less than the policy's."""
        folder, tokenizer = self.folder / "teacher", AutoTokenizer.from_pretrained(self.model)
        sizes = {"hidden_size": 48, "num_hidden_layers": 1, "vocab_size": len(tokenizer) + 1}
        for part in (tiny_model("qwen3", **sizes), tokenizer):
            part.save_pretrained(folder)
        return folder

    def arguments(self, *flags, out="run"):
        """Each of `flags` may hold several words. Coefficients of other methods are left out."""
        line = " ".join(map(str, flags))
        method = METHODS.get(["fest-grpo", *re.findall(r"--method (\S+)", line)][-1])
        for key, readers in READ_BY.items():
            if method and not issubclass(method, readers):
                line = re.sub(rf"--{key}( [^-\s]\S*)+", "", line)
        if method and method.uses_teacher and "--model.teacher" not in line:
            line += f" --model.teacher {self.teacher} --loss.demo_coef 0.4"
        words = line.split()
        return ["train", str(self.recipe), "--out", str(self.folder / out), *words]

    def train(self, *flags, out="run"):
        assert main(self.arguments(*flags, out=out)) == 0
        return self.folder / out

    def launch(self, *flags, **how):
        return launch(self.arguments(*flags), **how)

    def on_two_ranks(self, flags, ways):
        """A run for each name in `ways`, with its own flags too, all in one job."""
        commands = [self.arguments(flags, own, out=name) for name, own in ways.items()]
        result = launch([json.dumps(commands)], 2, "tests.trainer.several_runs", CUDA_VISIBLE_DEVICES="")
        assert result.returncode == 0, result.stderr

    def refusal(self, capsys, *flags, status=2):
        """The one line that the command fails with."""
        capsys.readouterr()
        assert main(self.arguments(*flags)) == status
        (message,) = capsys.readouterr().err.splitlines()
        return message
