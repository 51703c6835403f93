"""Samples from the policy's own model: a prompt runs once for its requests, and a finished row makes room."""

import math
from bisect import insort
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..errors import Diverged
from ..model.attention import ordinary_attention
from ..recipe.schema import RolloutSettings
from .decoding import DecodingBatch, Past
from .decoding_check import decoding_of
from .engine import NOT_FINITE, Drafts, Output, Request

# Rounds between two looks at the tokens. On a GPU a look waits for the device, and a needless row is cheap.
ROUNDS_PER_LOOK = {"cpu": 1, "cuda": 16}
# Later turns run together if their new tokens are as many to within this, which is the most that run again.
BLOCK = 16
# Not cuDNN's, which builds a plan for each new length.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class TransformersEngine:
    width, logprobs_are_free, asleep_bytes = 1, True, 0
    _room: int  # for the batch and the kept caches, in tokens: what a full batch may take

    def __init__(self, model: Any, gathered: Callable[[], Any] = nullcontext) -> None:
        """A sharded model has its weights only inside `gathered()`."""
        self._model, self._gathered, self._way = model, gathered, decoding_of(model)
        self.summary = self._way.summary
        self.counts: dict[str, int] = {}
        self._clear()

    @contextmanager
    def awake(self, settings: RolloutSettings, top_p: float, drafts: Drafts) -> Iterator[None]:
        self._temperature, self._top_p = settings.temperature, top_p
        self._size = settings.batch_size if self._way.batches else 1
        attention = ordinary_attention(self._model, self._way.attention)
        try:
            with self._gathered(), attention, sdpa_kernel(_ATTENTION_KERNELS):
                yield
        finally:
            self._clear()

    def add(self, requests: Sequence[Request]) -> None:
        self._live |= {request.name: np.random.default_rng(request.seeds) for request in requests}
        self._room = max(self._room, self._size * (len(requests[0].prompt) + requests[0].max_tokens))
        for start in range(0, len(requests), self._size):  # by their prompts' lengths, for the least padding
            insort(self._waiting, requests[start : start + self._size], key=lambda each: len(each[0].prompt))

    @torch.inference_mode()
    def step(self) -> list[Output]:
        self._run_last_tokens()
        self._admit()
        self._evict()
        return self._decode(self._batch) if self._batch else []

    def abort(self, name: str) -> None:
        self._live.pop(name, None)

    def _clear(self) -> None:
        # Each has a random stream of its own, so that its tokens do not depend on the rows beside it.
        self._live: dict[str, np.random.Generator] = {}
        self._waiting: deque[Sequence[Request]] = deque()
        self._rows: list[Request] = []  # of the batch, with those that have ended and cannot leave
        self._batch: DecodingBatch | None = None
        self._pasts: dict[str, Past] = {}  # of the conversations that are between two turns, oldest first
        self._room = 0

    def _run_last_tokens(self) -> None:
        """Only now, since the rows that the last step ended need not run theirs."""
        staying = [n for n, row in enumerate(self._rows) if row.name in self._live]
        for n, row in enumerate(self._rows):
            if row.conversation and row.name not in self._live and self._batch and self._batch.can_join:
                self._pasts[row.conversation] = self._batch.past(n)
        if not (self._batch and staying):
            self._batch, self._rows = None, []
            return
        if len(staying) < len(self._rows) and self._batch.can_leave:
            self._batch.select(staying)
            self._rows = [self._rows[n] for n in staying]
        self._batch.forward()

    def _admit(self) -> None:
        """Starts as many prompts as there is room for."""
        room = self._size - len(self._rows) if self._batch is None or self._batch.can_join else 0
        admitted: list[Sequence[Request]] = []
        passed: list[Sequence[Request]] = []
        while self._waiting and len(self._waiting[0]) <= room:
            rows = self._waiting.popleft()
            if admitted and self._kind(rows[0]) != self._kind(admitted[0][0]):
                passed.append(rows)
            else:
                admitted.append(rows)
                room -= len(rows)
        self._waiting.extendleft(reversed(passed))
        if not admitted:
            return
        firsts = [rows[0] for rows in admitted]
        pasts = [past for row in firsts if (past := self._past_of(row))]
        for row in firsts:
            self._pasts.pop(row.conversation, None)
        batch = DecodingBatch(self._model, [row.prompt for row in firsts], self._way, pasts)
        batch.select([n for n, rows in enumerate(admitted) for _ in rows])
        self._rows += [row for rows in admitted for row in rows]
        if self._batch is None:
            self._batch = batch
        else:
            self._batch.join(batch, width=max(len(row.prompt) + len(row.ids) for row in self._rows))

    def _past_of(self, request: Request) -> Past | None:
        """Without the tokens that a step may have sampled after the turn's end."""
        past = self._pasts.get(request.conversation)
        return past and past._replace(length=min(past.length, request.earlier))

    def _kind(self, request: Request) -> tuple[str, int]:
        """Prompts of one kind can run together."""
        if past := self._past_of(request):
            return "later turn", (len(request.prompt) - past.length) // BLOCK
        return "whole", 0 if self._way.pads else len(request.prompt)

    def _evict(self) -> None:
        if self._pasts:
            width = max((len(row.prompt) + len(row.ids) for row in self._rows), default=0)
            held = len(self._rows) * width + sum(past.length for past in self._pasts.values())
            while self._pasts and held > self._room:
                held -= self._pasts.pop(next(iter(self._pasts))).length

    def _decode(self, batch: DecodingBatch) -> list[Output]:
        """A few rounds, whose last tokens are appended but not yet run."""
        device = self._model.device
        live = {n: row for n, row in enumerate(self._rows) if row.name in self._live}
        rounds = min(
            [ROUNDS_PER_LOOK.get(device.type, 1), *(x.max_tokens - len(x.ids) for x in live.values())]
        )
        uniforms = np.zeros((rounds, len(self._rows)))
        for n, row in live.items():
            uniforms[:, n] = self._live[row.name].random(rounds)
        drawn: list[tuple[Tensor, Tensor]] = []
        for uniform in torch.from_numpy(uniforms).to(device):
            if drawn:
                batch.forward()
            drawn.append(_draw(batch.logits, self._temperature, uniform, self._top_p))
            batch.append(drawn[-1][0])
        ids, logprobs = (torch.cat(columns, dim=1).tolist() for columns in zip(*drawn, strict=True))
        return [self._extend(row, ids[n], logprobs[n]) for n, row in live.items()]

    def _extend(self, request: Request, ids: list[int], logprobs: list[float]) -> Output:
        if not all(map(math.isfinite, logprobs)):
            raise Diverged(NOT_FINITE)
        request.ids += ids
        if request.logprobs is not None:
            request.logprobs += logprobs
        if len(request.ids) < request.max_tokens:
            return Output(request.name, ids, None)
        self.abort(request.name)
        return Output(request.name, ids, "length")


def _draw(logits: Tensor, temperature: float, uniforms: Tensor, top_p: float = 1.0) -> tuple[Tensor, Tensor]:
    """Tokens and their log-probs, by the inverse CDF. Summed in fp32, it would lose the rare tokens."""
    if not temperature:
        logprobs, tokens = logits.float().log_softmax(-1).max(-1, keepdim=True)
        return tokens, logprobs
    probabilities = (logits.float() / temperature).softmax(-1)
    if top_p < 1:
        ranked, order = probabilities.sort(dim=-1, descending=True, stable=True)
        likelier = ranked.cumsum(-1, dtype=torch.float64) - ranked
        probabilities.scatter_(1, order, ranked.masked_fill(likelier >= top_p, 0))
    cumulative = probabilities.cumsum(-1, dtype=torch.float64)
    tokens = torch.searchsorted(cumulative, uniforms[:, None] * cumulative[:, -1:], right=True)
    tokens = tokens.clamp(max=logits.shape[1] - 1)  # NaN sorts past the end
    return tokens, probabilities.gather(1, tokens).log()
