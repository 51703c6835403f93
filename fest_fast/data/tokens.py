"""The one place where conversations become token ids, so that the engine and the trainer agree."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path
from typing import Any

from ..errors import InputError, explaining
from ..recipe.schema import DataSettings
from ..records import Trace
from ..tools import Tools, tool_schema
from .conversations import Conversation, turns_of
from .stops import Stops, up_to_stop
from .turns import Messages, Turns

_THINKING_TOKENS = {"</think>", "[/THINK]", "<|channel|>"}
_TOKENISED_AT_ONCE = 1024
# These would reach transformers and not the template, and change what it returns.
_NOT_OPTIONS = {"tokenize", "add_generation_prompt", "continue_final_message", "chat_template", "messages"}
ANOTHER_TEMPLATE = "data.template may name a Jinja file with another"


class Codec:
    def __init__(
        self,
        tokenizer: Any,
        stop_ids: Sequence[int],
        data: DataSettings,
        stop: Sequence[str] = (),
        tools: Tools | None = None,
        has_environment: bool = False,
    ) -> None:
        """A turn ends at a `stop` string or any of `stop_ids`, of which the first is the EOS."""
        if "" in stop:
            raise InputError("rollout.stop has an empty string, which would end every response at once")
        self.decode: Callable[..., str] = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
        self.tokenizer, self.stop_ids = tokenizer, Stops(stop_ids, stop, self.decode)
        self._system_prompt, self._options = data.system_prompt, data.template_options
        self._is_verbatim = data.template == "none"
        if data.has_template_file:  # the trained model is saved with it
            tokenizer.chat_template = _read_template(data.template)
        self.has_template = bool(tokenizer.chat_template) and not self._is_verbatim
        if self._is_verbatim and data.system_prompt:
            raise InputError('data.template is "none", so there is no place for data.system_prompt')
        template = str(tokenizer.chat_template) if self.has_template else ""
        if unread := [name for name in self._options if name in _NOT_OPTIONS or name not in template]:
            raise InputError(f"data.template_options has {unread[0]}, which is no option of the template")
        self.writes_date = "strftime_now" in template
        with explaining("data.date must be like 2026-01-31"):
            day = date.fromisoformat(data.date) if data.date else None
        if day and self.writes_date:
            self._options = {**self._options, "chat_template": _on_day(tokenizer.get_chat_template(), day)}
        self.tools, self.has_many_turns = tools or {}, bool(tools) or has_environment
        self._schemas = {name: tool_schema(function) for name, function in self.tools.items()}
        self._turns = Turns(tokenizer, self.stop_ids, self._write)
        for part in ["tools", "tool"] * bool(tools) + ["user"] * has_environment:
            key = "environment" if part == "user" else "tools"
            with explaining(f"rollout.{key} cannot be used", InputError, remedy=ANOTHER_TEMPLATE):
                self._turns.require_a_place(part)

    def identity(self) -> list[Any]:
        """As JSON, all of the tokenizer that decides the ids."""
        vocabulary = sorted(self.tokenizer.get_vocab().items())
        return [vocabulary, self.tokenizer.chat_template, self.stop_ids[0], *self.turn_settings().values()]

    def turn_settings(self) -> dict[str, Any]:
        """As JSON. Empty for a run of one turn."""
        return {"tools": list(self._schemas.values())} if self.has_many_turns else {}

    def prompt_ids(self, problems: Sequence[Conversation]) -> list[list[int]]:
        # A template writes its own BOS; plain text needs the tokenizer's, unless it has one.
        texts = [self.render(problem) for problem in problems]
        found = self.tokenizer(texts, add_special_tokens=not self.has_template)["input_ids"]
        if [] in found:
            raise InputError(f"the tokenizer makes no tokens of the prompt {texts[found.index([])][:80]!r}")
        twice = [self.tokenizer.bos_token_id] * 2
        return [ids[1:] if self._is_verbatim and ids[:2] == twice else ids for ids in found]

    def each_prompt_ids(self, problems: Sequence[Conversation]) -> Iterator[list[int]]:
        """A batch at a time, since the tokenizer holds over a hundred bytes for each token of one."""
        for start in range(0, len(problems), _TOKENISED_AT_ONCE):
            yield from self.prompt_ids(problems[start : start + _TOKENISED_AT_ONCE])

    def may_fit(self, text: Conversation | str, tokens: int) -> bool:
        """False only for text too long for so many tokens, which could take gigabytes to tokenise."""
        length = len(str(text))
        return length <= 2**16 or length <= tokens * self._longest_token

    def fault(self, problem: Conversation) -> str:
        """Why the template cannot write this problem's earlier turns or its tools, or ""."""
        try:
            if problem.tools() or any(message.role == "assistant" for message in problem):
                self.render(problem)
        except InputError as error:
            return f"that cannot be written ({error})"
        return ""

    def demo_ids(self, problem: Conversation, demo: str) -> list[int]:
        """Of its last turn."""
        return self._turns.turn([*problem.messages(), *turns_of(demo).messages()])[0]

    def demo_trace(self, problem: Conversation, demo: str) -> Trace:
        """As a rollout of the same turns would be. In a run of one turn, the earlier ones are prompt."""
        turns = turns_of(demo)
        if not self.has_many_turns:
            problem, turns = Conversation([*problem, *turns[:-1]]), Conversation(turns[-1:])
        trace, said = Trace(self.prompt_ids([problem])[0], []), problem.messages()
        for is_own, run in groupby(turns.messages(), lambda message: message["role"] == "assistant"):
            said += (messages := list(run))
            if is_own:
                trace.extend(*self._turns.turn(said))
            else:
                for role in dict.fromkeys(message["role"] for message in messages):
                    self._turns.require_a_place(role)
                trace.extend(ids := self.between_turns(trace.response, messages), bytes(len(ids)))
        return trace

    def between_turns(self, turn_ids: list[int], messages: Messages) -> list[int]:
        """The ids that follow a finished turn: the messages of tools or a user, and the generation prompt.

        They begin with the template's end-of-turn token, unless the turn ended with it. A tool's message has
        a `name` and a `tool_call_id`. No message's text becomes a special token. Any thread may call this.
        """
        return self._turns.between(turn_ids, messages)

    def response_text(self, ids: list[int], special_tokens: bool) -> str:
        """Ids beyond the tokenizer, where a model pads its vocabulary, decode to nothing."""
        text = self.decode(
            ids[:-1] if ids[-1] in self.stop_ids else ids, skip_special_tokens=not special_tokens
        )
        return up_to_stop(text, self.stop_ids.strings)

    def render(self, problem: Conversation) -> str:
        messages, tools = problem.messages(), problem.tools()
        if tools:
            self._turns.require_a_place("tools")
        if any("tool_calls" in message for message in messages):
            self._turns.require_a_place("tool")
        return self._write(messages, True, tools)

    def _write(self, messages: Messages, opens_a_turn: bool, tools: Sequence[dict[str, Any]] = ()) -> str:
        """A row's `tools` are shown beside the run's, which win where a name is in both."""
        from jinja2 import TemplateError  # here, since reading a file needs nothing but Python

        has_own_system = messages[0]["role"] == "system"
        schemas = {tool["function"]["name"]: tool for tool in tools} | self._schemas
        if self._system_prompt and not has_own_system:
            messages = [{"role": "system", "content": self._system_prompt}, *messages]
        if not self.has_template:
            return "\n\n".join(each["content"] for each in messages) + ("" if self._is_verbatim else "\n")
        options = self._options | ({"tools": list(schemas.values())} if schemas else {})
        remedy = "data.keep_system_messages = false drops the file's system messages" * has_own_system
        with explaining("the chat template refuses the prompt", TemplateError, TypeError, remedy=remedy):
            return self.tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=opens_a_turn, **options
            )

    @cached_property
    def thinks_in_special_tokens(self) -> bool:
        added = self.tokenizer.added_tokens_decoder.values()
        return any(token.special and token.content in _THINKING_TOKENS for token in added)

    @cached_property
    def _longest_token(self) -> int:
        return max(map(len, self.tokenizer.get_vocab()))


def _read_template(path: str) -> str:
    with explaining(f'data.template is "chat", "none" or a Jinja file: {path}'):
        text = Path(os.path.expanduser(path)).read_text(encoding="utf-8-sig")
    if "messages" not in text:
        raise InputError(f"data.template: {path} never uses `messages`, so no prompt would have its problem")
    return text


def _on_day(template: str, day: date) -> str:
    """With a macro in place of `strftime_now`, since transformers passes no function to a template."""
    codes = sorted(set(re.findall("%-?[a-zA-Z]", template)))
    filled = "".join(f" | replace({code!r}, {day.strftime(code)!r})" for code in codes)
    return "{% macro strftime_now(format) %}{{ format" + filled + " }}{% endmacro +%}" + template
