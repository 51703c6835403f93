"""The run's two endless streams of prompts."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate

import numpy as np

from ..errors import InputError
from ..recipe.schema import Recipe
from ..records import Prompt, Saved, State
from .selection import Selection

_PROBLEMS, _DEMOS, _REPLACEMENTS = 0, 1, 3  # each has its own random numbers, and the shots have 2
_SCORES = "demo_reference.safetensors"


@dataclass(frozen=True)
class Stream:
    """Reshuffled for every pass. A step's prompts follow from its number, so there is no state to save."""

    prompts: Sequence[Prompt]
    per_step: int
    seed: tuple[int, int]
    sizes: Mapping[str, int] = field(default_factory=dict)  # of several sources, whose prompts lie in turn
    weights: Sequence[float] = ()  # with these, each source has its own passes

    def at(self, step: int) -> list[Prompt]:
        names, starts = list(self.sizes), [0, *accumulate(self.sizes.values())]
        sizes = list(self.sizes.values()) if self.weights[1:] else [len(self.prompts)]

        @cache
        def order(source: int, epoch: int) -> np.ndarray:
            seed = [*self.seed, epoch, *[source] * bool(source)]
            return starts[source] + np.random.default_rng(seed).permutation(sizes[source])

        places = [order(source, n // sizes[source])[n % sizes[source]] for source, n in self._draws(step)]
        if not names:
            return [self.prompts[place] for place in places]
        return [replace(self.prompts[place], source=names[bisect(starts, place) - 1]) for place in places]

    def _draws(self, step: int) -> list[tuple[int, int]]:
        """(source, n) of each. A source's nth is due at (n + 1/2) / its share, so none drifts from that."""
        shares = [weight / sum(self.weights) for weight in self.weights] or [1.0]
        first, slack = (step - 1) * self.per_step, len(shares) + 1
        near = [range(max(int(first * x) - slack, 0), int(step * self.per_step * x) + slack) for x in shares]
        due = sorted(((n + 0.5) / shares[source], source, n) for source, own in enumerate(near) for n in own)
        return [each[1:] for each in due[first - sum(own.start for own in near) :][: self.per_step]]


class Streams:
    def __init__(self, selection: Selection, recipe: Recipe) -> None:
        self.selection, rollout, seed = selection, recipe.rollout, recipe.seed
        problems, demos = selection.problems, selection.demos
        mix = selection.sizes, recipe.data.weights
        if recipe.data.weights and (empty := [name for name, size in selection.sizes.items() if not size]):
            raise InputError(
                f"data.weights gives a share to {empty[0]}, which has no problem of its own left"
            )
        self.problems = Stream(problems, rollout.prompts if problems else 0, (seed, _PROBLEMS), *mix)
        self.demos = Stream(demos, rollout.demo_prompts if demos else 0, (seed, _DEMOS))
        # The problems in another order, with as many a step as resampling can use.
        per_step = rollout.resample * self.problems.per_step
        self.replacements = Stream(problems, per_step, (seed, _REPLACEMENTS), *mix)

    def at(self, step: int) -> dict[str, list[Prompt]]:
        return {"problems": self.problems.at(step), "demos": self.demos.at(step)}

    def state_dict(self) -> State:
        """The demos' reference scores, since their last bits depend on what each was packed with."""
        scores = {str(n): p.demo.ref_logprobs for n, p in enumerate(self.demos.prompts) if p.demo}
        return State(files={_SCORES: {n: x.to("cpu", copy=True) for n, x in scores.items() if x is not None}})

    def load_state_dict(self, saved: Saved) -> None:
        for place, logprobs in saved.file(_SCORES).items():
            if demo := self.demos.prompts[int(place)].demo:
                demo.ref_logprobs = logprobs.to(saved.device, copy=True)
