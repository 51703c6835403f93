"""Estimates a rank's memory by part, and picks the memory settings that were left to "auto"."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from ..methods.registry import find_method
from ..recipe.schema import Recipe
from .devices import GIB, Device
from .shape import Shape

_USABLE = 0.88  # the rest is for CUDA's context, NCCL, a sleeping engine and fragmentation
_GPU_MICRO_BATCH, _CPU_MICRO_BATCH = 12_288, 2048  # larger ones are no faster
_SMALLEST_GOOD_MICRO_BATCH = 4096
_SMALLEST_GOOD_CACHE = 0.2  # of a GPU
_LOGGED_TOKEN, _COMPRESSED_TOKEN = 10, 3  # bytes: its id and its text
# The ways to make room, the most costly first.
PLACEMENT_KEYS = (
    "optim.offload_optimizer", "optim.offload_reference", "rollout.tensor_parallel", "optim.shard",
    "optim.offload_frozen",
)  # fmt: skip


@dataclass(frozen=True)
class Memory:
    """All in bytes, for a recipe whose dtype and layers are chosen."""

    shape: Shape
    recipe: Recipe
    device: Device

    @property
    def usable(self) -> int:
        return int(_USABLE * self.device.memory)

    @property
    def value_size(self) -> int:
        return 4 if self.recipe.model.dtype == "float32" else 2

    @property
    def trained(self) -> int:
        """How many parameters have a gradient."""
        model = self.recipe.model
        return self.shape.adapter_parameters(model.lora_rank, model.lora_targets) or self.shape.parameters

    def resident(self) -> dict[str, int]:
        """On the device for the whole run."""
        frozen = self._weights * bool(self.recipe.model.lora_rank)
        # FSDP2's slices are the masters, and it makes the weights from them for each pass.
        weights = frozen + self.trained * (4 if self._ways > 1 else self.value_size)
        masters = 4 * self.trained * (self._ways == 1 and self.value_size != 4)
        parts = {"weights": weights, "optimiser": masters + 8 * self.trained, **self._scorers}
        return {name: size // self._ways for name, size in parts.items() if name not in self.on_host()}

    def on_host(self) -> dict[str, int]:
        optim, parts = self.recipe.optim, {}
        if optim.offload_optimizer:
            parts["optimiser"] = (12 if self._ways == 1 else 8) * self.trained
        if optim.offload_reference:
            parts |= self._scorers
        if optim.offload_frozen:
            parts["frozen weights"] = self._weights
        if find_method(self.recipe.method).uses_extra_updates:
            parts["second optimiser"] = 8 * self.trained
        return {name: size // self._ways for name, size in parts.items()}

    def host_peak(self) -> int:
        """Of one rank, with what it loads. LoRA and sharding map the files, and copy only experts."""
        shape = self.shape
        maps = self._ways > 1 or self.recipe.model.lora_rank
        experts = shape.layer_parameters * (shape.active_parameters < shape.layer_parameters)
        loads = 2 * experts if maps else 4 * shape.parameters
        return sum(self.on_host().values()) + loads

    def updating(self) -> dict[str, int]:
        """On top of the resident parts, in an update's worst micro-batch."""
        tokens = max(self.recipe.optim.micro_batch_tokens, self._longest)
        kept = self.recipe.optim.recompute_above
        activations = min(tokens, kept) * self._per_token + self._transient(tokens, recomputes=kept < tokens)
        # An offloaded reference or teacher visits between micro-batches, when no activations are held.
        visiting = max(self.on_host().get(name, 0) for name in self._scorers) * (self._ways == 1)
        if teacher := self.shape.teacher:  # it runs one layer at a time, and if sharded gathers two
            visiting += replace(self, shape=teacher)._transient(tokens, recomputes=False) // 2
            gathered = teacher.parameters - teacher.layer_parameters * (teacher.layers - 2) // teacher.layers
            visiting += gathered * self.value_size * (self._ways > 1)
        return {**self._fixed_in_update(), "activations": max(activations, visiting)}

    def sampling(self) -> dict[str, int]:
        """On top of the resident parts. The cache takes what is left."""
        has_copy = self.recipe.rollout.engine == "vllm" or self._ways > 1
        engine = has_copy * self._weights // self.recipe.rollout.tensor_parallel
        engine -= self.on_host().get("frozen weights", 0)
        return {
            "engine's weights": engine,
            "key-value cache": self.usable - sum(self.resident().values()) - engine,
        }

    def shortfall(self) -> int:
        """By how much the tighter phase misses; 0 or less if both fit."""
        updating = sum(self.resident().values()) + sum(self.updating().values()) - self.usable
        return max(
            updating,
            self.sequence_cache() // self.recipe.rollout.tensor_parallel - self.sampling()["key-value cache"],
        )

    def sequence_cache(self) -> int:
        return self._longest * self.shape.cache_bytes(self.value_size)

    def cached_tokens(self) -> int:
        return (
            self.sampling()["key-value cache"]
            * self.recipe.rollout.tensor_parallel
            // self.shape.cache_bytes(self.value_size)
        )

    def checkpoint(self) -> int:
        return (12 + 8 * find_method(self.recipe.method).uses_extra_updates) * self.trained

    def has_room_to_copy_a_checkpoint(self) -> bool:
        """If a rank's share takes at most half of the host's memory that the run leaves."""
        taken = self.on_host() | ({} if self.device.arch else self.resident())
        return 2 * self.checkpoint() // self.device.gpus <= self.device.host_memory - sum(taken.values())

    def disk(self, mean_tokens: float | None = None, done: int = 0) -> dict[str, int]:
        """With the rollouts after step `done`. A checkpoint is removed after the next is written."""
        recipe, method = self.recipe, find_method(self.recipe.method)
        prompts = method.uses_problems * recipe.rollout.prompts
        prompts += (method.demo_rollouts != "none") * recipe.rollout.demo_prompts
        logged = (recipe.steps - done) // recipe.log.rollouts_every if recipe.log.rollouts_every else 0
        tokens = prompts * recipe.rollout.group_size * (mean_tokens or 0.3 * recipe.rollout.max_tokens)
        copies = 2 if self._ways > 1 or recipe.model.lora_rank else 1  # those pass through a scratch file
        kept = min(recipe.checkpoint.keep + 1, -(-recipe.steps // max(recipe.checkpoint.every, 1)))
        return {
            "checkpoints": kept * self.checkpoint() if recipe.checkpoint.every else 0,
            "models": (copies + recipe.eval.keep_best) * 4 * self.shape.parameters,
            "rollouts": int(
                logged * tokens * (_COMPRESSED_TOKEN if recipe.log.compress_rollouts else _LOGGED_TOKEN)
            ),
        }

    def fitted(self) -> Recipe:
        """Does no more than it takes to leave room for a good micro-batch and for the engine's cache."""
        trials = [replace(self, recipe=self.recipe.changed(placement)) for placement in self._placements()]
        fitting = [x for x in trials if replace(x, recipe=x._with_micro_batches()).shortfall() <= 0]
        roomy = [
            x for x in fitting if x.sampling()["key-value cache"] >= _SMALLEST_GOOD_CACHE * self.device.memory
        ]
        # Offloading would cost a sharded or LoRA run more than recomputing does.
        good = [x for x in roomy if x._ways > 1 or x.recipe.model.lora_rank or x._keeps_a_good_micro_batch()]
        return (good or fitting[-1:] or trials[-1:])[0]._with_micro_batches()

    def _placements(self) -> Iterator[dict[str, Any]]:
        values, gpus, on_gpu = self.recipe.values(), self.device.gpus, bool(self.device.arch)
        has_lora, has_vllm = bool(self.recipe.model.lora_rank), self.recipe.rollout.engine == "vllm"
        widths = [width for width in (2, 4, 8) if gpus % width == 0 and has_vllm]
        more: tuple[list[Any], ...] = (
            [True],
            [True] * any(self._scorers.values()),
            widths,
            [True] * (gpus > 1),
            [True] * (has_lora and has_vllm),
        )
        least = (False, False, 1, False, False)
        options = [
            [first, *rest * on_gpu] if values[key] == "auto" else [values[key]]
            for key, first, rest in zip(PLACEMENT_KEYS, least, more, strict=True)
        ]
        for each in product(*options):
            placement = dict(zip(PLACEMENT_KEYS, each, strict=True))
            placement["optim.shard"] &= gpus > 1  # one rank's slice is the whole
            placement["optim.offload_frozen"] &= has_lora and has_vllm and not placement["optim.shard"]
            yield placement

    def _keeps_a_good_micro_batch(self) -> bool:
        return self._tokens_kept(self._longest) >= min(_SMALLEST_GOOD_MICRO_BATCH, self._longest)

    def _with_micro_batches(self) -> Recipe:
        size = self.recipe.optim.micro_batch_tokens
        if size == "auto":
            most = _GPU_MICRO_BATCH if self.device.arch else _CPU_MICRO_BATCH
            size = min(max(self._tokens_kept(max(most, self._longest)), _SMALLEST_GOOD_MICRO_BATCH), most)
        worst = max(size, self._longest)
        kept = min(self._tokens_kept(worst), worst)
        return self.recipe.filled({"optim.micro_batch_tokens": size, "optim.recompute_above": kept})

    def _tokens_kept(self, tokens: int) -> int:
        """In a micro-batch of `tokens`, for how many the activations fit."""
        room = self.usable - sum(self.resident().values()) - sum(self._fixed_in_update().values())
        if room >= tokens * self._per_token + self._transient(tokens, recomputes=False):
            return tokens
        return max(room - self._transient(tokens, recomputes=True), 0) // self._per_token // 256 * 256

    def _fixed_in_update(self) -> dict[str, int]:
        workspace = 5 * GIB // 4 if self.recipe.model.kernels == "triton" else 3 * GIB // 8
        parts = {"gradient": 4 * (1 + self.recipe.log.term_grad_norms) * self.trained // self._ways}
        if self._ways > 1:
            # The embeddings and two layers are whole at a time. What is trained has a gradient too,
            # and a copy of that in fp32 to be reduced.
            shape, has_lora = self.shape, bool(self.recipe.model.lora_rank)
            outer, layer = shape.parameters - shape.layer_parameters, shape.layer_parameters // shape.layers
            parts["gathered layers"] = (outer + 2 * layer) * self.value_size
            parts["gathered layers"] += (not has_lora) * max(outer, 2 * layer) * (self.value_size + 4)
        return parts | {"loss kernels": workspace}

    def _transient(self, tokens: int, recomputes: bool) -> int:
        """The layer that is running backward, and the inputs that recomputed layers keep."""
        inputs = recomputes * self.shape.layers * self.shape.width * self.value_size
        return tokens * (2 * self._per_token // self.shape.layers + inputs)

    @property
    def _per_token(self) -> int:
        shape, size = self.shape, self.value_size
        layer = shape.layer_activation_bytes(size, self.recipe.model.layers == "liger")
        return shape.layers * layer + shape.score_bytes(size, self._longest)

    @property
    def _longest(self) -> int:
        return self.recipe.data.max_prompt_tokens + self.recipe.rollout.max_tokens

    @property
    def _weights(self) -> int:
        return self.value_size * self.shape.parameters

    @property
    def _ways(self) -> int:
        return self.device.gpus if self.recipe.optim.shard else 1

    @property
    def _scorers(self) -> dict[str, int]:
        """The frozen models."""
        needed = find_method(self.recipe.method).uses_reference or self.recipe.loss.kl_coef > 0
        teacher = {"teacher": self.value_size * self.shape.teacher.parameters} if self.shape.teacher else {}
        return {"reference": self._weights * (needed and not self.recipe.model.lora_rank), **teacher}
