import pytest

from fest_fast.verifier import Verifier


@pytest.fixture(scope="package")
def verifier():
    with Verifier(timeout=120, workers=2) as verifier:
        yield verifier


@pytest.fixture(scope="package")
def strict():
    with Verifier("math-strict", timeout=120, workers=1) as verifier:
        yield verifier


@pytest.fixture(scope="package")
def math_verify():
    with Verifier("math-verify", timeout=120, workers=2) as verifier:
        yield verifier
