"""Answers the policy's turns: its calls by the tools, and any other turn by the environment."""

import asyncio
import inspect
import os
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import cloudpickle

from ..code_digest import code_digest
from ..data.tokens import Codec
from ..errors import InputError, explaining
from ..own_code import imported
from ..recipe.schema import RolloutSettings
from ..records import Dialogue
from ..redaction import without_keys
from ..tools import python
from ..verifier.advice import describe_error
from ..verifier.grader import usual_workers
from .calls import CallReader
from .threads import Caller, Failed


class Reply(NamedTuple):
    ids: list[int]  # up to the policy's next turn; none if the rollout ends
    cut_off: bool = False


@dataclass
class Episode:
    """A rollout's side of the outside world."""

    row: bytes
    dialogue: Dialogue
    environment: Any = None  # made when the first turn has ended
    caller: Caller = field(default_factory=Caller)


class Responder:
    def __init__(self, settings: RolloutSettings, codec: Codec, reward_reads_environment: bool) -> None:
        self._settings, self._codec, self._keeps = settings, codec, reward_reads_environment
        self._make = _environment(settings.environment) if settings.environment else None
        self._reader = CallReader(codec) if codec.tools else None
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._cores = asyncio.Semaphore(usual_workers())  # more sandboxes would run each other out of time
        self._methods = {name for name, x in codec.tools.items() if "self" in inspect.signature(x).parameters}
        for name in self._methods:
            if not hasattr(getattr(self._make, "func", self._make), name):
                raise InputError(f"rollout.tools has the method {name}, which rollout.environment lacks")
        own = filter(None, [settings.environment, *settings.tools])
        self.code = list(map(code_digest, own))

    async def answer(
        self, episode: Episode, before: list[int], turn: list[int], room: int, cut_off: bool
    ) -> Reply:
        """To a turn that has ended, with `room` tokens left. The last call for an episode gives no ids."""
        dialogue, text = episode.dialogue, self._codec.response_text(turn, special_tokens=True)
        dialogue.messages.append({"role": "assistant", "content": text})
        try:
            if self._make and dialogue.turns == 1:
                row = pickle.loads(episode.row)
                episode.environment = await self._call(episode, partial(self._make, row))
            if messages := [] if cut_off else await self._messages(episode, before, turn):
                numbered = [x | {"tool_call_id": f"call{n:05}"} for n, x in enumerate(messages)]
                ids = self._codec.between_turns(turn, numbered)
                if not (cut_off := len(ids) >= room):
                    dialogue.messages += messages
                    return Reply(ids)
            if self._keeps:
                dialogue.environment = await self._call(episode, partial(_pickled, episode.environment))
        except Failed as failed:
            dialogue.failure = describe_error(failed.error, (os.path.dirname(__file__),))
        await self.close(episode)
        return Reply([], cut_off)

    async def close(self, episode: Episode) -> None:
        environment, episode.environment = episode.environment, None
        if hasattr(environment, "close"):
            with suppress(Failed):  # the rollout is whole by now, or given up
                await self._call(episode, environment.close)
        episode.caller.close()

    async def _messages(self, episode: Episode, before: list[int], turn: list[int]) -> list[dict[str, str]]:
        """An environment hears of the last turn too, since a reward may ask it how things ended."""
        dialogue, is_last = episode.dialogue, episode.dialogue.turns == self._settings.max_turns
        try:
            calls = self._reader.read(before, turn) if self._reader else []
        except ValueError:
            calls = [("", {})]
        if calls:  # in turn, since one may depend on what another did
            return [await self._result(episode, *each) for each in calls if not is_last]
        if not self._make:
            return []
        said = await self._call(episode, lambda: episode.environment.step(dialogue.messages[-1]["content"]))
        if not isinstance(said, str | None):
            raise Failed(TypeError(f"step returned a {type(said).__name__}, not text or None"))
        return [] if said is None or is_last else [{"role": "user", "content": self._cut(said)}]

    async def _result(self, episode: Episode, name: str, arguments: dict[str, Any]) -> dict[str, str]:
        tools, text, error = self._codec.tools, "", ""
        if name not in tools:
            unknown = f"there is no such tool; the tools are {', '.join(tools)}"
            name, error = "unknown", unknown if name else "the call is malformed"
        else:
            tool = getattr(episode.environment, name) if name in self._methods else tools[name]
            try:
                result = await self._call(episode, partial(tool, **arguments), tool is python)
                text = result if isinstance(result, str) else await self._call(episode, partial(str, result))
            except Failed as failed:
                # It goes into rollouts/ and the report, and a client's error may quote its key.
                error = without_keys(f"{type(failed.error).__name__}: {failed.error}")
        episode.dialogue.tool_calls += 1
        episode.dialogue.tool_failures += bool(error)
        return {"role": "tool", "name": name, "content": self._cut(f"Error: {error}" if error else text)}

    async def _call(self, episode: Episode, function: Callable[[], Any], needs_a_core: bool = False) -> Any:
        async with self._cores if needs_a_core else self._slots:
            start = time.perf_counter()
            try:
                return await episode.caller.call(function, self._settings.timeout)
            finally:
                episode.dialogue.seconds += time.perf_counter() - start

    def _cut(self, text: str) -> str:
        """No tokenizer takes a lone surrogate."""
        limit = self._settings.max_reply_chars
        note = f"\n[{len(text) - limit} more characters were cut]" if len(text) > limit else ""
        return text[:limit].encode(errors="replace").decode() + note


def _environment(name: str) -> Callable[[dict[str, Any]], Any]:
    found = imported(name, "rollout.environment:")
    if not callable(getattr(getattr(found, "func", found), "step", None)):  # a partial has its class there
        raise InputError(f"rollout.environment: {name} must be a class with a method step(self, response)")
    with explaining(f"rollout.environment: {name} must take one argument, the row", TypeError):
        inspect.signature(found).bind({})
    return found


def _pickled(environment: Any) -> bytes:
    failure = "the reward gets a pickled copy, so __getstate__ must leave out what has none"
    with explaining(failure, kind=TypeError):
        return cloudpickle.dumps(environment)
