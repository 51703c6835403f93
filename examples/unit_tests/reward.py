"""The share of a row's tests that the response's code passes, in a sandbox.

A test is `assert EXPRESSION == LITERAL`. Only the expression goes into the sandbox, and its value is compared
out here. So the code has no expected value to find, no check to switch off, and nothing to gain by exiting.
"""

import ast
import re
from typing import Any

from fest_fast.sandbox import Limits, run_python

LIMITS = Limits(seconds=3, memory_mib=512, output_bytes=2**16)


def reward(response: str, answer: str, row: dict[str, Any]) -> dict[str, float]:
    tests = [parts(test) for test in row["tests"]]
    blocks = re.findall(r"```(?:python|py)?\n(.*?)```", response, re.DOTALL)
    passed = sum(gives(blocks[-1], *test) for test in tests) if blocks else 0
    return {"reward": passed / len(tests), "has_code": bool(blocks)}


def parts(test: str) -> tuple[str, object]:
    match ast.parse(test).body:
        case [ast.Assert(ast.Compare(expression, [ast.Eq()], [expected]))]:
            return ast.unparse(expression), ast.literal_eval(expected)
    raise ValueError(f"a test must be `assert EXPRESSION == LITERAL`, not {test!r}")


def gives(code: str, expression: str, expected: object) -> bool:
    ran = run_python(f"{code}\nprint('\\n' + repr(({expression})))", limits=LIMITS)
    try:
        return ran.status == 0 and ast.literal_eval(ran.stdout.rstrip().rpartition("\n")[2]) == expected
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):  # it printed no plain value
        return False
