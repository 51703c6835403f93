import json
import re
import sys
from copy import deepcopy

import pytest

from fest_fast import evaluate
from fest_fast.sandbox import SandboxError, require_sandbox
from tests.commands import AS_SEEN, refusal, sections
from tests.data.families import family_tokenizer, times
from tests.evaluation.parrot import save_parrot
from tests.trainer.runs import json_lines

ROWS = [{"problem": "?", "answer": 1}]
OWN = '''
from tests.data.families import times as f

def search(query: str) -> str:
    """Looks it up.

    Args:
        query: What to find.
    """

def untyped(query):
    """Looks it up."""

def silent(query: str): ...

number = 3
'''


@pytest.fixture
def own_tools(tmp_path, monkeypatch):
    (tmp_path / "own_tools.py").write_text(OWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])


def test_tools_are_known_by_the_name_that_the_model_sees(own_tools, family_folder):
    tools = "own_tools:search", "own_tools:f", "python"
    prompt = sections(ROWS, "--model", family_folder("qwen2_5"), "--rollout.tools", *tools)[AS_SEEN]
    shown = [json.loads(line)["function"] for line in prompt.splitlines() if line.startswith('{"type"')]
    assert [tool["name"] for tool in shown] == ["search", "times", "python"]
    assert shown[2]["parameters"]["required"] == ["code"]


def test_a_call_gets_what_its_tool_returns_or_python_prints(tmp_path):
    calls = [{"name": "python", "arguments": {"code": code}} for code in ("print(6 * 7)", "print(1); 1 / 0")]
    calls.append({"name": "times", "arguments": {"a": 13, "b": 4}})
    turn = "\n".join(f"<tool_call>\n{json.dumps(call)}\n</tool_call>" for call in calls)
    (tokenizer := deepcopy(family_tokenizer("qwen2_5"))).add_tokens([turn])
    model = save_parrot(tmp_path / "model", tokenizer, [turn])
    flags = {"engine": "transformers", "samples": 1, "max_tokens": 900, "rollout.max_turns": 2}
    evaluate(model, {"rows": ROWS}, flags, tools=[times, "python"], out=tmp_path / "out")
    (row,) = json_lines(tmp_path / "out/responses.jsonl")
    printed, failed, returned = (x["content"] for x in row["dialogue"] if x["role"] == "tool")
    assert (printed, returned) == ("42", "52") and failed.endswith("ZeroDivisionError: division by zero")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["own_tools:untyped"], "untyped must be a function with a type.*query"),
        (["own_tools:silent"], "silent must be a function.*no docstring"),
        (["own_tools:number"], "number must be a function"),
        (["own_tools:absent"], "'own_tools:absent' cannot be loaded"),
        (["own_tools.py:search"], "Only a reward is named by its file"),
        (["search"], 'a tool is "python", or'),
        (["own_tools:search"] * 2, "two called search"),
    ],
)
def test_a_bad_tool_is_refused_with_the_cause(own_tools, tiny_folder, names, cause):
    assert re.search(cause, refusal("data", ROWS, "--model", tiny_folder, "--rollout.tools", *names))


def test_the_sandbox_is_checked_at_the_start(tiny_folder, monkeypatch):
    monkeypatch.setenv("PATH", "")
    require_sandbox.cache_clear()
    with pytest.raises(SandboxError, match="bwrap is not on the PATH"):
        evaluate(tiny_folder, {"rows": ROWS}, tools=["python"])
