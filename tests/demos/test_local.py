"""`fest-fast demos` with a teacher or a student on our engines."""

import shutil
from pathlib import Path

from tests.rewards import coin
from tests.tiny import TEMPLATE, tiny_tokenizer
from tests.trainer.runs import json_lines

from .conftest import completion

FLAGS = "--reward.function tests.rewards:coin --rollout.max_tokens 12 --temperature 1 --max-attempts 300"


def entries(kind):
    return [x for x in json_lines("demos.jsonl.attempts/journal.jsonl") if x.get("kind") == kind]


def test_a_local_teachers_demos_are_right_whole_and_trained_on(demos, workshop, tiny_folder):
    flags = f"{FLAGS} --engine transformers --tries 30"
    demos(tiny_folder, f"{flags} --count 2")
    first, before = json_lines("demos.jsonl"), entries("response")
    demos(tiny_folder, f"{flags} --count 5")
    rows, responses = json_lines("demos.jsonl"), entries("response")
    assert rows[:2] == first and responses[: len(before)] == before and len({x["answer"] for x in rows}) == 5
    assert all(coin(row["demo"], row["answer"]) for row in rows) and any(x["cut_off"] for x in responses)
    assert {row["demo"] for row in rows} <= {x["response"] for x in responses if not x["cut_off"]}
    long = [(x["problem"], x["response"]) for x in responses if x["tokens"] > 8]
    assert len(long) == len(set(long))  # no seed is used twice
    workshop.train("--steps 1 --data.demos demos.jsonl --data.shots 5 --rollout.max_tokens 12")


def test_thinking_that_the_template_opened_is_whole_in_the_response(demos, tiny_folder):
    tiny_tokenizer(TEMPLATE + " <think>").save_pretrained(shutil.copytree(tiny_folder, "thinker"))
    demos("thinker", "--count 1 --max-attempts 2 --max-tokens 3 --engine transformers", status=1)
    assert [x["response"][:8] for x in entries("response")] == ["<think>\n"] * 2


def test_only_what_the_student_fails_is_asked_and_a_run_brings_its_settings(demos, server, workshop):
    Path("even.py").write_text(
        "def grade(response, answer):\n    return response.startswith('taught') or int(answer) % 2 == 0\n"
    )
    student = workshop.train("--steps 1 --reward.function even:grade") / "checkpoints/1"
    server.reply = lambda _: completion("taught")
    flags = f"--unsolved-by {student} --samples 2 --engine transformers --rollout.batch_size 2"
    demos(server.url, f"{flags} --count 1")
    assert sum(not x["solved"] for x in entries("screening")) == 2  # and it looks no further
    assert "the student solved 5 of 10" in demos(server.url, f"{flags} --count 6", status=1)
    assert sorted(server.asked) == [f"say {n}" for n in (1, 3, 5, 7, 9)] and len(entries("screening")) == 10
    assert server.bodies[0]["max_completion_tokens"] == 9 and not Path("demos.jsonl.attempts/.model").exists()
    assert "other screening" in demos(server.url, f"{flags} --count 6 --samples 3", status=2)
    assert "unsolved_by" in demos(server.url, "--count 6 --reward.function even:grade", status=2)


def test_a_local_student_and_teacher_take_turns(demos, tiny_folder):
    demos(
        tiny_folder,
        f"{FLAGS} --engine transformers --count 2 --tries 40 --unsolved-by {tiny_folder} --samples 1",
    )
    unsolved = {x["problem"] for x in entries("screening") if not x["solved"]}
    assert {x["problem"] for x in entries("response")} <= unsolved and len(json_lines("demos.jsonl")) == 2


def test_a_broken_reward_does_not_make_problems_unsolved(demos, server, tiny_folder):
    flags = f"--count 1 --unsolved-by {tiny_folder} --max-tokens 2 --engine transformers"
    Path("broken.py").write_text("def grade(response, answer):\n    return {}[answer]\n")
    assert "mend the reward: KeyError" in demos(
        server.url, f"{flags} --reward.function broken:grade", status=1
    )
    assert not server.asked and not entries("screening")


def test_a_student_with_tools_is_not_screened_without_them(demos, server, workshop):
    recipe = workshop.train("--steps 1") / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("\ntools = []", '\ntools = ["python"]'))
    assert "was trained with many" in demos(server.url, f"--unsolved-by {recipe.parent} --count 1", status=2)


def test_a_teacher_that_was_trained_with_tools_is_sampled_without_them(demos, workshop):
    recipe = workshop.train("--steps 1") / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("\ntools = []", '\ntools = ["__main__:gone"]'))
    demos(recipe.parent, f"{FLAGS} --engine transformers --tries 30 --count 1")
    assert len(json_lines("demos.jsonl")) == 1
