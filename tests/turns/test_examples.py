"""The examples with tools and environments each make a step."""

import runpy
import shutil
import sys

import pytest

from examples.environments import adapters, guessing
from fest_fast import train
from tests import agents
from tests.agents import call, save_agent
from tests.trainer.runs import json_lines

from .runs import SMALL, said


@pytest.mark.parametrize(
    ("example", "reply"),
    [
        (guessing.main, "Higher."),
        (adapters.trl, "The tank holds 2 litres."),
        (adapters.gymnasium, "You are on square"),
    ],
)
def test_the_examples_run(tmp_path, example, reply):
    if example is adapters.gymnasium:
        pytest.importorskip("gymnasium")
    model = save_agent(tmp_path / "model", [call("pour", litres=1), "1 "])
    run = example(SMALL | {"model.path": model, "out": tmp_path / "run"})
    rows = json_lines(run.path / "rollouts/1.jsonl")
    assert any(text.startswith(reply) for text in said(rows, "user") + said(rows, "tool"))
    assert run.metrics[0]["problems/environment_failures"] == run.metrics[0]["verifier/error"] == 0


def test_the_worked_task_makes_a_step(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(agents.TEMPLATE.parent, tmp_path / "parcels"))
    monkeypatch.setattr("sys.path", [*sys.path])
    runpy.run_path("warehouse.py", run_name="__main__")
    model = save_agent(tmp_path / "model", [call("find", parcel=1)])
    small = {"steps": 1, "data.max_prompt_tokens": 64, "rollout.max_tokens": 160, "eval.files": []}
    (line,) = train("recipe.toml", small | {"model.path": model, "data.shots": 8}).metrics
    assert line["demos/tool_calls"] > line["demos/tool_failures"] == 0
