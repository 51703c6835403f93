"""Reads the calls in a turn with transformers' parser, and finds the response template that it needs."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from os.path import commonprefix
from typing import Any

from ..data.tokens import Codec
from ..errors import InputError, explaining
from ..tools import tool_schema

_OPENING = 16  # tokens before a turn, enough to show that the template has opened its thinking
Call = tuple[str, dict[str, Any]]  # a name, and the arguments


class CallReader:
    def __init__(self, codec: Codec) -> None:
        """Takes the first response template that reads back a call as the chat template writes it."""
        self._codec, self._schemas = codec, list(map(tool_schema, codec.tools.values()))
        asked, call = {"role": "user", "content": "?"}, {"name": "f", "arguments": {"x": "y"}}
        calls = [{"id": "call00000", "type": "function", "function": call}]
        before, whole = (
            codec.tokenizer.apply_chat_template(
                [asked, *turn], tools=self._schemas, add_generation_prompt=not turn, return_dict=False
            )
            for turn in ([], [{"role": "assistant", "content": "", "tool_calls": calls}])
        )
        start = len(commonprefix([before, whole]))  # noqa: RUF071
        for self._template in _response_templates(codec.tokenizer):
            with suppress(ValueError):
                if self.read(whole[:start], whole[start:]) == [("f", {"x": "y"})]:
                    return
        raise InputError(
            "rollout.tools: no parser is known for the calls that this chat template writes. "
            "`pip install trl` brings those of most families; or give the model's tokenizer_config.json "
            "a `response_template`, as transformers documents under Response Parsing"
        )

    def read(self, before: list[int], turn: list[int]) -> list[Call]:
        """Raises a ValueError for a malformed one."""
        codec = self._codec
        with explaining("a malformed call"):  # the text is the policy's, and may be anything
            message = codec.tokenizer.parse_response(
                codec.decode(turn),
                self._template,
                prefix=codec.decode(before[-_OPENING:]),
                tools=self._schemas,
            )
            calls = [each.get("function", each) for each in message.get("tool_calls") or ()]
            return [(str(call["name"]), {**(call.get("arguments") or {})}) for call in calls]


def _response_templates(tokenizer: Any) -> Iterator[dict[str, Any]]:
    """The tokenizer's own, those of `transformers serve`, and trl's. Each import takes a while."""
    if tokenizer.response_template:
        yield tokenizer.response_template
    from transformers.cli.serving.utils import _RESPONSE_TEMPLATE_FALLBACKS

    yield from _RESPONSE_TEMPLATE_FALLBACKS.values()
    with suppress(ImportError, ValueError):  # it is not installed, or does not know this chat template
        from trl.chat_template_utils import add_response_schema

        yield add_response_schema(copy(tokenizer)).response_template
