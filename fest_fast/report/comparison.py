"""Groups against each other: by Student's t over their seeds, or else a paired bootstrap over problems."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ..evaluation.statistics import resampled_means
from .evaluations import have_other_rewards
from .groups import SeedGroup
from .seeds import difference, unpaired_difference
from .standings import Estimate, Standing, by_seed, standings

# With another of these, a difference is not the models' alone. The number of samples moves only the noise.
_CONDITIONS = (
    *("temperature", "top_p", "max_tokens", "stop", "right_at"),
    *("system_prompt", "template", "template_options", "environment", "tools", "max_turns"),
)


@dataclass(frozen=True)
class Comparison:
    ours: Standing
    theirs: Standing

    def obstacle(self) -> str:
        """Why it can give no figure, if so."""
        ours, theirs, keys = self.ours.evaluation, self.theirs.evaluation, list(_CONDITIONS)
        if ours.grader != theirs.grader:  # one name has had two graders, and one grader two names
            keys.insert(0, "reward" if ours.reward != theirs.reward else "grader")
        elif have_other_rewards(self.ours.evaluations + self.theirs.evaluations):
            return "the reward's code differs, so run `fest-fast eval` on both with one reward"
        if ours.template_hash and theirs.template_hash:
            keys[keys.index("template")] = "template_hash"
        pairs = ((key, getattr(ours, key), getattr(theirs, key)) for key in keys)
        if changed := [f"{key} {own!r}, not {other!r}" for key, own, other in pairs if own != other]:
            return f"it was evaluated with {', and '.join(changed)}"
        return "" if self.shared else "the evaluations share no problem under one benchmark's name"

    @cached_property
    def shared(self) -> dict[str, list[str]]:
        """By benchmark, the problems that both have."""
        ours = self.ours.scores
        found = {
            name: [key for key in x if key in ours.get(name, ())] for name, x in self.theirs.scores.items()
        }
        return {name: problems for name, problems in found.items() if problems}

    @cached_property
    def mean(self) -> Estimate | None:
        return self.on(None)

    def on(self, benchmark: str | None) -> Estimate | None:
        """None if there is nothing to compare."""
        chosen = {name: keys for name, keys in self.shared.items() if benchmark in (None, name)}
        if self.ours is self.theirs or self.obstacle() or not chosen:
            return None
        both = self.ours, self.theirs
        ours, theirs = ([[x.scores[name][key] for key in chosen[name]] for name in chosen] for x in both)
        a, b = by_seed(ours), by_seed(theirs)
        seeds, other_seeds = ([run.seed for run in each.readings] for each in both)
        if a[1:] and set(seeds) == set(other_seeds):
            return Estimate.over_seeds(
                *difference(a, [b[other_seeds.index(x)] for x in seeds]), "paired seeds"
            )
        if a[1:] and b[1:]:
            return Estimate.over_seeds(*unpaired_difference(a, b))
        if (count := max(len(a), len(b))) > 1 and not all(each.group.trained for each in both):
            # A model that was only evaluated is the same at every seed.
            return Estimate.over_seeds(*difference((a * count)[:count], (b * count)[:count]))
        # Rounded, so that equal gains are equal floats.
        gains = [
            [round(fmean(own) - fmean(other), 12) for own, other in zip(*pair, strict=True)]
            for pair in zip(ours, theirs, strict=True)
        ]
        low, high = map(float, np.quantile(resampled_means(gains), [0.025, 0.975]))
        varies = any(len(set(values)) > 1 for values in gains)
        return Estimate(fmean(a) - fmean(b), (low, high) if varies else None, "problems")

    def caveats(self) -> Iterator[str]:
        both = ours, theirs = self.ours.evaluation, self.theirs.evaluation
        if None not in (self.ours.cost, self.theirs.cost) and self.ours.cost != self.theirs.cost:
            yield f"step {self.ours.cost} against step {self.theirs.cost}"
        if ours.suite != theirs.suite:
            own, other = (sum(len(b.right) for b in each.benchmarks.values()) for each in both)
            common = sum(map(len, self.shared.values()))
            yield f"not the same suite: {common:,} problems in common, of {own:,} and {other:,}"
        if ours.samples != theirs.samples:
            yield f"{ours.samples} samples a problem against {theirs.samples}"
        yield from self.ours.caveats()


class Row(NamedTuple):
    standing: Standing
    from_first: Comparison
    from_best: Comparison


class Ranking(NamedTuple):
    first: Standing
    rows: list[Row]  # the best first

    @classmethod
    def of(cls, first: Standing, others: list[Comparison]) -> "Ranking":
        """By the difference from the first, which holds even where the suites only overlap."""
        ranked = sorted([Comparison(first, first), *others], key=lambda x: -x.mean.mean if x.mean else 0)
        return cls(first, [Row(x.ours, x, Comparison(x.ours, ranked[0].ours)) for x in ranked])


@dataclass(frozen=True)
class Comparisons:
    axis: str
    cost: float | None  # at which all are compared; None for each group's newest evaluations
    rankings: list[Ranking] = field(default_factory=list)
    refused: dict[SeedGroup, str] = field(default_factory=dict)  # with the reason


def compare(groups: Sequence[SeedGroup], axis: str | None = None, cost: float | None = None) -> Comparisons:
    """With the first that was evaluated. Those that cannot be are then compared with each other."""
    # A run that was evaluated only at its end can be read at no cost but its own.
    have_curves = not any(
        len(x.evaluations) == 1 and x.evaluations[0].step for g in groups for x in g.runs if x.trained
    )
    if axis and cost is None and have_curves:  # the most that all have spent
        reached = [[each.cost or 0 for each in standings(group)] for group in groups if group.trained]
        cost = min(map(max, filter(None, reached)), default=None)
    result, left = Comparisons(axis or "steps", cost), {}
    for group in groups:
        if found := standings(group, cost):
            left[group] = found
        elif any(run.evaluations for run in group.runs):
            result.refused[group] = "it has no evaluation at that cost, nor one on each side: see eval.every"
        else:
            result.refused[group] = "it has no finished evaluation"
    while left:
        firsts, made = left.pop(next(iter(left))), []
        for group, own in list(left.items()):
            pairs = [Comparison(ours, theirs) for theirs, ours in product(firsts, own)]
            pairs.sort(key=lambda each: (each.ours.cost or 0, each.theirs.cost or 0), reverse=True)
            if usable := [each for each in pairs if not each.obstacle()]:
                alike = [x for x in usable if x.ours.evaluation.suite == x.theirs.evaluation.suite]
                made += alike or usable[:1]
                del left[group]
            else:
                result.refused.setdefault(group, pairs[0].obstacle())
        for first in firsts:
            if (others := [each for each in made if each.theirs is first]) or not made:
                result.rankings.append(Ranking.of(first, others))
    return result
