"""What an evaluation asks: each benchmark's distinct problems, and how they are sampled."""

import hashlib
import json
import os
import pickle
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..data.examples import Example, problem_key, read_for, require_named
from ..data.sources import source_name
from ..data.tokens import Codec
from ..errors import InputError
from ..model.loading import position_limit, require_one_rope
from ..own_code import portable
from ..recipe.schema import Recipe, RolloutSettings
from ..run.migrations import name_in_a_suite
from ..verifier.grader import grader_name

# Each with the value that is left out of a record. These stay as they are when a default changes.
_UNLESS_USUAL: dict[str, Any] = {
    "data.template": "chat", "data.template_options": {}, "data.problem_format": "",
    "data.keep_system_messages": False, "rollout.stop": (), "reward.right_at": 1, "eval.top_p": 1,
    "rollout.environment": "", "rollout.tools": (),
}  # fmt: skip


@dataclass(frozen=True)
class Problem:
    benchmark: str
    id: str  # the same in any file that has this problem
    example: Example
    prompt: list[int]


@dataclass(frozen=True)
class Suite:
    problems: list[Problem]
    sampling: RolloutSettings
    top_p: float
    longest: int  # a prompt and its response, at most
    summary: list[str]
    about: dict[str, Any]  # all that the responses depend on, but for the weights

    @classmethod
    def of(
        cls, problems: list[Problem], summary: list[str], recipe: Recipe, config: Any, template: str = ""
    ) -> "Suite":
        """From a resolved recipe. `template` is the text of its own file, which may move or be edited."""
        settings, rollout = recipe.eval, recipe.rollout
        prompt = max(len(problem.prompt) for problem in problems)
        longest = prompt + settings.max_tokens
        require_one_rope(config, longest, "the longest evaluation prompt + eval.max_tokens")
        positions, is_hard = position_limit(config, rollout.engine)
        if longest > positions:
            excess = (
                f"the longest evaluation prompt ({prompt:,} tokens) and eval.max_tokens "
                f"({settings.max_tokens:,}) are past the model's {positions:,} positions"
            )
            if is_hard:
                raise InputError(f"{excess}: lower eval.max_tokens, or raise model.max_positions")
            summary = [*summary, f"warning: {excess}"]
        # The batch size was chosen for the recipe's own longest sequence.
        room = min((recipe.data.max_prompt_tokens + rollout.max_tokens) / longest, 1)
        sampling = replace(
            rollout,
            group_size=settings.samples,
            temperature=settings.temperature,
            max_tokens=settings.max_tokens,
            cut_loops=False,  # a score is the model's, however it was trained
            batch_size=max(int(rollout.batch_size * room), 1),
        )
        grader, asked = grader_name(recipe.reward.function), _asked(recipe)
        listed = [[p.benchmark, p.id, p.example.answer, *_row(p.example)] for p in problems]
        scored_by = {"reward": name_in_a_suite(grader)} | ({"template": template} if template else {})
        about = {
            **asked,
            "grader": grader,
            "suite": digest([asked | scored_by, sorted(listed)]),
            "order": digest(listed),
            "prompts": digest([problem.prompt for problem in problems]),
            **({"template_hash": digest(template)} if template else {}),
            "seed": recipe.seed,
        }
        return cls(problems, sampling, settings.top_p, longest, summary, about)

    def problems_at_once(self, responses_on_vllm: int) -> int:
        responses = responses_on_vllm if self.sampling.engine == "vllm" else self.sampling.batch_size
        return max(responses // self.sampling.group_size, 1)

    def benchmarks(self) -> list[list[Example]]:
        names = dict.fromkeys(problem.benchmark for problem in self.problems)
        return [[each.example for each in self.problems if each.benchmark == name] for name in names]


def read_problems(
    recipe: Recipe, codec: Codec, named_parts: Sequence[str] = (), with_rows: bool = False
) -> tuple[list[Problem], list[str]]:
    """With a line on each file. No problem is left out for length: that would change its benchmark."""
    found: dict[tuple[str, str], Example] = {}
    summary = []
    readings = {path: read_for(recipe, path, with_rows) for path in recipe.eval.files}
    require_named(readings, recipe.data, named_parts)
    for path, name in _named(recipe.eval.files).items():
        examples, unanswered = readings[path].examples, readings[path].unanswered
        before, conflicts = len(found), 0
        for example in examples:
            key = (example.benchmark or name, digest(problem_key(example.problem)))
            conflicts += found.setdefault(key, example).answer != example.answer
        new = len(found) - before
        summary.append(
            f"{new:,} problems to evaluate from {path}; left out {len(examples) - new:,} repeats and "
            f"{unanswered:,} with no answer"
        )
        summary += [f"{name}: {note}" for note in readings[path].notes]
        if conflicts:
            summary.append(f"warning: {conflicts:,} of those repeats have another answer; the first counts")
    prompts = codec.each_prompt_ids([example.problem for example in found.values()])
    return [Problem(*key, found[key], prompt) for key, prompt in zip(found, prompts, strict=True)], summary


def _asked(recipe: Recipe) -> dict[str, Any]:
    """The settings that decide the scores, as JSON gives them back."""
    values = recipe.values()
    asked = {
        key.removeprefix("eval."): values[key]
        for key in ("eval.samples", "eval.temperature", "eval.max_tokens")
    }
    asked |= {"reward": portable(recipe.reward.function), "system_prompt": recipe.data.system_prompt}
    asked |= {
        key.partition(".")[2]: values[key] for key, usual in _UNLESS_USUAL.items() if values[key] != usual
    }
    if recipe.rollout.environment or recipe.rollout.tools:
        asked |= {name: values[f"rollout.{name}"] for name in ("max_turns", "max_reply_chars")}
    return json.loads(json.dumps(asked))


def how_computed(recipe: Recipe) -> dict[str, Any]:
    model = recipe.model
    rope = {"rope_theta": model.rope_theta, "max_positions": model.max_positions}
    return {"engine": recipe.rollout.engine, "dtype": model.dtype, **rope}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _row(example: Example) -> list[str]:
    """Only a reward that reads the row makes the scores depend on it."""
    return [ascii(pickle.loads(example.row))] if example.row else []


def _named(files: tuple[str, ...]) -> dict[str, str]:
    """A benchmark's name for each file. Two called test.jsonl are told apart by their folders."""
    names = {path: source_name(path) for path in files}
    for longer in (lambda path, _: f"{Path(path).parent.name}/{source_name(path)}", _unlike):
        uses = Counter(names.values())
        names = {path: longer(path, files) if uses[name] > 1 else name for path, name in names.items()}
    return names


def _unlike(path: str, files: tuple[str, ...]) -> str:
    """As few of its last parts as no other ends with, since the rest may be private."""
    others = [f"/{other}" for other in files if other != path]
    endings = (path.split("/", cut)[-1] for cut in range(path.count("/"), 0, -1) if os.path.isabs(path))
    return next((end for end in endings if not any(x.endswith(f"/{end}") for x in others)), path)
