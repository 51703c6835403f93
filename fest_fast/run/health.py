"""Signs, in a run's metrics, that it has stopped learning. The trainer and the report both ask here."""

import math
from collections import deque
from statistics import fmean
from typing import Any

from . import migrations

_STEPS = 5  # over which a sign must hold, on average
_TIED, _CUT_OFF, _ENTROPY, _FAILED_CALLS = 0.95, 0.5, 0.05, 0.9
_UPDATES, _FEWEST_SKIPS = 20, 8  # a run stops if most of its last so many updates were skipped


class Health:
    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}  # the first of each kind
        self._steps = deque[dict[str, Any]](maxlen=_STEPS)
        self._updates = deque[tuple[bool, float]](maxlen=_UPDATES)  # whether it was skipped, and its norm

    def note(self, metrics: dict[str, Any]) -> list[str]:
        """Takes each step's line in turn, and returns the warnings that are new."""
        self._steps.append(migrations.metrics_line(metrics))
        norms = [*metrics.get("grad_norms", ()), *metrics.get("extra_grad_norms", ())]
        norms = [math.inf if norm is None or math.isnan(norm) else norm for norm in norms]
        skips = metrics.get("skipped_updates") or 0
        self._updates += [(place < skips, norm) for place, norm in enumerate(sorted(norms, reverse=True))]
        new = {kind: text for kind, text in self._signs().items() if kind not in self.warnings}
        self.warnings |= {kind: f"warning: at step {metrics['step']}, {text}" for kind, text in new.items()}
        return [self.warnings[kind] for kind in new]

    def reason_to_stop(self, is_last_step: bool) -> str:
        """A few skips may be chance, unless the run ends with them and they have no finite gradient."""
        skipped = self._skipped()
        is_broken = is_last_step and math.inf in skipped
        if 2 * len(skipped) <= len(self._updates) or not (len(skipped) >= _FEWEST_SKIPS or is_broken):
            return ""
        return (
            f"{len(skipped)} of the last {len(self._updates)} updates were skipped, so the run stops: "
            f"{_why_skipped(skipped)}. start_from can branch a checkpoint under other settings"
        )

    def _skipped(self) -> list[float]:
        return [norm for is_skipped, norm in self._updates if is_skipped]

    def _signs(self) -> dict[str, str]:
        signs, lately = {}, f"over the last {_STEPS} steps"
        stream = "problems" if "problems/length" in self._steps[-1] else "demos"
        if self._steps[-1].get("reward_changed"):
            signs[f"reward {self._steps[-1]['step']}"] = (
                "the reward's code, a tool, the environment or the built-in grader had changed, so rewards "
                "from here on are not like those before"
            )
        if skipped := self._skipped():
            signs["skipped"] = f"an update was skipped: {_why_skipped(skipped)}"
        if (tied := self._mean("problems/tied")) >= _TIED and "problems/teacher_kl" not in self._steps[-1]:
            remedy = (
                "all wrong: check reward.function with `fest-fast data`, or use easier data.problems"
                if self._mean("problems/all_wrong") > 0.5
                else "all right: use harder data.problems"
            )
            signs["tied"] = (
                f"{tied:.0%} of groups {lately} have equal rewards, and give no policy gradient. Most are "
                f"{remedy}. A larger rollout.group_size, or rollout.resample, makes ties rarer"
            )
        if (cut_off := self._mean(f"{stream}/cut_off")) > _CUT_OFF:
            signs["cut_off"] = (
                f"{cut_off:.0%} of responses {lately} were cut off: raise rollout.max_tokens, "
                "or set rollout.stop if the model does not end its answers"
            )
        if self._mean(f"{stream}/tool_failures") > _FAILED_CALLS * self._mean(f"{stream}/tool_calls"):
            signs["tools"] = f"nearly all tool calls {lately} failed: the `messages` in rollouts/ say why"
        if (entropy := self._mean(f"{stream}/entropy")) < _ENTROPY:
            signs["entropy"] = (
                f"entropy has collapsed, to {entropy:.2g} a token {lately}: lower optim.lr, or raise "
                "loss.entropy_coef or loss.clip_high"
            )
        return signs

    def _mean(self, key: str) -> float:
        """NaN, which passes no threshold, until there are enough steps."""
        values = [step[key] for step in self._steps if step.get(key) is not None]
        return fmean(values) if values and len(self._steps) == _STEPS else math.nan


def _why_skipped(norms: list[float]) -> str:
    if math.inf in norms:
        return (
            "the gradient is not finite, which optim.skip_grad_norm never lets through. Look for broken "
            "weights in model.path, too high an optim.lr, or a huge reward or coefficient"
        )
    return (
        f"a gradient norm of {max(norms):.3g} is over optim.skip_grad_norm. Raise that, or scale large "
        'rewards down, as loss.advantage = "standardised" does'
    )
