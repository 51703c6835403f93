"""`fest-fast demos` opens one vLLM for the student, and then another for the teacher."""

import pytest

from tests.rewards import coin
from tests.trainer.runs import json_lines, launch_fresh

pytestmark = pytest.mark.vllm


def test_a_student_and_a_teacher_take_turns(workshop, tiny_folder):
    out = workshop.folder / "demos.jsonl"
    line = (
        f"demos {workshop.folder}/data.jsonl --teacher {tiny_folder} --unsolved-by {tiny_folder} --out {out}"
    )
    line += " --count 2 --samples 1 --tries 40 --max-attempts 200 --rollout.max_tokens 12 --temperature 1"
    line += " --engine vllm --model.dtype float32 --reward.function tests.rewards:coin"
    result = launch_fresh(line.split(), module="tests.real_vllm.command")
    assert result.returncode == 0, result.stderr
    assert "the student solved" in result.stdout
    assert [coin(row["demo"], row["answer"]) for row in json_lines(out)] == [True, True]
