"""An evaluation's results.json."""

import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from ..evaluation.scores import as_metrics, is_graded
from ..redaction import without_home
from ..run.migrations import grader_of
from .files import Record, reading

Share = Annotated[float, Field(ge=0, le=1)]
# A sum of floats may leave a bound a hair outside 0 to 1.
Interval = Annotated[list[float], Field(min_length=2, max_length=2)]


class Scores(Record):
    avg: Share
    avg_interval: Interval
    passed: Share = Field(alias="pass")
    pass_interval: Interval
    reward: float | None = None
    parts: dict[str, float] = Field(default_factory=dict)


class Benchmark(Scores):
    problems: PositiveInt
    length: float | None
    cut_off: Share | None
    ungraded: Share = 0
    environment_failed: Share = 0
    right: dict[str, NonNegativeInt]


class Evaluation(Record):
    format: Literal[1]
    folder: Path
    model: str
    step: NonNegativeInt | None
    suite: str
    samples: PositiveInt
    temperature: float
    top_p: float = 1.0
    max_tokens: int
    reward: str
    reward_code: str = ""
    grader: str
    right_at: float = 1.0
    system_prompt: str = ""
    template: str = "chat"
    template_hash: str = ""
    rope_theta: float | str = "auto"
    template_options: dict[str, object] = Field(default_factory=dict)
    stop: list[str] = Field(default_factory=list)
    environment: str = ""
    tools: list[str] = Field(default_factory=list)
    max_turns: int | None = None
    benchmarks: Annotated[dict[str, Benchmark], Field(min_length=1)]
    mean: Scores

    @model_validator(mode="after")
    def _require_possible_counts(self) -> Self:
        for name, benchmark in self.benchmarks.items():
            if max(benchmark.right.values(), default=0) > self.samples:
                raise ValueError(f"a problem of {name} has more right responses than samples")
        return self

    def has_rope(self, theta: str | None) -> bool:
        """Whether it was made with a run's own, as TOML."""
        return self.rope_theta == "auto" or str(self.rope_theta) == theta

    @cached_property
    def metrics(self) -> dict[str, float]:
        return as_metrics(self.model_dump(by_alias=True))

    @cached_property
    def is_graded(self) -> bool:
        return is_graded(self.model_dump())


def have_other_rewards(evaluations: Iterable[Evaluation]) -> bool:
    """By their code, where that is known."""
    return len({each.reward_code for each in evaluations} - {""}) > 1


def read_evaluation(folder: Path) -> Evaluation:
    with reading(path := folder / "results.json"):
        results = json.loads(path.read_bytes())
        if isinstance(results, dict):
            results |= {"folder": folder, "grader": grader_of(results)}
            paths = [key for key in ("model", "template") if isinstance(results.get(key), str)]
            results |= {key: without_home(results[key]) for key in paths}
        return Evaluation.model_validate(results)
