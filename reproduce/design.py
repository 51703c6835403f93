"""What is compared, on which seeds, and the grid that each method is tuned on."""

from dataclasses import dataclass, field
from typing import Any

from fest_fast.methods import Method
from fest_fast.methods.refusals import READ_BY
from fest_fast.methods.registry import METHODS

Settings = dict[str, Any]  # by recipe key

SHOTS = 16  # the paper's 128, at an eighth


@dataclass(frozen=True)
class Arm:
    """A row of the results: a method, with the tuned settings of `tuned_as` and then `changes`."""

    name: str
    method: str
    tuned_as: str
    changes: Settings = field(default_factory=dict)

    def point(self, tuned: Settings) -> Settings:
        """Without a setting of `tuned_as` that this method would not read, and so refuses."""
        method = METHODS[self.method]
        read = {key: x for key, x in tuned.items() if issubclass(method, READ_BY.get(key, Method))}
        return read | self.changes


_METHODS = (
    "fest-grpo", "fest-dpo", "grpo", "grpo-g", "sft", "spin", "luffy",
    "hpt", "hpt-g", "relift", "relift-g", "chord-phi", "srft", "mifo",
)  # fmt: skip
ARMS = (
    *(Arm(method, method, method) for method in _METHODS),
    Arm("grpo-200-steps", "grpo", "grpo", {"steps": 200}),  # as many rollouts as FEST samples in 100
    *(Arm(f"fest-grpo-{part}", f"fest-grpo-{part}", "fest-grpo") for part in ("nll", "pg", "fixed")),
    *(Arm(f"fest-grpo-shots-{n}", "fest-grpo", "fest-grpo", {"data.shots": n}) for n in (8, 64)),
    *(Arm(f"fest-dpo-beta-{b}", "fest-dpo", "fest-dpo", {"loss.betas": [b] * 3}) for b in (0.001, 0.1)),
)


@dataclass(frozen=True)
class Design:
    arms: tuple[Arm, ...] = ARMS
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5)
    tuning_seeds: tuple[int, ...] = (101, 102)
    pretraining_steps: int = 500
    steps: int = 100
    evaluate_every: int = 20
    problems: int = 2048
    held_out: int = 256


# Where the paper has other than 128 demos, or a queue: its values, the queues at an eighth.
_OWN: dict[str, Settings] = {
    "relift": {"loss.queue_size": 64},
    "relift-g": {"loss.queue_size": 64},
    "mifo": {"loss.queue_size": 16, "data.shots": "all"},
    "srft": {"data.shots": "all"},
}

_RATES = (2.5e-4, 3.5e-4, 5e-4, 7e-4, 1e-3, 1.4e-3)
# SFT and SPIN did best at the lowest of those, so their grid is moved down.
_LOWER_RATES = (9e-5, 1.3e-4, 1.8e-4, 2.5e-4, 3.5e-4, 5e-4)
# The demo term's own setting: its default, and ten times that.
_SECOND_AXIS: dict[str, tuple[str, Any, Any]] = {
    "fest-grpo": ("loss.betas", [0.005, 0.01, 0.05], [0.05, 0.1, 0.5]),
    # Not the default: this term is a sum over tokens, and a demo here has 9 where the paper's have thousands.
    "fest-dpo": ("loss.dpo_coef", 0.1, 1.0),
    "hpt": ("loss.demo_coef", 0.3, 3.0),
    "hpt-g": ("loss.demo_coef", 0.3, 3.0),
    "chord-phi": ("loss.demo_coef", 0.1, 1.0),
    "srft": ("loss.demo_coef", 0.5, 5.0),
    # The default is a fifth of the main rate, so these are a fifth of the middle rate and twice it.
    **dict.fromkeys(("relift", "relift-g", "mifo"), ("optim.extra_lr", 1.4e-4, 1.4e-3)),
}


def grid(method: str) -> list[Settings]:
    """Six points for every method: six learning rates, or three by two values of its own setting."""
    if method not in _SECOND_AXIS:
        return [{"optim.lr": rate} for rate in (_LOWER_RATES if method in ("sft", "spin") else _RATES)]
    key, *values = _SECOND_AXIS[method]
    return [{"optim.lr": rate, key: value} for rate in _RATES[1::2] for value in values]


def settings(design: Design, method: str, point: Settings, seed: int) -> Settings:
    """Every method gets FEST's cosine, since the paper's constant rate would leave a baseline noisier."""
    return {
        "method": method,
        "seed": seed,
        "steps": design.steps,
        "data.shots": SHOTS,
        "optim.final_lr": point["optim.lr"] / 2,
        "optim.decay_steps": round(point.get("steps", design.steps) * 714 / 600),
        **_OWN.get(method, {}),
        **point,
    }
