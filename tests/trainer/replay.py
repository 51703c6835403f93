"""Redoes a run from its logged rollouts, with the formulas and torch's own AdamW."""

import copy
import math
import tomllib
from collections import defaultdict
from itertools import groupby

import numpy as np
import pytest
import torch
from torch.nn.utils import clip_grad_norm_, get_total_norm, parameters_to_vector
from transformers import AutoConfig, AutoModelForCausalLM

from .formulas import Formulas, all_wrong
from .runs import json_lines

# Large and distinct enough that each term and each beta moves the result, that ratios are clipped, and that
# groups are of every kind.
LOUD = (
    "--loss.betas 0.9 0.2 0.5 --loss.dpo_coef 0.7 --loss.entropy_coef 0.05 --rollout.temperature 0.8 "
    "--optim.lr 1e-2 --rollout.demo_prompts 6"
)


class Replay:
    def __init__(self, run, formula=None):
        self.run, self.recipe = run, tomllib.loads((run / "recipe.toml").read_text())
        self.method, self.loss, self.optim = self.recipe["method"], self.recipe["loss"], self.recipe["optim"]
        config = AutoConfig.from_pretrained(run / "final")
        self.model = AutoModelForCausalLM.from_pretrained(
            self.recipe["model"]["path"], config=config, attn_implementation="eager"
        ).float()
        self.start, self.reference = (copy.deepcopy(self.model).requires_grad_(False) for _ in range(2))
        if rank := self.recipe["model"].get("lora_rank"):
            from peft import LoraConfig, get_peft_model

            targets, alpha = (self.recipe["model"][key] for key in ("lora_targets", "lora_alpha"))
            torch.manual_seed(self.recipe["seed"])
            lora = LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets or "all-linear")
            self.model = get_peft_model(self.model, lora).eval()
        self.trained = {name: x for name, x in self.model.named_parameters() if x.requires_grad}
        if teacher := self.recipe["model"].get("teacher"):
            teacher = AutoModelForCausalLM.from_pretrained(teacher, attn_implementation="eager")
            teacher.float().requires_grad_(False)
        self.formulas = Formulas(self.recipe, self.model, self.reference, teacher)
        self.formula = formula or getattr(Formulas, self.method.replace("-", "_"), None)
        adam = {"betas": self.optim.get("adam_betas", (0.9, 0.999)), "eps": self.optim.get("adam_eps", 1e-8)}
        self.adamw, self.second = (
            torch.optim.AdamW(self.trained.values(), weight_decay=0.01, **adam) for _ in range(2)
        )
        self.queue, self.moved, self.before = [], defaultdict(float), copy.deepcopy(self.model)

    def step(self, step):
        """The gradient norms of its updates, under the names that metrics.jsonl gives them."""
        first, last, span = self.optim["lr"], self.optim["final_lr"], self.optim["decay_steps"]
        warmup = self.optim.get("warmup_steps", 0)
        last = first if last == "constant" else last
        rate = last + (first - last) * math.cos(math.pi / 2 * min(step - warmup - 1, span) / span) ** 2
        rate = first * step / warmup if step <= warmup else rate
        rows, norms = json_lines(self.run / f"rollouts/{step}.jsonl"), defaultdict(list)
        self.formulas.rows = rows
        with torch.no_grad():
            for row in rows:
                row["old"] = self.formulas.rollout(row)[0] if "response_ids" in row else None
        groups = [list(group) for _, group in groupby(rows, lambda row: row["group"])]
        share = self.loss.get("keep_tied", 1)
        draws = np.random.default_rng([self.recipe["seed"], 7, step]).random(len(groups))
        for group, draw in zip(groups, draws, strict=True):
            if group[0]["stream"] == "problems" and len(set(map(self.formulas.penalised, group))) == 1:
                for row in group:
                    row["weight"] = float(draw < share) / share
        for update in range(self.optim["updates_per_step"]):
            total, self.formulas.rows = 0, [row for row in rows if row["update"] == update]
            for stream, formula in (("problems", Formulas.grpo_g), ("demos", self.formula)):
                if chosen := [g for g in groups if (g[0]["stream"], g[0]["update"]) == (stream, update)]:
                    router = self.formulas.router_loss(chosen, among=self.formulas.rows)
                    total += (term := formula(self.formulas, chosen) + router)
                    if self.recipe["log"].get("term_grad_norms"):
                        norms[f"grad_norms/{stream}"].append(self._norm_of(term))
            norms["grad_norms"].append(self._apply(total, self.adamw, rate, 1.0))
        if self.method in ("relift", "relift-g", "mifo"):
            norms["extra_grad_norms"] = self._extra_updates([g for g in groups if g[0]["stream"] == "demos"])
        if (every := self.loss.get("refresh_every")) and step % every == 0:
            self.reference.load_state_dict(self.model.state_dict())
        return norms

    def _norm_of(self, term):
        gradients = torch.autograd.grad(
            term, list(self.trained.values()), retain_graph=True, materialize_grads=True
        )
        return float(get_total_norm(gradients))

    def _apply(self, loss, adamw, rate, limit, frozen=()):
        adamw.param_groups[0]["lr"] = rate
        adamw.zero_grad()
        loss.backward()
        self.formulas.scored.clear()
        for name in frozen:
            self.model.get_parameter(name).grad = None
        norm = float(clip_grad_norm_(self.model.parameters(), limit))
        if norm <= self.optim["skip_grad_norm"]:
            adamw.step()
        return norm

    def _extra_updates(self, groups):
        mifo, size, norms, frozen = self.method == "mifo", self.loss["queue_size"], [], []
        for group in groups:
            accuracy = sum(row["reward"] >= 1 for row in group) / len(group)
            self.queue += [group] * (accuracy <= 1 / 8 if mifo else all_wrong(group))
        if mifo and len(self.queue) >= size:
            for name, now in self.trained.items():
                change = float((now - self.before.get_parameter(name)).detach().norm())
                self.moved[name] = 0.5 * self.moved[name] + 0.5 * change
            frozen = sorted(self.moved, key=lambda name: -self.moved[name])[: len(self.moved) // 2]
        while len(self.queue) >= size:
            taken, self.queue = self.queue[:size], self.queue[size:]
            loss = self.formulas.mifo_extra(taken) if mifo else self.formulas.sft(taken)
            demos = [[{key: group[0][key] for key in ("prompt_ids", "demo_ids")}] for group in taken]
            loss = loss + self.formulas.router_loss(demos, among=demos)
            norms.append(self._apply(loss, self.second, self.optim["extra_lr"], 0.5, frozen))
            self.before = copy.deepcopy(self.model)
        return norms


def assert_replays(run, formula=None):
    replay = Replay(run, formula)
    metrics = json_lines(run / "metrics.jsonl")
    assert [line["step"] for line in metrics] == list(range(1, replay.recipe["steps"] + 1))
    for line in metrics:
        for name, norms in replay.step(line["step"]).items():
            assert line.get(name, []) == pytest.approx(norms, rel=2e-4, abs=1e-7), name
    trained = AutoModelForCausalLM.from_pretrained(run / "final")
    if replay.recipe["model"].get("lora_rank"):
        replay.model = replay.model.merge_and_unload()
    ours, theirs, start = (
        parameters_to_vector(model.parameters()).detach() for model in (trained, replay.model, replay.start)
    )
    # Adam magnifies rounding wherever a gradient is nearly 0, so the whole change is compared.
    assert (ours - theirs).norm() <= 1e-3 * (theirs - start).norm()
    assert (theirs - start).norm() > 0
    return metrics
