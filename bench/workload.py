"""A step's rollouts at the paper's shape, or at a fraction of it, made up so that nothing is downloaded."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from fest_fast.model.loading import paper_config, random_model
from fest_fast.records import Group, Prompt, Rollout, Sampled, Trace
from fest_fast.training.learner import Learner
from fest_fast.verifier import Verdict

UPDATES, GROUP_SIZE, LIMIT = 2, 8, 8192
_MEAN_RESPONSE, _PROMPT = 2500, 128
# The middles of the eighths of 100 OpenR1 traces' lengths, in SmolLM2's tokens, among those within the limit.
_DEMO_LENGTHS = (1780, 2460, 2993, 3634, 4044, 4940, 5678, 7031)


@dataclass(frozen=True)
class Workload:
    shrink: int  # widths, the vocabulary and lengths are all divided by this
    groups: int = 4  # of each stream, in each update

    @property
    def limit(self) -> int:
        return LIMIT // self.shrink

    def config(self) -> Any:
        paper = paper_config()
        sizes = {
            name: getattr(paper, name) // self.shrink
            for name in ("hidden_size", "intermediate_size", "vocab_size")
        }
        # Fewer heads, and not thinner ones, which no attention kernel is made for.
        heads = {"num_attention_heads": max(sizes["hidden_size"] // 32, 1), "num_key_value_heads": 1}
        return paper_config(**sizes, **(heads if self.shrink > 1 else {}))

    def model(self, device: torch.device) -> Any:
        return self.model_of(self.config(), device)

    @staticmethod
    def model_of(config: Any, device: torch.device) -> Any:
        torch.manual_seed(0)
        return random_model(config, device)

    def sampled(self, with_demos: bool) -> dict[str, list[Group]]:
        return {"problems": self._stream(0), "demos": self._stream(1) if with_demos else []}

    @property
    def scale(self) -> str:
        if self.shrink == 1:
            return "The paper's shape"
        return f"1/{self.shrink} of the paper's widths, vocabulary and lengths"

    def describe(self) -> str:
        lengths = [r.token_count for group in self._stream(0) for r in group.rollouts]
        return (
            f"{self.scale}: {UPDATES} updates, each of {self.groups} groups of {GROUP_SIZE} a stream; "
            f"responses of {np.mean(lengths):,.0f} tokens on average and {max(lengths):,} at most."
        )

    def _stream(self, index: int) -> list[Group]:
        random, vocab = np.random.default_rng(index), self.config().vocab_size

        def ids(paper_length: float) -> list[int]:
            return random.integers(2, vocab, max(round(paper_length / self.shrink), 1)).tolist()

        groups: list[Group] = []
        for _ in range(UPDATES):
            count = self.groups * GROUP_SIZE
            # One in 16 reaches the limit; the others are spread as a log-normal, to make up the mean.
            capped = max(count // 16, 1)
            others = random.lognormal(0, 0.5, count - capped)
            others = np.minimum(others * (_MEAN_RESPONSE * count - LIMIT * capped) / others.sum(), LIMIT)
            for lengths in random.permutation([*others, *[LIMIT] * capped]).reshape(-1, GROUP_SIZE):
                prompt, right = (
                    ids(_PROMPT),
                    random.integers(1, GROUP_SIZE),
                )  # mixed, so no group can be skipped
                demo = Trace(prompt, ids(_DEMO_LENGTHS[3 * len(groups) % 8])) if index else None
                rollouts = [
                    _rollout(prompt, ids(length), bool(n < right)) for n, length in enumerate(lengths)
                ]
                groups.append(Group(Prompt(prompt, "", demo), rollouts, is_probe=not (groups or index)))
        return groups


def update_phase(learner: Learner, groups: Sampled) -> None:
    """`Trainer.step`, on groups that are already sampled and graded."""
    learner.score_while_grading(groups)
    learner.score_old(updates := learner.split(1, groups))
    for update in updates:
        learner.update(1, update)
    learner.after_step(1, groups)


def _rollout(prompt: list[int], response: list[int], right: bool) -> Rollout:
    verdict, unknown = Verdict(right, "function", float(right)), torch.zeros(len(response))
    return Rollout(prompt, response, engine_logprobs=unknown, text="", cut_off=False, verdict=verdict)
