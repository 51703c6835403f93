"""What is compared, and how. It was committed before the runs that it describes."""

from dataclasses import dataclass, field

from ..design import Settings

SFT_STEPS = 20  # of `sft-then-grpo`'s first stage, whose cost counts
EVERY_RUN: Settings = {
    "steps": 10_000,  # never reached: the budget stops a run
    "data.max_prompt_tokens": 48,
    "rollout.engine": "transformers",
    "rollout.prompts": 16,
    "rollout.demo_prompts": 16,
    "reward.workers": 1,
    "optim.final_lr": "constant",  # so that each part of a run is a shorter run
    "optim.micro_batch_tokens": 8192,
    "checkpoint.every": 0,
    "eval.samples": 2,
    "log.rollouts_every": 0,
    "log.tensorboard": False,
}


@dataclass(frozen=True)
class Task:
    tokens: int  # the budget of a run
    rates: tuple[float, ...]  # each arm is tuned on these
    evaluate_every: int  # steps of 128 rollouts
    settings: Settings
    seeds: tuple[int, ...] = (11, 12, 13, 14, 15, 16, 17, 18)


TASKS = {
    "lookup": Task(
        32_000, (2e-5, 5e-5, 1.25e-4), 8,
        {
            "data.template": "none", "data.shots": 16, "rollout.max_tokens": 10, "eval.samples": 1,
            "reward.function": "reproduce.equal_cost.lookup:reward",
            "optim.skip_grad_norm": 1e9,  # this model's norms begin in the hundreds
        },
        seeds=(11, 12, 13, 14, 15, 16),  # its runs cost the most
    ),
    "chains": Task(
        120_000, (3.5e-4, 7e-4, 1.4e-3), 20,
        {"data.shots": 16, "rollout.max_tokens": 10, "reward.function": "math-strict"},
    ),
    "countdown": Task(
        240_000, (3.5e-4, 7e-4, 1.4e-3), 20,
        {"data.shots": 128, "rollout.max_tokens": 24, "reward.function": "examples.countdown.reward:reward"},
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Arm:
    method: str
    settings: Settings = field(default_factory=dict)
    after_sft: bool = False


# The betas and CHORD's weight are those that the reproduction's tuning chose for demos of this length.
_BETAS: Settings = {"loss.betas": [0.05, 0.1, 0.5]}
# Speculation and compiling are left out: they change no result, and are for a GPU.
_OVERNIGHT: Settings = {
    "loss.w_baseline": True,
    "rollout.demo_prompts": 2,
    "loss.keep_tied": 0.25,
    "rollout.cut_loops": True,
    "model.grad_vocab": 0.1,
}
ARMS = {
    "grpo": Arm("grpo"),
    "sft-then-grpo": Arm("grpo", after_sft=True),
    "fest-grpo": Arm("fest-grpo", _BETAS),
    "fest-overnight": Arm("fest-grpo", _BETAS | _OVERNIGHT),
    "fest-grpo-nll": Arm("fest-grpo-nll", _BETAS),
    "chord-phi": Arm("chord-phi", {"loss.demo_coef": 1.0}),
}


@dataclass(frozen=True)
class Protocol:
    tasks: dict[str, Task] = field(default_factory=TASKS.copy)
    arms: dict[str, Arm] = field(default_factory=ARMS.copy)
    tuning_seed: int = 201
    held_out: int = 256
