"""Estimates a run's hours by phase, from a device's peaks and assumed lengths. No GPU has checked it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from ..methods.base import Method
from ..methods.registry import find_method
from ..recipe.schema import Recipe
from .memory import Memory

# Mean response lengths as shares of the limit, each with its share of the steps: responses grow in RL.
GROWING_LENGTHS = {1000 / 8192: 3 / 12, 2500 / 8192: 5 / 12, 3500 / 8192: 4 / 12}
TIED_SHARE = 0.4  # of problem groups, whose rewards are all equal
_LOG_SPREAD, _LOOPING_SHARE = 0.55, 0.03  # lengths are log-normal, but a few responses never stop
_TO_SEE_A_LOOP = 512  # tokens

# The shares of a device's peaks that are reached, and fp32's peak beside bf16's.
_BANDWIDTH, _PRODUCTS, _DECODE_PRODUCTS, _ATTENTION, _FP32 = 0.82, 0.67, 0.57, 0.49, 0.07
_COMPILED_TRAFFIC = 0.65  # of the elementwise passes
_TOKENS_PER_ROUND = (1, 1.36, 1.52, 1.6)  # with 0 to 3 drafts, on R1's traces

# In seconds. vLLM's Python was timed on a slow core, and scaled by a guess to a server's.
_VLLM_SEQUENCE, _VLLM_ROUND, _VLLM_SEQUENCES = 18e-6, 1.2e-3, 1024
_LOGPROBS_FACTOR, _DRAFTS_FACTOR = 1.37, 1.25
_GRAPHED_LAYER, _EAGER_LAYER = 32e-6, 600e-6
_HOST_STEP, _HOST_TOKEN = 2.5, 0.2e-6

# Each key's value when it is off, and the values to try.
_LEVERS: dict[str, tuple[Any, list[Any]]] = {
    "rollout.engine": ("transformers", ["vllm"]),
    "rollout.speculation": (0, [1, 2, 3]),
    "model.dtype": ("float32", ["bfloat16"]),
    "model.compile": (False, [True]),
    "model.grad_vocab": (1.0, [0.1]),
    "loss.keep_tied": (1.0, [0.25]),
    "rollout.cut_loops": (False, [True]),
}


def response_lengths(mean: float, limit: int, cuts_loops: bool = False) -> np.ndarray:
    """Equally likely lengths, in order, with that mean before any loop is cut."""
    shares = (np.arange(200) + 0.5) / 200
    spread = np.exp([NormalDist(0, _LOG_SPREAD).inv_cdf(share) for share in shares])
    spread[shares > 1 - min(_LOOPING_SHARE, mean / limit / 4)] = np.inf
    candidates = np.minimum(np.geomspace(0.1, 10 * limit, 2000)[:, None] * spread, limit)
    lengths = candidates[np.abs(candidates.mean(1) - mean).argmin()]
    if cuts_loops:  # one is taken to begin where the mean response ends
        lengths[np.isinf(spread)] = min(mean + _TO_SEE_A_LOOP, limit)
    return np.sort(lengths)


def step_seconds(memory: Memory, mean_tokens: float) -> Counter[str]:
    """By phase. Empty for a device whose peaks are not known."""
    seconds: Any = Counter()
    if memory.device.flops:
        for (phase, _), hours in Estimate(memory, {mean_tokens: 1.0}).hours().items():
            seconds[phase] += 3600 * hours / memory.recipe.steps
    return seconds


@dataclass(frozen=True)
class Estimate:
    memory: Memory
    schedule: Mapping[float, float]  # mean response lengths, with their shares of the steps

    @property
    def recipe(self) -> Recipe:
        return self.memory.recipe

    @property
    def method(self) -> type[Method]:
        return find_method(self.recipe.method)

    @property
    def prompt_tokens(self) -> int:
        return max(self.recipe.data.max_prompt_tokens // 8, 1)

    @property
    def demo_tokens(self) -> int:
        return max(self.recipe.rollout.max_tokens // 2, 1)

    def responses(self) -> tuple[int, int]:
        """To a step's problems, and to its demo prompts."""
        method, rollout = self.method, self.recipe.rollout
        samples_demos = method.uses_demos and method.demo_rollouts != "none"
        return (
            rollout.group_size * rollout.prompts * method.uses_problems,
            rollout.group_size * rollout.demo_prompts * samples_demos,
        )

    def hours(self) -> Counter[tuple[str, str]]:
        """By phase and part."""
        recipe, (problems, demos) = self.recipe, self.responses()
        resampled = [problems * TIED_SHARE ** (n + 1) for n in range(recipe.rollout.resample)]
        calls = [problems + demos, *resampled]
        hours: Any = Counter()
        for mean, share in self.schedule.items():
            lengths = response_lengths(mean, recipe.rollout.max_tokens, recipe.rollout.cut_loops)
            phases = [("sampling", self._sampling(lengths, count)) for count in calls if count]
            phases.append(("update", self._update(lengths)))
            phases.append(("host", {"between phases": _HOST_STEP + _HOST_TOKEN * sum(calls) * mean}))
            for phase, parts in phases:
                hours.update({(phase, part): x * share * recipe.steps / 3600 for part, x in parts.items()})
        return hours

    def savings(self) -> Counter[tuple[str, Any]]:
        """The hours that each lever which is off would save by itself, by its key and value."""
        recipe, total = self.recipe, self.hours().total()
        saved: Any = Counter()
        for key, (off, values) in _LEVERS.items():
            for value in values * (recipe.values()[key] == off):
                memory = replace(self.memory, recipe=recipe.changed({key: value}))
                saved[key, value] = total - replace(self, memory=memory).hours().total()
        return saved

    def _peaks(self) -> tuple[float, float]:
        device = self.memory.device
        assert device.flops and device.bandwidth
        return device.flops * (_FP32 if self.memory.value_size == 4 else 1), device.bandwidth * _BANDWIDTH

    def _sampling(self, lengths: np.ndarray, responses: float) -> dict[str, float]:
        """One rank's seconds, summed over positions. The host works beside the GPU, so the slower counts."""
        memory, shape, recipe = self.memory, self.memory.shape, self.recipe
        (flops, bandwidth), vllm = self._peaks(), recipe.rollout.engine == "vllm"
        stretches = np.diff(lengths, prepend=0)  # of positions, in each of which no response ends
        alive = responses / memory.device.gpus * np.linspace(1, 0, len(lengths), endpoint=False)
        context, cache = self.prompt_tokens + lengths - stretches / 2, shape.cache_bytes(memory.value_size)
        if vllm:
            room = max(memory.sampling()["key-value cache"], memory.sequence_cache())
            batch = np.minimum(np.clip(alive, 1, _VLLM_SEQUENCES), room / (cache * context))
            each = _VLLM_SEQUENCE * (_LOGPROBS_FACTOR if recipe.loss.importance_cap else 1)
            per_round, latency = _VLLM_ROUND, _GRAPHED_LAYER * shape.layers
        else:
            batch = np.clip(alive, 1, recipe.rollout.batch_size)
            context = np.where(alive > batch, context[-1], context)  # a row that joins is padded
            each, per_round, latency = 0.0, _EAGER_LAYER * shape.layers, 0.0
        head = shape.vocab * shape.width
        drafts = min(recipe.rollout.speculation, len(_TOKENS_PER_ROUND) - 1) * vllm
        # A round, in which drafts share one read of the cache and the weights.
        tokens = batch * (1 + drafts)
        attention = tokens * context * 4 * shape.attention_layers * shape.query_width / (flops * _ATTENTION)
        reads = np.maximum(batch * context * cache / bandwidth, attention)
        products = np.maximum(  # a batch reads every expert, and each token goes through a few
            2 * tokens * (shape.active_parameters + head) / (flops * _DECODE_PRODUCTS),
            memory.value_size * (shape.layer_parameters + head) / bandwidth,
        )
        products += latency + tokens * 12 * shape.vocab / bandwidth  # the sampler's passes over the logits
        python = per_round + batch * each * (_DRAFTS_FACTOR if drafts else 1)
        rounds = stretches * alive / batch / _TOKENS_PER_ROUND[drafts]
        return {
            "reading the key-value cache": rounds @ reads,
            "products, weights, sampler": rounds @ products,
            "waiting for the engine's Python": rounds @ np.maximum(python - reads - products, 0),
        }

    def _update(self, lengths: np.ndarray) -> dict[str, float]:
        """One rank's seconds."""
        shape, recipe, (flops, bandwidth) = self.memory.shape, self.recipe, self._peaks()
        optim, size, gpus = recipe.optim, self.memory.value_size, self.memory.device.gpus
        recomputed = max(1 - optim.recompute_above / optim.micro_batch_tokens, 0)
        # Values read and written for a token in a layer, outside its products.
        traffic = np.array([3 * shape.mlp_width + 12 * shape.width, 5 * shape.mlp_width + 22 * shape.width])
        traffic = traffic * size * shape.layers * (_COMPILED_TRAFFIC if recipe.model.compile else 1)
        layers = head = elementwise = 0.0
        products = 1 if recipe.model.lora_rank else 2  # of a backward pass: a frozen weight needs no gradient
        for responses, sharing, forward, backward in self._passes(lengths):
            tokens = responses.mean() + self.prompt_tokens / sharing
            squares = ((responses + self.prompt_tokens) ** 2).mean()
            again = forward + recomputed * backward
            layers += 2 * shape.active_parameters * tokens * (again + products * backward) / _PRODUCTS
            scores = 2 * shape.attention_layers * shape.query_width * squares
            layers += scores * (again + 2.5 * backward) / _ATTENTION
            of_the_head = forward + products * backward * recipe.model.grad_vocab
            head += 2 * shape.vocab * shape.width * responses.mean() * of_the_head / _PRODUCTS
            adding = 10 * self.memory.trained / optim.micro_batch_tokens + 2 * size * shape.vocab
            elementwise += tokens * (traffic @ (again, backward) + backward * adding)
        parts = {
            "layers and attention": layers / flops / gpus,
            "elementwise, adding gradients": elementwise / bandwidth / gpus,
            "head": head / flops / gpus,
        }
        if shape.teacher:
            flop = np.mean([shape.teacher.forward_flop(self.prompt_tokens, each) for each in lengths])
            parts["the teacher's pass"] = self.responses()[0] * flop / _PRODUCTS / flops / gpus
        return parts

    def _passes(self, lengths: np.ndarray) -> list[tuple[np.ndarray, int, float, float]]:
        """For rollouts and demos: lengths, how many share a prompt, and passes forward and backward."""
        recipe, method = self.recipe, self.method
        (problems, rollouts), loss, group = self.responses(), recipe.loss, recipe.rollout.group_size
        later = 1 - 1 / recipe.optim.updates_per_step  # these updates need old log-probs
        tied = TIED_SHARE ** (1 + recipe.rollout.resample)
        all_in_ratio = loss.kl_coef or method.uses_teacher
        trained = problems * (1 - tied + tied * loss.keep_tied * bool(loss.entropy_coef or all_in_ratio))
        scored = trained * (bool(loss.kl_coef) + later) if all_in_ratio else problems * (1 - tied) * later
        pushed = rollouts * (method.demo_rollouts in ("trained", "reinforced"))
        scored += rollouts * (later * (method.demo_rollouts == "reinforced") + method.uses_reference)
        scored += (rollouts - pushed) * method.uses_reference
        demos = recipe.rollout.demo_prompts * method.uses_demos  # as if every one were trained on
        return [
            (lengths, group, trained + pushed + scored, trained + pushed),
            (np.array([self.demo_tokens]), 1, demos * (1 + method.uses_reference), demos),
        ]
