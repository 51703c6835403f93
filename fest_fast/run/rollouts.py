"""What is logged of a step's groups: their metrics, and the lines of rollouts/STEP.jsonl."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from ..recipe.schema import Recipe
from ..records import Group, Sampled, Trace, environment_failures, equal_parts, reward_metrics, rollouts_of
from ..verifier.advice import environment_failure, failures, right_at_warning


def rollout_metrics(sampled: dict[str, list[Group]]) -> dict[str, float | None]:
    metrics: dict[str, float] = {}
    rewards: dict[str, dict[str, float]] = {}
    graders = Counter({"timeout": 0, "error": 0})
    for stream, groups in sampled.items():
        if rollouts := rollouts_of(groups):
            lengths = [rollout.token_count for rollout in rollouts]
            graders.update(rollout.verdict.decided_by for rollout in rollouts)
            rewards[stream] = reward_metrics(groups)
            metrics |= {f"{stream}/{name}": mean for name, mean in rewards[stream].items()} | {
                f"{stream}/all_wrong": fmean(group.all_wrong for group in groups),
                f"{stream}/tied": fmean(group.tied for group in groups),
                f"{stream}/length": fmean(lengths),
                f"{stream}/length_max": max(lengths),
                f"{stream}/cut_off": fmean(rollout.cut_off for rollout in rollouts),
            }
        if dialogues := [rollout.dialogue for rollout in rollouts if rollout.dialogue]:
            metrics |= {
                f"{stream}/turns": fmean(dialogue.turns for dialogue in dialogues),
                f"{stream}/tool_calls": fmean(dialogue.tool_calls for dialogue in dialogues),
                f"{stream}/tool_failures": fmean(dialogue.tool_failures for dialogue in dialogues),
                f"{stream}/environment_failures": environment_failures(rollouts),
            }
    verdicts = {f"verifier/{grader}": count for grader, count in graders.items() if grader != "environment"}
    return {"reward": None, **rewards.get("problems", rewards.get("demos", {})), **metrics, **verdicts}


def reward_warnings(sampled: Sampled) -> dict[str, str]:
    """By their kind, so that a run can give each kind once."""
    verdicts = [rollout.verdict for groups in sampled.values() for rollout in rollouts_of(groups)]
    warnings = {}
    for kind in ("error", "timeout"):
        count, reason = failures(verdict for verdict in verdicts if verdict.decided_by == kind)
        if count:
            warnings[kind] = (
                f"warning: grading failed for {count} of {len(verdicts)} responses, which get 0: {reason}"
            )
    if failure := environment_failure(verdicts):
        warnings["environment"] = f"warning: {failure}. They get 0"
    if graded := [verdict for verdict in verdicts if not verdict.reason]:
        rewards, right = [verdict.reward for verdict in graded], fmean(verdict.correct for verdict in graded)
        if warning := right_at_warning(min(rewards), max(rewards), right):
            warnings["right_at"] = warning
    return warnings


def rollout_rows(sampled: Sampled, tokenizer: Any, recipe: Recipe) -> Iterator[dict[str, Any]]:
    placed = [
        (stream, update, group)
        for stream, groups in sampled.items()
        for update, part in enumerate(equal_parts(groups, recipe.optim.updates_per_step))
        for group in part
    ]
    for number, (stream, update, group) in enumerate(placed):
        prompt = group.prompt
        place = {"stream": stream, "update": update, "group": number, "answer": prompt.answer}
        once: dict[str, Any] = {"prompt": tokenizer.decode(prompt.ids, clean_up_tokenization_spaces=False)}
        once |= _ids_of("demo", prompt.demo) if prompt.demo else {}
        for rollout in group.rollouts:
            own = {"reward": rollout.reward, "response": rollout.text, **_ids_of("response", rollout)}
            own["cut_off"] = rollout.cut_off
            if rollout.dialogue:
                own["messages"] = rollout.dialogue.messages
            if rollout.verdict.parts:
                own |= {"parts": rollout.verdict.parts, "correct": rollout.right}
            if recipe.loss.importance_cap and rollout.engine_logprobs is not None:
                own["engine_logprobs"] = rollout.engine_logprobs.tolist()
            yield {**place, **own, "prompt_ids": prompt.ids, **once}
            once = {}
        if not group.rollouts:
            yield {**place, "prompt_ids": prompt.ids, **once}


def _ids_of(name: str, trace: Trace) -> dict[str, Any]:
    mask = {f"{name}_mask": list(trace.response_mask)} if trace.token_count < len(trace.response) else {}
    return {f"{name}_ids": trace.response} | mask
