"""The C++ verifier, built from csrc/. A verdict is whether it is correct, or else why that is not sure."""

from collections.abc import Callable, Sequence

_Texts = tuple[str, ...]
_Claim = tuple[str, str, _Texts, _Texts, str]

def find(
    responses: Sequence[tuple[str, str, bool]], needs_a_box: bool = False, threads: int = 1
) -> list[tuple[str, _Texts, _Texts, _Texts, str]]:
    """For each (response, problem, cut_off), the fields of an `answers.Commitment`. Releases the GIL."""

def judge(claims: Sequence[_Claim], threads: int = 1) -> list[bool | str]:
    """Each has the fields of an `answers.Claim`. Releases the GIL."""

def judge_with(oracle: Callable[[str, str], bool], claim: _Claim) -> bool | str:
    """`oracle` is asked about the constants that floating point cannot tell apart."""

def judge_as_math_verify(jobs: Sequence[tuple[str, str]], threads: int = 1) -> list[bool | str]:
    """For each (response, answer). Releases the GIL."""

def listed_boxes(solution: str) -> _Texts:
    """What the last box holds, after any that are listed just before it."""
