"""Runs the real command on a tiny model, and reads what it leaves."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from safetensors.torch import load_file

from fest_fast.cli import main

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
[optim]
lr = 3e-3
final_lr = 1e-3
decay_steps = 2
"""
ENVIRONMENT = {
    **os.environ,
    "PYTHONPATH": os.pathsep.join(sys.path),
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def json_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def weights(run):
    return load_file(run / "final/model.safetensors")


class Workshop:
    def __init__(self, folder, model):
        self.folder, self.recipe = folder, folder / "recipe.toml"
        self.recipe.write_text(RECIPE.format(folder=folder, model=model))

    def arguments(self, *flags, out="run"):
        """Each of `flags` may hold several words."""
        words = [word for flag in flags for word in str(flag).split()]
        return ["train", str(self.recipe), "--out", str(self.folder / out), *words]

    def train(self, *flags, out="run"):
        assert main(self.arguments(*flags, out=out)) == 0
        return self.folder / out

    def launch(self, *flags, ranks=1, module="fest_fast", **environment):
        """In a process of its own, or under torchrun on loopback."""
        torchrun = f"-m torch.distributed.run --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {free_port()}"
        command = [
            sys.executable,
            *(torchrun.split() if ranks > 1 else []),
            "-m",
            module,
            *self.arguments(*flags),
        ]
        return subprocess.run(
            command, env=ENVIRONMENT | environment, capture_output=True, text=True, timeout=600
        )

    def refusal(self, capsys, *flags, status=2):
        """The one line that the command fails with."""
        capsys.readouterr()
        assert main(self.arguments(*flags)) == status
        (message,) = capsys.readouterr().err.splitlines()
        return message
