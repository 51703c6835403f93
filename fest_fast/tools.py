"""The functions that a policy may call, and what it is told of them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .errors import InputError, explaining
from .own_code import imported
from .sandbox import Limits, require_sandbox, run_python

Tools = Mapping[str, Callable[..., Any]]  # by the name that the model sees


def python(code: str) -> str:
    """Runs a Python script, and returns what it prints. Nothing is kept between calls.

    Args:
        code: The script.
    """
    ran = run_python(code)
    note = {"time": f"\n[stopped after {Limits.seconds} seconds]", "output": "\n[stopped: too much output]"}
    return (ran.stdout + ran.stderr).rstrip() + note.get(ran.exceeded, "")


def load_tools(names: Sequence[str]) -> dict[str, Callable[..., Any]]:
    """Those of `rollout.tools`."""
    tools: dict[str, Callable[..., Any]] = {}
    for name in names:
        if name != "python" and ":" not in name:
            raise InputError(f'rollout.tools has {name!r}: a tool is "python", or "package.module:function"')
        function = python if name == "python" else imported(name, "rollout.tools:")
        needed = 'a function with a type for each argument, and a docstring that describes each under "Args:"'
        with explaining(f"rollout.tools: {name} must be {needed}"):  # its type hints are evaluated here
            shown = tool_schema(function)["function"]["name"]
        if shown in tools:
            raise InputError(f"rollout.tools has two called {shown}, which the model could not tell apart")
        tools[shown] = function
    if python in tools.values():
        require_sandbox()
    return tools


def tool_schema(function: Callable[..., Any]) -> dict[str, Any]:
    from transformers.utils import get_json_schema  # here, since reading a file needs nothing but Python

    return get_json_schema(function)
