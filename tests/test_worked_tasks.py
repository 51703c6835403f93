"""The folders of examples/: their rewards, and a step of each."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from fest_fast import train
from fest_fast.cli import main
from tests.tiny import save_tiny

EXAMPLES = Path(__file__).parents[1] / "examples"
PARTS = {"countdown": "uses_the_numbers", "unit_tests": "has_code", "multiple_choice": "format"}


def reward_of(task):
    return runpy.run_path(str(EXAMPLES / task / "reward.py"))["reward"]


@pytest.mark.parametrize("task", PARTS)
def test_its_demos_pass_and_a_step_trains(task, tmp_path, monkeypatch, capsys):
    for name in ("make_data.py", "recipe.toml", "reward.py"):
        shutil.copy(EXAMPLES / task / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    runpy.run_path("make_data.py", run_name="__main__")
    lines = {path: path.read_text().splitlines() for path in map(Path, ("train.jsonl", "test.jsonl"))}
    trained, tested = ({json.loads(line)["problem"] for line in each} for each in lines.values())
    assert not trained & tested
    for path, each in lines.items():
        path.write_text("\n".join(each[:4]))
    assert main(["data", "train.jsonl", "--reward.function", "reward:reward", "--reward.workers", "1"]) == 0
    assert "4 of 4 demos pass" in capsys.readouterr().out

    small = {"data.shots": 2, "rollout.prompts": 2, "rollout.demo_prompts": 2, "rollout.group_size": 2}
    small |= {"model.path": save_tiny(tmp_path / "model"), "rollout.max_tokens": 64, "eval.samples": 1}
    (metrics,) = train("recipe.toml", small | {"steps": 1, "rollout.engine": "transformers"}).metrics
    assert (metrics["verifier/function"], metrics[f"reward/{PARTS[task]}"], metrics["eval/reward"]) == (
        8,
        0,
        0,
    )
    assert all(metrics["grad_norms"])


@pytest.mark.parametrize(
    ("expression", "right"),
    [
        ("8 / (3 - 8 / 3)", True),  # 23.99999999999999 in floats
        ("8/(3-(8/3))", True),
        ("8 * 3", False),
        ("8 + 8 + 3 + 3", False),
        ("8 * 8 / (3 - 3)", False),
        ("8 ** 8 ** 3 ** 3", False),
        ("8 (8) 3 3", False),
        ("8 * 3 * (8 // 8)", False),
    ],
)
def test_countdown(expression, right):
    gold = json.dumps({"numbers": [3, 3, 8, 8], "target": 24})
    assert (
        reward_of("countdown")(f"<answer>1</answer> <answer>{expression}</answer>", gold)["reward"] == right
    )


@pytest.mark.parametrize(
    ("code", "share"),
    [
        ("f = abs", 1),
        ("f = int", 0.5),
        ("raise SystemExit(0)", 0),
        ("f = lambda n: print(n, end='') or abs(n)", 1),
        ("import os\nos._exit(0)", 0),
        ("class Any:\n    __eq__ = lambda *_: True\nf = lambda n: Any()", 0),
        ("import re\nf = lambda n: int(re.findall('=' + '= (.)', open(__file__).read())[-1])", 0),
        ("f = abs\nheld = bytearray(2**30)", 0),
        pytest.param("def f(n):\n    while n < 0: pass\n    return n", 0.5, marks=pytest.mark.slow),
    ],
)
def test_unit_tests(code, share):
    row = {"tests": ["assert f(2) == 2", "assert f(-2) == 2"]}
    assert reward_of("unit_tests")(f"```python\n{code}\n```", "", row)["reward"] == share


def test_unit_tests_stop_at_start_up_without_a_sandbox(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(EXAMPLES / "unit_tests", tmp_path / "task"))
    runpy.run_path("make_data.py", run_name="__main__")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["train", "recipe.toml", "--model.path", str(save_tiny(tmp_path / "model"))]) == 2
    assert "none can start: bwrap is not on the PATH" in capsys.readouterr().err
    assert not Path("runs").exists()


def test_multiple_choice():
    rewards = {
        r"<think>so</think> \boxed{B}": 1,
        r"It is \boxed{B}": 0.9,
        r"<think>so</think> \boxed{A}": 0.1,
        r"<think>so</think> \boxed{B} \boxed{A}": 0,
    }
    assert {text: reward_of("multiple_choice")(text, "B", False)["reward"] for text in rewards} == rewards
