"""A user's methods, which use only what the last release's manual shows."""

from typing import ClassVar

import torch

from fest_fast.methods import Method

weights_by_update = []


def by_place(group):
    """Not zero where the rewards are equal."""
    return [place - 0.7 for place in range(len(group))]


class OwnAdvantages(Method):
    def on_problems(self, part, tally):
        weights_by_update.append({name: x.cpu().clone() for name, x in self.policy.weights.items()})
        self.reinforce(part, tally, advantages=lambda group: by_place(group.rollouts))


class EachAttribute(Method):
    uses_demos, demo_rollouts = True, "graded"

    def while_grading(self, demos):
        self.graded_beside = demos

    def needs_old_logprobs(self, part):
        return [rollout for group in part.groups for rollout in group.rollouts]

    def on_demos(self, part, tally):
        assert self.graded_beside
        rollouts = [rollout for group in part.groups for rollout in group.rollouts]
        assert (part.group_count, part.rollout_count) == (len(part.groups), len(rollouts))
        assert part.token_count == sum(len(rollout.response) for rollout in rollouts)
        demos = [group.prompt.demo for group in part.groups]
        assert part.demo_token_count == sum(map(len, self.policy.logprobs(demos)))
        assert part.where(lambda group: group.all_wrong).group_count == part.group_count
        for rollout in rollouts:
            assert isinstance(rollout.text, str) and rollout.right == (rollout.reward >= 1)
            assert not rollout.cut_off or len(rollout.response) == self.recipe.rollout.max_tokens
        scale = 4 / (part.rollout_count * self.recipe.rollout.max_tokens)
        tally.add_values("policy_scale", [self.policy_scale(part) / scale])
        tally.add_values("trace_scale", [self.policy_scale(part, rollouts[0]) / scale])
        tally.add_values("entropy_scale", [self.entropy_scale(part) * part.token_count / 1e-4])

    def after_step(self, step, tally):
        tally.add_values("groups", [len(step.problems) + len(step.demos)])


class EachCall(Method):
    """A step for each. The weights have moved by the time that R is needed."""

    uses_problems, uses_demos, uses_reference, uses_extra_updates = False, True, True, True
    defaults: ClassVar = {"loss.demo_coef": 0.3, "optim.extra_lr": 1e-3}

    def on_demos(self, part, tally):
        policy = self.policy
        by_demo = part.demos(lambda group: len(policy.logprobs([group.prompt.demo])[0]) / 4)
        demos, weights = list(by_demo), torch.tensor(list(by_demo.values()), device=policy.device)

        def focal(demo, logprobs, entropy):
            return -by_demo[demo] * ((1 - logprobs.exp()) ** 2 * logprobs).mean() + 0.2 * entropy.sum()

        [
            lambda: self.imitate(part.demos(self.recipe.loss.demo_coef)),
            lambda: policy.likelihood_gradient(demos, weights),
            lambda: policy.token_gradient(demos, focal, entropy_scale=0.1),
            lambda: policy.policy_gradient(demos, weights - 0.6, 0.5, 0.1),
            lambda: policy.ratio_gradient(demos, lambda r, which: (weights[which] * r**2).sum(), 0.1),
        ][self.state.get("done", 0)]()
        tally.add_values("ratio", policy.logratios(demos).tolist())
        tally.add_values("logprob", torch.cat(policy.logprobs(demos)).tolist())

    def after_step(self, step, tally):
        self.state["done"] = step.number
        frozen = [name for name in self.policy.weights if "mlp" in name]
        step.extra_update(self.demos[:2], lambda part, _: self.imitate(part.demos(1.0)), frozen=frozen)
