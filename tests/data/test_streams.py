"""Token ids and streams."""

import json
from collections import Counter

import pytest

from fest_fast import InputError
from fest_fast.data.conversations import Conversation
from fest_fast.data.streams import Stream
from fest_fast.data.tokens import Codec
from fest_fast.recipe.schema import DataSettings
from tests.data.reading import example, streams_of
from tests.tiny import TEMPLATE, WORDS, tiny_tokenizer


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
def test_a_leading_think_goes_only_if_the_prompt_ends_with_one(template, prompt, demo):
    codec = Codec(tiny_tokenizer(template), [1, 2], DataSettings(system_prompt="so"))
    assert words(codec.prompt_ids([Conversation.of("say 1")])[0]) == prompt
    assert (
        words(codec.demo_ids(Conversation.of("say 1"), "<think>\n1"))
        == words(codec.demo_ids(Conversation.of("say 1"), "<think>\n1 </s>"))
        == demo
    )


def test_a_stream_shows_every_prompt_once_a_pass_in_a_new_order():
    stream = Stream(list(range(10)), per_step=4, seed=(0, 0))
    drawn = [prompt for step in range(1, 6) for prompt in stream.at(step)]
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert drawn[:10] != drawn[10:]


def test_shots_are_drawn_evenly_from_the_demos_that_fit_and_stay_among_the_problems(save, grader):
    path = save([{"problem": f"say {n}", "answer": n, "demo": f"{n}" + " so" * (n % 5)} for n in range(10)])
    drawn = Counter()
    for seed in range(150):
        streams = streams_of(
            grader, {"seed": seed, "data.problems": path, "data.shots": 2, "rollout.max_tokens": 4}
        )
        assert len(streams.problems.prompts) == 10
        drawn.update(prompt.answer for prompt in streams.demos.prompts)
    assert sorted(drawn) == list("012567")
    assert all(30 < count < 70 for count in drawn.values())


def two_files(grader, tmp_path, **changes):
    problems = [{"task": "so"}, *({"task": "say " * n, "answer": n} for n in range(1, 6))]
    (tmp_path / "problems.json").write_text(json.dumps(problems))
    (tmp_path / "demos.csv").write_text("question,answer,trace\nsay 1,1,so 1\n")
    data = {
        "problems": str(tmp_path / "problems.json"),
        "demos": str(tmp_path / "demos.csv"),
        "problem_column": "task",
        "demo_column": "trace",
        "shots": 1,
        "max_prompt_tokens": 6,
    }
    return streams_of(grader, {f"data.{key}": value for key, value in (data | changes).items()})


def test_the_two_files_may_have_different_columns_and_all_that_is_left_out_is_counted(grader, tmp_path):
    streams = two_files(grader, tmp_path)
    assert [(words(prompt.ids), prompt.answer) for prompt in streams.problems.prompts] == [
        (f"<s> user {'say ' * n}bot", str(n)) for n in (1, 2, 3)
    ]
    assert [words(prompt.demo.response) for prompt in streams.demos.prompts] == ["so 1 </s>"]
    assert "left out 1 with no answer and 2 with a prompt over 6 tokens" in streams.selection.summary[0]
    assert (
        streams.selection.summary[-1] == "demos: problem from question; answer from answer; demo from trace"
    )


@pytest.mark.parametrize("key", ["answer_column", "demo_column"])
def test_a_named_column_that_no_file_has_is_refused(grader, tmp_path, key):
    with pytest.raises(InputError, match=f"data.{key} is 'typo'.*demos.csv has question, answer, trace"):
        two_files(grader, tmp_path, **{key: "typo"})


@pytest.mark.parametrize("wording", ["{} Think, and box the answer.", "Solve this with care:\n{}\nBox it."])
def test_an_evaluation_problem_is_known_with_or_without_a_files_instruction(save, grader, wording):
    plain = ["Add 1 and 2?", "Halve 8?", "Add 1 and 20?", "Double 3?"]
    worded = list(map(wording.format, plain))
    for ours, theirs in ((worded, plain), (plain, worded)):
        path = save([{"problem": problem, "answer": n} for n, problem in enumerate(ours)])
        benchmark = [example(problem, "0") for problem in theirs[:2]]
        streams = streams_of(grader, {"data.problems": path}, uses_demos=False, benchmarks=[benchmark])
        assert [prompt.answer for prompt in streams.problems.prompts] == ["2", "3"]
