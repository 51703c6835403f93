import sys

import pytest

from fest_fast import InputError
from fest_fast.own_code import Named
from fest_fast.sandbox import SandboxError, require_sandbox
from fest_fast.tools import load_tools, tool_schema
from tests.data.families import times

OWN = '''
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


def test_tools_are_known_by_the_name_that_the_model_sees(own_tools):
    tools = load_tools(["own_tools:search", Named("__main__:f", times), "python"])
    assert list(tools) == ["search", "times", "python"] and tools["times"] is times
    assert tool_schema(tools["python"])["function"]["parameters"]["required"] == ["code"]
    assert tools["python"](code="print(6 * 7)") == "42"
    assert tools["python"](code="print(1); 1 / 0").endswith("ZeroDivisionError: division by zero")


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
def test_a_bad_tool_is_refused_with_the_cause(own_tools, names, cause):
    with pytest.raises(InputError, match=cause):
        load_tools(names)


def test_the_sandbox_is_checked_at_the_start(monkeypatch):
    monkeypatch.setenv("PATH", "")
    require_sandbox.cache_clear()
    with pytest.raises(SandboxError, match="bwrap is not on the PATH"):
        load_tools(["python"])
