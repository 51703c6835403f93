"""Which grader gave an evaluation's scores. The reward's name alone does not say: its rules have changed."""

from ..own_code import portable
from ..recipe.schema import PLUS

# An evaluation's settings that its responses do not depend on. "suite" is a hash that covers the others.
GRADING_KEYS = ("reward", "grader", "right_at", "suite")
# Raise the number when a change to csrc/ or notation.py changes verdicts.
_TODAY = {"math": "math v2", "math-strict": "math-strict v2"}


def todays_grader(reward: str) -> str:
    return PLUS.join(_TODAY.get(name, name) for name in portable(reward).split(PLUS))
