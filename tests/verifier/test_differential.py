"""Holds every native verdict on generated answers and responses to math-verify's.

FEST_DIFFERENTIAL_SCALE multiplies the number of cases, and FEST_DIFFERENTIAL_SEED picks other ones.
"""

import os
import signal
from collections import Counter

import pytest
import sympy
from math_verify import parse

from fest_fast.verifier import _math, _native

from .generate import Generator

SCALE = float(os.environ.get("FEST_DIFFERENTIAL_SCALE", 1))
SEED = int(os.environ.get("FEST_DIFFERENTIAL_SEED", 0))
SWEEPS = {"number_pair": 400, "answer_pair": 70, "identity_pair": 60, "equation_pair": 20}

pytestmark = pytest.mark.filterwarnings("ignore")  # SymPy's, about nonsense that it is asked to read


class TooSlow(BaseException):
    """Not an Exception, which math-verify would swallow."""


def unless_slow(function, *args):
    def interrupt(*_):
        raise TooSlow

    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 2, 0.1)
        return function(*args)
    except TooSlow:
        return None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@pytest.fixture(params=[0.2, pytest.param(1, marks=pytest.mark.slow)], ids=["some", "all"])
def scale(request):
    return request.param * SCALE


def assert_agreement(jobs):
    seen, differing = Counter(), []
    for job, verdict in zip(jobs, _native.judge_as_math_verify(jobs), strict=True):
        expected = unless_slow(_math.grade, *job) if isinstance(verdict, bool) else None
        seen[expected] += 1
        if expected not in (None, verdict):
            differing.append((*job, verdict))
    assert differing == []
    assert seen[True] and seen[False] and seen[None] < len(jobs) / 2


def boxed_pairs(make, count):
    return [(rf"\boxed{{{given}}}", gold) for gold, given in (make() for _ in range(int(count * SCALE)))]


def against_what_math_verify_finds(responses):
    """Golds made from math-verify's reading, as text and as a value, so that any other reading shows."""

    def readings(response):
        return [x if isinstance(x, str) else sympy.latex(x) for x in parse(response, parsing_timeout=None)]

    return [(r, gold) for r in responses for gold in [*(unless_slow(readings, r) or []), "7777"]]


@pytest.mark.parametrize(
    ("kind", "count"),
    [
        ("number_pair", 80),
        ("answer_pair", 15),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in SWEEPS.items()),
    ],
)
def test_comparisons_agree(kind, count):
    assert_agreement(boxed_pairs(getattr(Generator(SEED), kind), count))


def test_extraction_agrees(scale):
    generator = Generator(SEED)
    assert_agreement(against_what_math_verify_finds(generator.response() for _ in range(int(300 * scale))))


def test_the_same_texts_fail_to_parse(scale):
    generator = Generator(SEED)
    responses = (f"7777 ${generator.broken_latex()}$" for _ in range(int(120 * scale)))
    assert_agreement(against_what_math_verify_finds(responses))
