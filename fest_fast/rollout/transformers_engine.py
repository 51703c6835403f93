"""Samples from the policy's own model: a prompt runs once a group, and a finished row makes room."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..data.stops import Stops
from ..errors import Diverged
from ..model.attention import ordinary_attention
from ..progress import progress
from ..recipe.schema import RolloutSettings
from .decoding import Decoding, DecodingBatch
from .decoding_check import decoding_of
from .engine import NOT_FINITE, Request, Sample

# Rounds between two looks at the tokens. On a GPU a look waits for the device, and a needless row is cheap.
ROUNDS_PER_LOOK = {"cpu": 1, "cuda": 16}
# Not cuDNN's, which builds a plan for each new length.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass
class _Row:
    prompt: list[int]
    place: int
    random: np.random.Generator  # its own, so that its tokens do not depend on the rows beside it
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    ended: bool = False


class TransformersEngine:
    asleep_bytes = 0

    def __init__(self, model: Any, stop_ids: list[int], gathered: Callable[[], Any] = nullcontext) -> None:
        """A sharded model has its weights only inside `gathered()`."""
        self._model, self._stop_ids, self._gathered = model, stop_ids, gathered
        self._way = decoding_of(model)
        self.summary = self._way.summary
        self.counts: dict[str, int] = {}

    def sample(
        self, requests: Sequence[Request], seed: int, settings: RolloutSettings, top_p: float = 1.0
    ) -> Iterator[tuple[int, list[Sample]]]:
        with self._gathered():
            yield from self._groups(requests, seed, settings, top_p)

    def _groups(
        self, requests: Sequence[Request], seed: int, settings: RolloutSettings, top_p: float
    ) -> Iterator[tuple[int, list[Sample]]]:
        members = range(settings.group_size)
        groups = {
            place: [_Row(request.prompt, place, np.random.default_rng([seed, place, n])) for n in members]
            for place, request in enumerate(requests)
        }
        scheduler = _Scheduler(self._model, self._way, self._stop_ids, settings, top_p, list(groups.values()))
        while groups:
            attention = ordinary_attention(self._model, self._way.attention)
            with torch.inference_mode(), attention, sdpa_kernel(_ATTENTION_KERNELS):
                ended = scheduler.run_until_a_row_ends()
            for place in sorted({row.place for row in ended}):
                if all(row.ended for row in groups[place]):
                    asked = requests[place].logprobs
                    yield place, [Sample(x.ids, x.logprobs if asked else None) for x in groups.pop(place)]

    def close(self) -> None:
        """The model is its owner's."""


class _Scheduler:
    def __init__(
        self,
        model: Any,
        way: Decoding,
        stop_ids: list[int],
        settings: RolloutSettings,
        top_p: float,
        groups: list[list[_Row]],
    ) -> None:
        self._model, self._stops, self._settings, self._top_p = model, Stops.of(stop_ids), settings, top_p
        self._way, self._size = way, (size := int(settings.batch_size) if way.batches else 1)
        groups = sorted(groups, key=lambda rows: len(rows[0].prompt))  # for the least padding
        self._waiting = deque(rows[n : n + size] for rows in groups for n in range(0, len(rows), size))
        self._running: list[_Row] = []
        self._batch: DecodingBatch | None = None

    def run_until_a_row_ends(self) -> list[_Row]:
        self._admit()
        batch, rows = self._batch, self._running
        assert batch is not None
        live = [row for row in rows if not row.ended]
        while True:
            self._decode(batch, live)
            if ended := [row for row in live if row.ended]:
                break
            batch.forward()
        if len(ended) == len(live):
            self._batch, self._running = None, []
            return ended
        if batch.can_leave:
            batch.select([n for n, row in enumerate(rows) if not row.ended])
            self._running = [row for row in rows if not row.ended]
        batch.forward()
        return ended

    def _admit(self) -> None:
        """Starts as many groups as there is room for."""
        room = self._size - len(self._running) if self._batch is None or self._batch.can_join else 0
        groups: list[list[_Row]] = []
        while self._waiting and len(self._waiting[0]) <= room:
            if groups and not self._way.pads and len(self._waiting[0][0].prompt) != len(groups[0][0].prompt):
                break
            groups.append(self._waiting.popleft())
            room -= len(groups[-1])
        if not groups:
            return
        batch = DecodingBatch(self._model, [rows[0].prompt for rows in groups], self._way)
        batch.select([n for n, rows in enumerate(groups) for _ in rows])
        self._running += [row for rows in groups for row in rows]
        if self._batch is None:
            self._batch = batch
        else:
            self._batch.join(batch, width=max(len(row.prompt) + len(row.ids) for row in self._running))

    def _decode(self, batch: DecodingBatch, live: list[_Row]) -> None:
        """A few rounds, whose last tokens are appended but not yet run."""
        progress.beat()
        limit, device = self._settings.max_tokens, self._model.device
        rounds = min(ROUNDS_PER_LOOK.get(device.type, 1), limit - max(len(row.ids) for row in live))
        uniforms = np.stack([row.random.random(rounds) for row in self._running], axis=1)
        drawn = []
        for n, uniform in enumerate(torch.from_numpy(uniforms).to(device)):
            if n:
                batch.forward()
            drawn.append(_draw(batch.logits, self._settings.temperature, uniform, self._top_p))
            batch.append(drawn[-1][0])
        ids, logprobs = (torch.cat(columns, dim=1).tolist() for columns in zip(*drawn, strict=True))
        for row, row_ids, row_logprobs in zip(self._running, ids, logprobs, strict=True):
            for token, logprob in zip(row_ids, row_logprobs, strict=True):
                if row.ended:
                    break
                if not math.isfinite(logprob):
                    raise Diverged(NOT_FINITE)
                row.ids.append(token)
                row.logprobs.append(logprob)
                row.ended = self._stops.ended(row.ids) or len(row.ids) == limit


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
