"""Redoes a run from its logged rollouts, straight from the formulas.

It shares no code with the trainer: plain transformers, full logits, one sequence at a time, each demo once
for each rollout, and old log-probs for everything.
"""

import copy
import math
import tomllib
from itertools import groupby

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoConfig, AutoModelForCausalLM

from .runs import json_lines


class Replay:
    def __init__(self, run):
        self.run, self.recipe = run, tomllib.loads((run / "recipe.toml").read_text())
        self.loss, self.optim = self.recipe["loss"], self.recipe["optim"]
        config = AutoConfig.from_pretrained(run / "final")
        self.model = AutoModelForCausalLM.from_pretrained(self.recipe["model"]["path"], config=config).float()
        self.reference = copy.deepcopy(self.model).requires_grad_(False)
        self.adamw = torch.optim.AdamW(self.model.parameters(), weight_decay=0.01)

    def step(self, step):
        """The gradient norm of each update."""
        first, last, span = self.optim["lr"], self.optim["final_lr"], self.optim["decay_steps"]
        last = first if last == "constant" else last
        self.adamw.param_groups[0]["lr"] = (
            last + (first - last) * math.cos(math.pi / 2 * min(step - 1, span) / span) ** 2
        )
        rows, norms = json_lines(self.run / f"rollouts/{step}.jsonl"), []
        with torch.no_grad():
            for row in rows:
                row["old"] = self.score(self.model, row["prompt_ids"], row["response_ids"])[0]
        for update in range(self.optim["updates_per_step"]):
            problems, demos = (
                [list(group) for _, group in groupby(chosen, lambda row: row["group"])]
                for stream in ("problems", "demos")
                for chosen in [[row for row in rows if (row["stream"], row["update"]) == (stream, update)]]
            )
            self.adamw.zero_grad()
            (self.on_problems(problems) + (self.on_demos(demos) if demos else 0)).backward()
            norms.append(float(torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)))
            if norms[-1] <= self.optim["skip_grad_norm"]:
                self.adamw.step()
        return norms

    def score(self, model, prompt, response):
        logits = model(torch.tensor([prompt + response])).logits[0, len(prompt) - 1 : -1]
        every = (logits / self.recipe["rollout"]["temperature"]).log_softmax(-1)
        return every[range(len(response)), response], -(every.exp() * every).sum(-1)

    def ratio(self, prompt, response):
        return (
            self.score(self.model, prompt, response)[0] - self.score(self.reference, prompt, response)[0]
        ).sum()

    def pg_and_entropy(self, rows, advantages):
        surrogate, entropies = 0, []
        for row, advantage in zip(rows, advantages, strict=True):
            logprobs, entropy = self.score(self.model, row["prompt_ids"], row["response_ids"])
            rho = (logprobs - row["old"]).exp()
            if cap := self.loss["importance_cap"]:
                advantage = advantage * (row["old"] - torch.tensor(row["engine_logprobs"])).exp().clamp(
                    max=cap
                )
            surrogate += torch.minimum(rho * advantage, rho.clamp(0.8, 1.3) * advantage).sum()
            entropies.append(entropy)
        scale = self.loss["policy_scale"] / (len(rows) * self.recipe["rollout"]["max_tokens"])
        return -scale * surrogate - self.loss["entropy_coef"] * torch.cat(entropies).mean()

    def on_problems(self, groups):
        advantages = [
            row["reward"] - sum(r["reward"] for r in group) / len(group) for group in groups for row in group
        ]
        return self.pg_and_entropy([row for group in groups for row in group], advantages)

    def on_demos(self, groups):
        rows, z, nll = [row for group in groups for row in group], [], []
        for group in groups:
            prompt, demo = group[0]["prompt_ids"], group[0]["demo_ids"]
            for row in group:
                case = 2 if row["reward"] >= 1 else 1 if any(r["reward"] >= 1 for r in group) else 0
                z.append(
                    self.loss["betas"][case]
                    * (self.ratio(prompt, demo) - self.ratio(prompt, row["response_ids"]))
                )
                nll.append(-self.score(self.model, prompt, demo)[0].mean())
        z, nll = torch.stack(z), torch.stack(nll)
        if self.recipe["method"] == "fest-dpo":
            return -self.loss["dpo_coef"] * F.logsigmoid(z).mean() + self.pg_and_entropy(
                rows, [0] * len(rows)
            )
        w = torch.sigmoid(-z).detach()
        return (w * nll).mean() + self.pg_and_entropy(rows, -w)


def assert_replays(run):
    replay = Replay(run)
    metrics = json_lines(run / "metrics.jsonl")
    assert [line["step"] for line in metrics] == list(range(1, replay.recipe["steps"] + 1))
    for line in metrics:
        assert line["grad_norms"] == pytest.approx(replay.step(line["step"]), rel=2e-4, abs=1e-7)
    trained = AutoModelForCausalLM.from_pretrained(run / "final")
    ours, theirs, start = (
        torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        for model in (trained, replay.model, replay.reference)
    )
    # Adam magnifies rounding wherever a gradient is nearly 0, so the whole change is compared.
    assert (ours - theirs).norm() <= 1e-3 * (theirs - start).norm()
    assert (theirs - start).norm() > 0
    return metrics
