"""Token ids and streams."""

import json
import re
from collections import Counter

import pytest

from fest_fast.cli import main
from tests.commands import AS_SEEN, one_step, refusal, sections, trained_on
from tests.tiny import TEMPLATE, WORDS, tiny_model, tiny_tokenizer
from tests.trainer.runs import json_lines


def words(ids):
    return " ".join(WORDS[index] for index in ids)


@pytest.mark.parametrize(
    ("template", "prompt", "demo"),
    [
        (TEMPLATE, "<s> system so user say 1 bot", "<think> 1 </s>"),
        (TEMPLATE + " <think>\n", "<s> system so user say 1 bot <think>", "1 </s>"),
        (None, "<s> so say 1", "<think> 1 </s>"),
    ],
)
def test_a_leading_think_goes_only_if_the_prompt_ends_with_one(tmp_path, template, prompt, demo):
    for part in (tiny_model(), tiny_tokenizer(template)):
        part.save_pretrained(tmp_path)
    for written in ("<think>\n1", "<think>\n1 </s>"):
        rows = [{"problem": "say 1", "answer": 1, "demo": written}]
        shown = sections(rows, "--model", tmp_path, "--data.system_prompt", "so")
        assert (shown[AS_SEEN], shown["Its demo"]) == (prompt, demo)


def test_a_stream_shows_every_prompt_once_a_pass_in_a_new_order(save, tiny_folder, tmp_path):
    path, run = save([{"problem": "say", "answer": n} for n in range(10)]), tmp_path / "run"
    flags = f"--data.problems {path} --steps 5 --rollout.prompts 4 --rollout.max_tokens 1"
    assert main(["train", "grpo", *one_step(tiny_folder, run), *flags.split()]) == 0
    rows = (row for step in range(1, 6) for row in json_lines(run / f"rollouts/{step}.jsonl"))
    drawn = [int(row["answer"]) for row in rows if "prompt" in row]
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert drawn[:10] != drawn[10:]


def test_shots_are_drawn_evenly_from_the_demos_that_fit_and_stay_among_the_problems(save, tiny_folder):
    kinds = [{"problem": f"say {n}", "answer": n, "demo": f"{n}" + " so" * (n % 5)} for n in range(10)]
    flags = "--data.problems", save([row for row in kinds for _ in range(150)]), "--data.shots", 300
    problems, demos, _ = trained_on(tiny_folder, "fest-grpo", *flags)
    drawn = Counter(demo["answer"] for demo in demos)
    assert len(problems) == 1500 and sorted(drawn) == list("012567")
    assert all(30 < count < 70 for count in drawn.values())
    _, others, _ = trained_on(tiny_folder, "sft", *flags, "--data.shots", 9, "--seed", 1)
    assert others != demos[:9]


@pytest.fixture
def two_files(save):
    problems = [{"task": "so"}, *({"task": "say " * n, "answer": n} for n in range(1, 6))]
    return [
        *("--data.problems", save(json.dumps(problems), "problems.json"), "--data.problem_column", "task"),
        *("--data.demos", save("question,answer,trace\nsay 1,1,so 1\n", "demos.csv")),
        *("--data.demo_column", "trace", "--data.shots", 1, "--data.max_prompt_tokens", 6),
    ]


def test_the_two_files_may_have_different_columns_and_all_that_is_left_out_is_counted(tiny_folder, two_files):
    problems, demos, said = trained_on(tiny_folder, "fest-grpo", *two_files)
    assert [(words(problem["ids"]), problem["answer"]) for problem in problems] == [
        (f"<s> user {'say ' * n}bot", str(n)) for n in (1, 2, 3)
    ]
    assert [words(demo["demo"]) for demo in demos] == ["so 1 </s>"]
    assert "left out 1 with no answer and 2 with a prompt over 6 tokens" in said
    assert "  demos: problem from question; answer from answer; demo from trace" in said.splitlines()


@pytest.mark.parametrize("key", ["data.answer_column", "data.demo_column"])
def test_a_named_column_that_no_file_has_is_refused(tiny_folder, tmp_path, two_files, key):
    flags = *one_step(tiny_folder, tmp_path / "run"), *two_files, f"--{key}", "typo"
    line = refusal("train", "fest-grpo", *flags)
    assert re.search(f"{key} is 'typo'.*demos.csv has question, answer, trace", line)


@pytest.mark.parametrize("in_ours", [True, False])
def test_an_evaluation_problem_is_known_with_or_without_a_files_instruction(save, tiny_folder, in_ours):
    wordings = {"a": "{} Think, and box the answer.", "b": "Solve this with care:\n{}\nBox it."}
    problems, evaluated = [], []
    for name, wording in wordings.items():
        plain = [f"Add {name} and 2?", f"Halve 8{name}?", f"Add {name} and 20?", f"Double 3{name}?"]
        worded = list(map(wording.format, plain))
        ours, theirs = (worded, plain) if in_ours else (plain, worded)
        problems.append(save([{"problem": x, "answer": n} for n, x in enumerate(ours)], name))
        evaluated.append(save([{"problem": x, "answer": 0} for x in theirs[:2]], f"held-out-{name}"))
    flags = "--data.problems", *problems, "--eval.files", *evaluated, "--eval.samples", 1
    assert [problem["answer"] for problem in trained_on(tiny_folder, "grpo", *flags)[0]] == ["2", "3"] * 2
