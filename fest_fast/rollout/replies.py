"""The replies that the loop waits for. Of an engine's ranks, one makes each and tells the rest."""

from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

import torch.distributed as dist

from ..distributed.ranks import Ranks
from .responder import Reply

_IDLE = 0.02  # seconds between two looks, when the engine has nothing to do


class Replies:
    def __init__(self, ranks: Ranks, width: int) -> None:
        """Every rank calls this together."""
        self._ranks, self._width = ranks, width
        self._peers = dist.new_subgroups(width, backend="gloo")[0] if width > 1 else None
        self._awaited: dict[str, Future[Reply] | None] = {}
        self._ready: SimpleQueue[str] = SimpleQueue()

    def expect(self, name: str, reply: Future[Reply] | None) -> None:
        """With None if it is another rank's to make."""
        self._awaited[name], ready = reply, self._ready
        if reply:
            reply.add_done_callback(lambda _: ready.put(name))

    def take(self, is_idle: bool) -> dict[str, Reply]:
        """Those that have come: the same, in the same order, on each rank of an engine."""
        names: list[str] = []
        with suppress(Empty):
            while True:
                names.append(self._ready.get(is_idle and not names, _IDLE))
        shares: list[Any] = [{name: x.result() for name in names if (x := self._awaited[name])}] * self._width
        if self._peers:
            with self._ranks.naming_a_lost_rank():
                dist.all_gather_object(shares, shares[0], group=self._peers)
        replies = {name: reply for share in shares for name, reply in share.items()}
        for name in replies:
            del self._awaited[name]
        return replies

    def drop(self) -> None:
        for reply in filter(None, self._awaited.values()):
            reply.cancel()
        self._awaited, self._ready = {}, SimpleQueue()
