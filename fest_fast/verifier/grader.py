"""The one way from a response to its verdict: in training, in an evaluation and in `fest-fast data`."""

import math
import pickle
import pkgutil
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, Protocol, Self

from ..errors import InputError
from ..own_code import code_digest, each_name
from ..recipe.schema import NO_REWARD, Named, Recipe, RewardSettings
from ..records import Dialogue, Verdict
from ._built_in import BUILT_IN
from ._conventions import Attempt
from ._verifier import Verifier, usual_memory_gib, usual_workers
from .answers import Case

_THINK, _AS_MATH = "<think>", ("math", "math-strict")
_PROMPT_ENDING = 8  # tokens, enough to show that a template has opened the thinking


class Gold(Protocol):
    @property
    def answer(self) -> str: ...

    @property
    def full_answer(self) -> str: ...

    @property
    def question(self) -> str: ...

    @property
    def choices(self) -> tuple[str, ...]: ...

    @property
    def row(self) -> bytes: ...


class Decoder(Protocol):
    decode: Callable[..., str]

    @property
    def thinks_in_special_tokens(self) -> bool: ...

    def response_texts(self, responses: Sequence[list[int]], special_tokens: bool) -> list[str]: ...


def resolve_grading(asked: Recipe) -> Recipe:
    """The part of `plan.auto.resolve` that needs no model, for `data` and `verify` too."""
    return asked.filled(
        {
            # Golds are cleaned for the math verifier. A user's own reward may need them as they are written.
            "data.clean_answers": any(name in BUILT_IN for name in each_name(asked.reward.function)),
            "reward.special_tokens": True,
            "reward.workers": usual_workers(),
            "reward.memory_gib": usual_memory_gib(asked.reward.function),
        }
    )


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
        self.code, self._right_at = "".join(map(code_digest, functions)), settings.right_at
        self.is_own = settings.function not in BUILT_IN
        self._reads_as_math = any(name in _AS_MATH for name in names)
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
        for _, verifier in self._parts:
            verifier._interrupt()

    def grade_ids(
        self,
        codec: Decoder,
        golds: Sequence[Gold],
        prompts: Sequence[list[int]],
        responses: Sequence[list[int]],
        cut_offs: Sequence[bool],
        dialogues: Sequence[Dialogue | None] = (),
    ) -> tuple[list[str], list[Verdict]]:
        """Each response's text and verdict. Of a dialogue, the response is the last turn."""
        # Decoding must keep the marks of thinking, or thinking would pass for an answer.
        has_thinking_tokens = self._reads_as_math and codec.thinks_in_special_tokens
        texts = codec.response_texts(responses, self._special_tokens or has_thinking_tokens)
        ids = responses if "response_ids" in self.wants else None
        shown = self.shown_prompts(codec, prompts)
        return texts, self.grade(
            texts, golds, prompts=shown, response_ids=ids, cut_offs=cut_offs, dialogues=dialogues
        )

    def shown_prompts(self, codec: Decoder, prompts: Sequence[list[int]]) -> list[str]:
        """As much of each as the reward has a use for."""
        decode, start = cache(codec.decode), 0 if "prompt" in self.wants else -_PROMPT_ENDING
        return [decode(tuple(ids[start:])) for ids in prompts]

    def grade(
        self,
        responses: Sequence[str],
        golds: Sequence[Gold],
        *,
        prompts: Sequence[str] | None = None,
        response_ids: Sequence[Sequence[int]] | None = None,
        cut_offs: Sequence[bool] | None = None,
        dialogues: Sequence[Dialogue | None] = (),
    ) -> list[Verdict]:
        count = len(responses)
        dialogues = dialogues or [None] * count
        settled = list(map(self._ungradable, dialogues))
        given = zip(
            responses,
            golds,
            prompts or [""] * count,
            response_ids or [()] * count,
            cut_offs or [False] * count,
            dialogues,
            strict=True,
        )
        each = [x for x, verdict in zip(given, settled, strict=True) if not verdict]

        def verdicts(name: str, verifier: Verifier) -> list[Verdict]:
            if name in BUILT_IN:
                cases = [_case(name, text, gold, prompt, cut) for text, gold, prompt, _, cut, _ in each]
                return verifier._grade_built_in(cases)
            return verifier._call_function(
                [
                    Attempt(text, gold.answer, gold.row, prompt, tuple(ids), cut, *_told_of(dialogue))
                    for text, gold, prompt, ids, cut, dialogue in each
                ]
            )

        graded = [iter(verdicts(*part)) for part in self._parts]
        return [verdict or self._sum(list(map(next, graded))) for verdict in settled]

    def _sum(self, verdicts: list[Verdict]) -> Verdict:
        """With each as a part, under its function's name. If one has failed, so has the sum."""
        if len(verdicts) < 2:
            return verdicts[0] if verdicts else Verdict(False, NO_REWARD, 0.0)
        if failed := [verdict for verdict in verdicts if verdict.decided_by in ("error", "timeout")]:
            return failed[0]
        parts: dict[str, float] = {}
        for place, ((name, _), verdict) in enumerate(zip(self._parts, verdicts, strict=True), 1):
            name = re.split("[:.]", name)[-1].strip("<>")
            name += f"_{place}" * (name in parts)
            parts |= {name: verdict.reward} | {f"{name}/{part}": x for part, x in verdict.parts.items()}
        total = math.fsum(verdict.reward for verdict in verdicts)
        return Verdict(total >= self._right_at, "function", total, parts=parts)

    def _ungradable(self, dialogue: Dialogue | None) -> Verdict | None:
        if dialogue and dialogue.failure:
            return Verdict(False, "environment", 0.0, dialogue.failure)
        if self.reads_environment and not (dialogue and dialogue.environment):
            return Verdict(False, "error", 0.0, "the reward names `environment`, which only a rollout has")
        return None


def _function(name: str) -> str | Callable[..., Any]:
    if isinstance(name, Named):
        return name.value
    if not (name.startswith("__main__:") or "<" in name):  # a worker can import it
        return name
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ValueError):
        raise InputError(
            f"the reward function {name!r} belongs to the program that trained this run: "
            "pass it as `reward`, or name another in reward.function"
        ) from None


def _case(grader: str, response: str, gold: Gold, prompt: str, cut_off: bool) -> Case:
    if grader not in _AS_MATH:
        return Case(response, gold.answer, choices=gold.choices)
    opening = _THINK if prompt.rstrip().endswith(_THINK) else ""
    return Case(opening + response, gold.full_answer or gold.answer, gold.question, cut_off, gold.choices)


def _told_of(dialogue: Dialogue | None) -> tuple[bytes, bytes]:
    return (pickle.dumps(dialogue.messages), dialogue.environment) if dialogue else (b"", b"")
