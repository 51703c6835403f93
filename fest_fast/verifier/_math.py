"""math-verify itself, for the jobs on which the native side is not sure of its verdict.

Only workers import this. math-verify's own timeouts are off: they are signals, which cannot interrupt
arithmetic on huge integers. The pool's can.
"""

from math_verify import parse, verify


def grade(response: str, answer: str) -> bool:
    gold, given = (parse(text, parsing_timeout=None) for text in (f"${answer}$", response))
    return verify(gold, given, timeout_seconds=None)
