"""The one way from a response to its verdict: in training, in an evaluation and in `fest-fast data`."""

import pickle
import pkgutil
from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol, Self

from ..errors import InputError
from ..own_code import code_digest
from ..recipe.schema import Named, Recipe, RewardSettings
from ..records import Dialogue, Verdict
from ._built_in import BUILT_IN
from ._conventions import Attempt
from ._verifier import Verifier, usual_memory_gib, usual_workers
from .answers import Case

_THINK = "<think>"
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
            "data.clean_answers": asked.reward.function in BUILT_IN,
            "reward.special_tokens": True,
            "reward.workers": usual_workers(),
            "reward.memory_gib": usual_memory_gib(asked.reward.function),
        }
    )


class Grader:
    def __init__(self, settings: RewardSettings, has_environment: bool = False) -> None:
        function = settings.function
        if isinstance(function, Named):
            function = function.value
        elif function.startswith("__main__:") or "<" in function:  # no worker could import it
            try:
                function = pkgutil.resolve_name(function)
            except (AttributeError, ValueError):
                raise InputError(
                    f"the reward function {function!r} belongs to the program that trained this run: "
                    "pass it as `reward`, or name another in reward.function"
                ) from None
        self._verifier = Verifier(
            function,
            timeout=settings.timeout,
            workers=settings.workers,
            right_at=settings.right_at,
            concurrency=settings.concurrency,
            memory_gib=settings.memory_gib,
        )
        self.code = code_digest(function)
        self.is_own = settings.function not in BUILT_IN
        self._reads_as_math = settings.function in ("math", "math-strict")
        self._special_tokens = self.is_own and settings.special_tokens is not False
        self.wants, self.is_batched, _ = self._verifier._pool.needs
        self.reads_environment = "environment" in self.wants
        self.reads_rows = "row" in self.wants or has_environment  # which is made of its row
        self.interrupt = self._verifier._interrupt

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._verifier.close()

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
        if self.is_own:
            verdicts = self._verifier._call_function(
                [
                    Attempt(text, gold.answer, gold.row, prompt, tuple(ids), cut, *_told_of(dialogue))
                    for text, gold, prompt, ids, cut, dialogue in each
                ]
            )
        else:
            verdicts = self._verifier._grade_built_in(
                [self._case(text, gold, prompt, cut) for text, gold, prompt, _, cut, _ in each]
            )
        graded = iter(verdicts)
        return [verdict or next(graded) for verdict in settled]

    def _ungradable(self, dialogue: Dialogue | None) -> Verdict | None:
        if dialogue and dialogue.failure:
            return Verdict(False, "environment", 0.0, dialogue.failure)
        if self.reads_environment and not (dialogue and dialogue.environment):
            return Verdict(False, "error", 0.0, "the reward names `environment`, which only a rollout has")
        return None

    def _case(self, response: str, gold: Gold, prompt: str, cut_off: bool) -> Case:
        if not self._reads_as_math:
            return Case(response, gold.answer, choices=gold.choices)
        opening = _THINK if prompt.rstrip().endswith(_THINK) else ""
        return Case(opening + response, gold.full_answer or gold.answer, gold.question, cut_off, gold.choices)


def _told_of(dialogue: Dialogue | None) -> tuple[bytes, bytes]:
    return (pickle.dumps(dialogue.messages), dialogue.environment) if dialogue else (b"", b"")
