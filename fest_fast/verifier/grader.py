"""The one way from a response to its verdict: in training, in an evaluation and in `fest-fast data`."""

import math
import pkgutil
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, Protocol, Self

from ..code_digest import code_digest
from ..errors import InputError
from ..own_code import PLUS, Named, each_name, is_findable, portable
from ..recipe.schema import NO_REWARD, Recipe, RewardSettings
from ..records import Dialogue, Gold, Response, Rollout, Verdict
from ._built_in import BUILT_IN
from ._verifier import Verifier, usual_memory_gib, usual_workers

# Raise the number when a change to csrc/ or notation.py changes verdicts.
_VERSIONS = {"math": "math v2", "math-strict": "math-strict v2"}
_PROMPT_ENDING = 8  # tokens, enough to show that a template has opened the thinking


class Decoder(Protocol):
    decode: Callable[..., str]

    @property
    def thinks_in_special_tokens(self) -> bool: ...

    def response_text(self, ids: list[int], special_tokens: bool) -> str: ...


def resolve_grading(asked: Recipe) -> Recipe:
    """The part of `plan.auto.resolve` that needs no model, for `data` and `verify` too."""
    return asked.filled(
        {
            # Golds are cleaned for the math verifier. A user's own reward may need them as they are written.
            "data.clean_answers": has_built_in(asked.reward.function),
            "reward.special_tokens": True,
            "reward.workers": usual_workers(),
            "reward.memory_gib": usual_memory_gib(asked.reward.function),
        }
    )


def has_built_in(reward: str) -> bool:
    return any(name in BUILT_IN for name in each_name(reward))


def grader_name(reward: str) -> str:
    """As scores record it. The reward's name alone would not say which rules gave them."""
    return PLUS.join(_VERSIONS.get(name, name) for name in portable(reward).split(PLUS))


class Grader:
    def __init__(self, settings: RewardSettings, has_environment: bool = False) -> None:
        """The reward is the sum of those that `settings` names, which may be none."""
        names = () if settings.function == NO_REWARD else each_name(settings.function)
        functions, right_at = list(map(_function, names)), settings.right_at if len(names) == 1 else 1.0
        limits = {key: getattr(settings, key) for key in ("timeout", "workers", "concurrency", "memory_gib")}
        with ExitStack() as stack:
            self._parts = [
                (name, stack.enter_context(Verifier(function, right_at=right_at, **limits)))
                for name, function in zip(names, functions, strict=True)
            ]
            self._close = stack.pop_all().close
        self.code, self._right_at = "".join(map(code_digest, names)), settings.right_at
        self.is_own = settings.function not in BUILT_IN
        self._reads_as_math = any(name in ("math", "math-strict") for name in names)
        self._special_tokens = self.is_own and settings.special_tokens is not False
        needs = [verifier._pool.needs for _, verifier in self._parts]
        self.wants = [name for each in needs for name in each.wants]
        self.is_batched = all(each.batched for each in needs if "response_ids" in each.wants)
        self.reads_environment = "environment" in self.wants
        self.reads_rows = "row" in self.wants or has_environment  # which is made of its row

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def interrupt(self) -> None:
        """Has the grading that another thread is in raise at once."""
        for _, verifier in self._parts:
            verifier._pool.interrupt()

    def grade_rollouts(
        self, codec: Decoder, golds: Sequence[Gold], rollouts: Sequence[Rollout]
    ) -> list[Verdict]:
        """Also fills in each one's verdict, and its text if it has ids."""
        # Decoding must keep the marks of thinking, or thinking would pass for an answer.
        special_tokens = self._special_tokens or (self._reads_as_math and codec.thinks_in_special_tokens)
        decode, start = cache(codec.decode), 0 if "prompt" in self.wants else -_PROMPT_ENDING
        responses = []
        for gold, rollout in zip(golds, rollouts, strict=True):
            if ids := rollout.last_turn():
                rollout.text = codec.response_text(ids, special_tokens)
            prompt, told = decode(tuple(rollout.prompt[start:])), ids if "response_ids" in self.wants else ()
            responses.append(Response(rollout.text, gold, prompt, told, rollout.cut_off, rollout.dialogue))
        for rollout, verdict in zip(rollouts, verdicts := self.grade(responses), strict=True):
            rollout.verdict = verdict
        return verdicts

    def grade(self, responses: Sequence[Response]) -> list[Verdict]:
        settled = [self._ungradable(response.dialogue) for response in responses]
        others = [response for response, verdict in zip(responses, settled, strict=True) if not verdict]
        graded = [iter(verifier._grade(others)) for _, verifier in self._parts]
        return [verdict or self._sum(list(map(next, graded))) for verdict in settled]

    def _sum(self, verdicts: list[Verdict]) -> Verdict:
        """With each as a part, under its function's name. If one has failed, so has the sum."""
        if len(verdicts) < 2:
            return verdicts[0] if verdicts else Verdict(False, NO_REWARD, 0.0)
        if failed := [verdict for verdict in verdicts if verdict.failed]:
            return failed[0]
        parts: dict[str, float] = {}
        for place, ((name, _), verdict) in enumerate(zip(self._parts, verdicts, strict=True), 1):
            name = re.split("[:.]", name)[-1].strip("<>")
            name += f"_{place}" * (name in parts)
            parts |= {name: verdict.reward} | {f"{name}/{part}": x for part, x in verdict.parts.items()}
        total = math.fsum(verdict.reward for verdict in verdicts)
        each = zip(self._parts, verdicts, strict=True)
        is_right = total >= self._right_at and all(x.correct for (name, _), x in each if name in BUILT_IN)
        return Verdict(is_right, "function", total, parts=parts)

    def _ungradable(self, dialogue: Dialogue | None) -> Verdict | None:
        if dialogue and dialogue.failure:
            return Verdict(False, "environment", 0.0, dialogue.failure)
        if self.reads_environment and not (dialogue and dialogue.environment):
            return Verdict(False, "error", 0.0, "the reward names `environment`, which only a rollout has")
        return None


def _function(name: str) -> str | Callable[..., Any]:
    if isinstance(name, Named):
        return name.value
    if is_findable(name):
        return name
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ValueError):
        raise InputError(
            f"the reward function {name!r} belongs to the program that trained this run: "
            "pass it as `reward`, or name another in reward.function"
        ) from None
