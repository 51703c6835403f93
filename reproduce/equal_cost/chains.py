"""The reproduction's task and base model."""

from pathlib import Path
from typing import Any

from .. import base_model, task
from ..design import Design


def problems(split: str, count: int) -> list[dict[str, Any]]:
    return [{"problem": c.problem, "answer": c.answer, "demo": c.demo} for c in task.chains(split, count)]


def make_base(folder: Path) -> None:
    base_model.pretrain(folder, Design().pretraining_steps)
