"""Refuses settings that cannot work together, and those that would do nothing."""

import math
from collections.abc import Iterable

from ..errors import InputError
from ..recipe.schema import NO_REWARD, Recipe
from ..recipe.values import as_toml
from .base import Method
from .chord import ChordPhi
from .distill import Distill
from .fest import Fest, FestDPO, FestGRPO, FestGRPOFixed
from .grpo import GRPO, GRPOG
from .hpt import HPT
from .registry import METHODS, find_method
from .relift import ReLIFT
from .spin import SPIN
from .srft import SRFT

_SMALLEST_IN_FP32, _LARGEST_IN_FP32, _WIDEST_LAYER = 1.2e-38, 3.4e38, 2**16
_OF_THE_PROBLEMS = ("loss.kl_coef", "loss.keep_tied", "rollout.resample", "data.weights")
_OF_REWARDS = ("loss.keep_tied", "rollout.resample")
_OF_A_GROUP = ("loss.advantage", "loss.overlong_tokens", *_OF_REWARDS)
_OF_ANY_POLICY_GRADIENT = (
    "loss.objective", "loss.average", "loss.advantage", "loss.mask_cut_off", "loss.policy_scale",
    "loss.clip_low", "loss.clip_high", "loss.importance_cap", "loss.overlong_tokens",
)  # fmt: skip
OF_TURNS = ("rollout.max_turns", "rollout.max_reply_chars", "rollout.timeout", "rollout.concurrency")
READ_BY: dict[str, tuple[type[Method], ...]] = {
    "loss.betas": (Fest,),
    "loss.w_baseline": (FestGRPO,),
    "loss.dpo_coef": (FestDPO,),
    "loss.demo_coef": (HPT, ChordPhi, SRFT, FestGRPOFixed, Distill),
    "model.teacher": (Distill,),
    "loss.refresh_every": (SPIN,),
    **dict.fromkeys(("loss.queue_size", "optim.extra_lr", "optim.extra_max_grad_norm"), (ReLIFT,)),
}


def refuse_the_idle(recipe: Recipe, chosen: Iterable[str]) -> None:
    """`chosen` are the keys that the user has moved from their defaults."""
    values = recipe.values()
    for key in chosen:
        if reason := _why_idle(key, recipe):
            raise InputError(f"{key} = {as_toml(values[key])} {reason}")


def refuse_a_rising_rate(recipe: Recipe) -> None:
    first, last = recipe.optim.lr, recipe.optim.final_lr
    if not isinstance(last, str) and last > first:
        raise InputError(
            f"optim.final_lr ({last:g}) is above optim.lr ({first:g}), so the rate would rise: "
            'lower it, or set it to "auto", which is half of optim.lr'
        )


def refuse_the_impossible(recipe: Recipe) -> None:
    _check_sizes(recipe)
    _check_together(recipe)


def _why_idle(key: str, recipe: Recipe) -> str:
    method, name = find_method(recipe.method), recipe.method
    if key in _OF_THE_PROBLEMS and not method.uses_problems:
        return f"applies to the problems, which {name} does not train on"
    if key in _OF_A_GROUP and recipe.rollout.group_size == 1:
        return "compares a group's rewards, so it needs rollout.group_size above 1"
    if key in _OF_REWARDS and recipe.reward.function == NO_REWARD:
        return "compares a group's rewards, and there are none"
    if key == "model.teacher" and not method.uses_teacher:
        return f"does nothing in {name}: it is for distill"
    if key == "log.wandb_name" and not recipe.log.wandb:
        return "needs a project in log.wandb"
    if key in _OF_ANY_POLICY_GRADIENT and not (method.uses_problems or method.demo_rollouts == "reinforced"):
        return f"applies to the policy gradient, which {name} does not have"
    if key in OF_TURNS and not (recipe.rollout.environment or recipe.rollout.tools):
        return "needs rollout.environment or rollout.tools"
    if key == "rollout.max_turns" and recipe.rollout.max_turns == 1 and recipe.rollout.tools:
        return "leaves no turn after a call, so no tool would ever run"
    if key == "model.lora_alpha" and not recipe.model.lora_rank:
        return "needs model.lora_rank above 0"
    if name not in METHODS:  # a method of one's own may read any of the rest
        return ""
    if key == "loss.importance_cap" and method.demo_rollouts == "trained":
        return f"weighs only the policy gradient, and would do nothing to {name}'s term on the demo prompts"
    if key == "loss.w_baseline" and method.demo_rollouts != "reinforced":
        return f"applies to the policy gradient on the demo prompts, which {name} does not have"
    if key == "loss.clip_low" and recipe.loss.objective == "cispo":
        return 'does nothing with loss.objective = "cispo", whose ratio has no floor'
    if key == "loss.entropy_coef" and not method.uses_problems and method.demo_rollouts == "none":
        return f"applies to rollouts, which {name} does not sample"
    if key in READ_BY and not issubclass(method, READ_BY[key]):
        readers = (each for each, other in METHODS.items() if issubclass(other, READ_BY[key]))
        return f"does nothing in {name}: it is for {', '.join(readers)}"
    return ""


def _check_sizes(recipe: Recipe) -> None:
    """These numbers meet fp32 tensors. Those that are only compared with a norm may be any size."""
    for key, value in recipe.values().items():
        if key.startswith(("loss.", "optim.", "model.", "rollout.temp")) and not key.endswith("grad_norm"):
            numbers = [
                x for x in (value if isinstance(value, tuple) else [value]) if isinstance(x, int | float)
            ]
            if any(_LARGEST_IN_FP32 < x < math.inf for x in numbers):
                raise InputError(f"{key} is {as_toml(value)}, which is too large for fp32")
    if recipe.optim.adam_eps < _SMALLEST_IN_FP32:
        raise InputError(f"optim.adam_eps is {recipe.optim.adam_eps}, which is too small for fp32")
    if recipe.model.lora_rank > _WIDEST_LAYER:
        raise InputError(f"model.lora_rank is {recipe.model.lora_rank:,}, which is wider than any layer")


def _check_together(recipe: Recipe) -> None:
    if recipe.model.lora_rank and recipe.loss.refresh_every:
        raise InputError("loss.refresh_every moves the reference, which with LoRA is the frozen model itself")
    if not recipe.model.lora_rank and (recipe.model.lora_targets or recipe.optim.offload_frozen is True):
        raise InputError("model.lora_targets and optim.offload_frozen need model.lora_rank above 0")
    for name in ("every", "keep_best"):
        if getattr(recipe.eval, name) and not recipe.eval.files:
            raise InputError(f"eval.{name} is set, but eval.files names nothing to evaluate on")
    method, counts = find_method(recipe.method), {}
    if recipe.loss.overlong_tokens > recipe.rollout.max_tokens:
        raise InputError("loss.overlong_tokens are the last of rollout.max_tokens, and cannot be more")
    entries = 1 if isinstance(recipe.data.problems, str) else len(recipe.data.problems)
    if recipe.data.weights and not 1 < len(recipe.data.weights) == entries:
        raise InputError(f"data.weights needs one for each of several entries: data.problems has {entries}")
    if method.uses_teacher and not recipe.model.teacher:
        raise InputError(f"{recipe.method} needs model.teacher")
    if recipe.reward.function == NO_REWARD and recipe.method in METHODS.keys() - {"distill", "sft"}:
        raise InputError(f'{recipe.method} learns from a reward, so reward.function cannot be "{NO_REWARD}"')
    if recipe.rollout.group_size == 1 and method in (GRPO, GRPOG):
        raise InputError(
            f"{recipe.method} learns by comparing a group's rewards, so it needs rollout.group_size above 1"
        )
    if method.uses_problems:
        counts["rollout.prompts"] = recipe.rollout.prompts
    if method.uses_demos:
        counts["rollout.demo_prompts"] = recipe.rollout.demo_prompts
    for key, count in counts.items():
        if not count:
            raise InputError(f"{recipe.method} needs {key} above 0")
        if count % recipe.optim.updates_per_step:
            raise InputError(
                f"{key} ({count}) does not divide into optim.updates_per_step "
                f"({recipe.optim.updates_per_step}) equal parts"
            )
