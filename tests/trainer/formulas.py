"""Every method's loss, written straight from its formula with the paper's constants.

It shares no code with the trainer: plain transformers, full logits, a row for each sequence, each demo once
for each time that the formula names it, and old log-probs for everything.
"""

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

_SCORED = ("response_ids", "demo_ids")
_SHORT = 64  # tokens


def rows_of(groups):
    return [row for group in groups for row in group]


def all_wrong(group):
    return all(row["reward"] < 1 for row in group)


def own_places(row, name):
    """Those of a "response" or a "demo" that are trained on."""
    return [n for n in range(len(row[f"{name}_ids"])) if f"{name}_mask" not in row or row[f"{name}_mask"][n]]


def mean(values):
    return torch.stack(list(values)).mean()


class Formulas:
    """A group is a list of the rows of rollouts/STEP.jsonl. Each method's term has the method's name."""

    def __init__(self, recipe, model, reference, teacher=None):
        self.recipe, self.loss, self.model, self.reference = recipe, recipe["loss"], model, reference
        self.stop_ids = torch.tensor(model.config.eos_token_id).flatten().tolist()
        self.rows = []  # those that are about to be scored
        self.last_w, self.teacher = 0.5, teacher
        self.scored = {}  # whoever moves a weight clears it

    def score(self, model, prompt, response):
        """With all of `rows` that are not scored yet, since short ones cost the same together as alone."""
        scored, asked = self.scored.setdefault((model, torch.is_grad_enabled()), {}), (prompt, response)
        if repr(asked) not in scored:
            pairs = [(row["prompt_ids"], row[key]) for row in self.rows for key in _SCORED if key in row]
            pairs = [pair for pair in [asked, *pairs] if repr(pair) not in scored]
            if any(len(before + own) > _SHORT for before, own in pairs):
                pairs = [asked]
            # Padding at the end changes nothing before it.
            ids = pad_sequence([torch.tensor(prompt + response) for prompt, response in pairs], True)
            every = (model(ids, use_cache=False).logits / self.recipe["rollout"]["temperature"]).log_softmax(
                -1
            )
            logprobs, entropy = every[:, :-1].gather(-1, ids[:, 1:, None]), -(every.exp() * every).sum(-1)
            for (before, own), *values in zip(pairs, logprobs[..., 0], entropy, strict=True):
                scored[repr((before, own))] = [x[len(before) - 1 :][: len(own)] for x in values]
        return scored[repr(asked)]

    def own(self, model, row, name):
        """Log-probs and entropies, of the policy's own tokens."""
        return [x[own_places(row, name)] for x in self.score(model, row["prompt_ids"], row[f"{name}_ids"])]

    def rollout(self, row):
        return self.own(self.model, row, "response")

    def demo(self, group):
        return self.own(self.model, group[0], "demo")

    def router_loss(self, groups, among):
        """What the model's own forward pass adds to its loss, on each sequence alone."""
        total = torch.zeros(())
        for row in rows_of(groups) if getattr(self.model.config, "output_router_logits", False) else ():
            ids = torch.tensor([row["prompt_ids"] + row.get("response_ids", row.get("demo_ids"))[:-1]])
            auxiliary = self.model(ids, use_cache=False).aux_loss
            total = total + self.model.config.router_aux_loss_coef * auxiliary * row.get("weight", 1)
        return total / len(among)

    def nll(self, group):
        return -self.demo(group)[0].mean()

    def scale(self, groups, response, is_pg=True):
        """s / D."""
        rows, average = rows_of(groups), self.loss.get("average", "limit")
        lengths = {"limit": self.recipe["rollout"]["max_tokens"], "sequences": len(response)}
        divisor = self.tokens(groups, is_pg) if average == "tokens" else len(rows) * lengths[average]
        return self.loss["policy_scale"] / divisor

    def unmasked(self, row):
        """A conversation may also be cut off between two turns, which its ids do not show."""
        is_whole = row["response_ids"][-1] in self.stop_ids and not ("messages" in row and row["cut_off"])
        return not self.loss.get("mask_cut_off") or is_whole

    def tokens(self, groups, is_pg):
        return max(
            sum(
                len(own_places(row, "response")) for row in rows_of(groups) if self.unmasked(row) or not is_pg
            ),
            1,
        )

    def pg(self, groups, advantages):
        low, high = 1 - self.loss["clip_low"], 1 + self.loss["clip_high"]
        objective, total = self.loss.get("objective"), 0
        for row, advantage in zip(rows_of(groups), advantages, strict=True):
            logprobs = self.rollout(row)[0]
            rho = own_rho = (logprobs - row["old"]).exp()
            if objective == "gspo":
                rho = (logprobs - row["old"]).mean().exp().expand_as(logprobs)
            if self.teacher:
                last = self.teacher.config.vocab_size - 1
                read = row | {"response_ids": [min(x, last) for x in row["response_ids"]]}
                rows, self.rows = self.rows, []
                theirs, self.rows = self.own(self.teacher, read, "response")[0], rows
                advantage = advantage + self.loss["demo_coef"] * (theirs - row["old"])
            if cap := self.loss.get("importance_cap"):
                ratio = (row["old"] - torch.tensor(row["engine_logprobs"])).exp()
                advantage = advantage * ratio.clamp(max=cap)
            if objective == "cispo":
                term = rho.clamp(max=high).detach() * advantage * logprobs
            else:
                term = torch.minimum(rho * advantage, rho.clamp(low, high) * advantage)
            if (k := self.loss.get("kl_coef")) and row["stream"] == "problems":
                d = self.own(self.reference, row, "response")[0] - logprobs
                term = term - k * own_rho * (d.exp() - d - 1)
            weight = self.unmasked(row) * row.get("weight", 1)
            total += -self.scale(groups, logprobs) * weight * term.sum()
        return total

    def bonus(self, groups, among=None, is_pg=True):
        """-e * Ent, from the rollouts of `groups`, as a share of those `among`."""
        weights = [(self.unmasked(row) or not is_pg) * row.get("weight", 1) for row in rows_of(groups)]
        total = sum(w * self.rollout(row)[1].sum() for w, row in zip(weights, rows_of(groups), strict=True))
        return -self.loss["entropy_coef"] * total / self.tokens(among or groups, is_pg)

    def advantages(self, rewards):
        rewards = torch.tensor(rewards, dtype=torch.float64)
        spread = rewards.std() + 1e-4 if self.loss.get("advantage") == "standardised" else 1
        return ((rewards - rewards.mean()) / spread).tolist()

    def penalised(self, row):
        last, limit = self.loss.get("overlong_tokens"), self.recipe["rollout"]["max_tokens"]
        n = limit if row.get("cut_off") else len(own_places(row, "response"))
        return row["reward"] - (n - (limit - last)) / last if last and n > limit - last else row["reward"]

    def centred(self, groups):
        return [a for group in groups for a in self.advantages(list(map(self.penalised, group)))]

    def z(self, groups):
        def ratio(row, name):
            return (self.own(self.model, row, name)[0] - self.own(self.reference, row, name)[0]).sum()

        return torch.stack(
            [
                self.loss["betas"][2 if row["reward"] >= 1 else 0 if all_wrong(group) else 1]
                * (ratio(group[0], "demo") - ratio(row, "response"))
                for group in groups
                for row in group
            ]
        )

    def grpo_g(self, groups):
        """L_I, when the groups are the problems'."""
        return self.pg(groups, self.centred(groups)) + self.bonus(groups)

    def fest_dpo(self, groups):
        return -self.loss["dpo_coef"] * F.logsigmoid(self.z(groups)).mean() + self.bonus(groups, is_pg=False)

    def fest_grpo(self, groups):
        return self.fest_grpo_nll(groups) + self.fest_grpo_pg(groups)

    def fest_grpo_nll(self, groups):
        w = torch.sigmoid(-self.z(groups)).detach()
        return (w * torch.stack([self.nll(group) for group in groups for _ in group])).mean()

    def fest_grpo_pg(self, groups):
        w = torch.sigmoid(-self.z(groups)).detach()
        b, self.last_w = self.last_w if self.loss.get("w_baseline") else 0, w.mean()
        return self.pg(groups, b - w) + self.bonus(groups)

    def fest_grpo_fixed(self, groups):
        return 0.1 * self.sft(groups) + self.grpo_g(groups)

    def sft(self, groups):
        return mean(map(self.nll, groups))

    def luffy(self, groups):
        n = len(groups[0])
        advantages = [a for group in groups for a in self._joint(group)[:-1]]
        return n / (n + 1) * self.pg(groups, advantages) + self._shaped_demos(groups) + self.bonus(groups)

    def hpt(self, groups):
        return mean(0.3 * self.nll(group) * all_wrong(group) for group in groups)

    def hpt_g(self, groups):
        others = [group for group in groups if not all_wrong(group)]
        return self.hpt(groups) + self.pg(groups, self.centred(groups)) + self.bonus(others, among=groups)

    def chord_phi(self, groups):
        logprobs = torch.cat([self.demo(group)[0] for group in groups])
        p = logprobs.exp().detach()
        return 0.1 * (-p * (1 - p) * logprobs).mean()

    def srft(self, groups):
        supervised = mean(0.5 * (-self.demo(g)[1].mean().detach()).exp() * self.nll(g) for g in groups)
        own = 0
        for row in rows_of(groups):
            logprobs, entropy = self.rollout(row)
            a = 0.1 * entropy.mean().detach().exp() if row["reward"] >= 1 else -1
            own += -self.scale(groups, logprobs, is_pg=False) * a * logprobs.sum()
        return supervised + self._shaped_demos(groups, is_pg=False) + own + self.bonus(groups, is_pg=False)

    def relift(self, groups):
        return torch.zeros((), requires_grad=True)

    def mifo_extra(self, groups):
        losses = []
        for logprobs, entropy in map(self.demo, groups):
            losses.append(-logprobs[entropy.argsort(descending=True)[: -(-len(entropy) // 5)]].mean())
        return mean(losses)

    spin, relift_g, mifo = fest_dpo, grpo_g, relift

    def _joint(self, group):
        """A of each rollout, and last of the demo."""
        rewards = list(map(self.penalised, group))
        return self.advantages([*rewards, max(1, self.recipe["reward"].get("right_at", 1), *rewards)])

    def _shaped_demos(self, groups, is_pg=True):
        n, total = len(groups[0]), 0
        for group in groups:
            p = self.demo(group)[0].exp()
            scale = self.scale(groups, p, is_pg)
            total += n * scale * (-self._joint(group)[-1] * p / (p + 0.1)).sum()
        return 1 / (n + 1) * total
