"""ReLIFT: L_I, and an extra update on the mean NLL of 512 demos whenever that many have queued.

A demo joins the queue each time that its prompt's group is all wrong. The extra update follows the step, with
a second AdamW (1e-6, norm clipped to 0.5). ReLIFT-G adds PG(A) - e * Ent on the demo prompts.
Source: the ReLIFT baseline of FEST (arXiv 2605.15012).
Our choice: an update takes the oldest 512, and the rest wait for the next.
"""

from typing import Any

from ..metrics import Tally
from ..records import Group, Prompt, Step
from .base import BASELINE, Method
from .grpo import GRPOG


class ReLIFT(Method):
    defaults = BASELINE
    uses_demos, demo_rollouts, uses_extra_updates = True, "graded", True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._places = {prompt.demo: place for place, prompt in enumerate(self.demos)}
        self.state["queue"] = []  # places among the shots

    def after_step(self, step: Step, tally: Tally) -> None:
        queue, size = self.state["queue"], self.recipe.loss.queue_size
        queue += [self._places[group.prompt.demo] for group in step.demos if self.is_hard(group)]
        batches = []
        while len(queue) >= size:
            batches.append([self.demos[place] for place in queue[:size]])
            del queue[:size]
        if batches:
            self.fine_tune(step, batches)
        tally.add_share("queue", len(queue), 1)

    def is_hard(self, group: Group) -> bool:
        return group.all_wrong

    def fine_tune(self, step: Step, batches: list[list[Prompt]]) -> None:
        for batch in batches:
            step.extra_update(batch, lambda part, _: self.imitate(part.demos(1 / part.group_count)))


class ReLIFTG(GRPOG, ReLIFT):
    pass
