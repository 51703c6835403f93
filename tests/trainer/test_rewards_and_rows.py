"""A reward gets the same row, and "right" means the same, in training, in `eval` and in what they write."""

from pathlib import Path

import pytest

from fest_fast import InputError, evaluate, train
from fest_fast.cli import main
from fest_fast.methods import Method
from tests.commands import printed, refusal

from .runs import SHORT, json_lines

ONE_STEP = {"out": "run", "steps": 1}
pytestmark = pytest.mark.usefixtures("in_the_workshop")


def test_an_evaluations_responses_keep_their_rows_and_are_formatted_once(workshop):
    Path("mine.py").write_text("def reward(response, answer, row):\n    return row['level'] == 3\n")
    rows = [{"problem": f"say {n}", "answer": n, "level": 3} for n in range(4)]
    flags = {"data.problem_format": "{problem} so", "reward.function": "mine.py:reward"}
    evaluate(workshop.model, {"teacher": rows}, SHORT | flags | {"max_tokens": 40}, out="eval")
    graded, _ = printed("verify", "eval/responses.jsonl", "--reward.function", "mine.py:reward")
    assert [row["correct"] for row in graded] == [True] * 8
    assert ["problem_row" in row for row in graded] == [True, False] * 4
    for command in ("verify", "data"):
        said = refusal(command, graded[1:], "--reward.function", "mine.py:reward")
        assert "1 of an evaluation's lines have no problem_row" in said
    flags |= ONE_STEP | {"rollout.max_tokens": 41}
    run = train(workshop.recipe, flags, problems=rows, demos="eval/responses.jsonl")
    prompts = [row["prompt"] for row in json_lines(run.path / "rollouts/1.jsonl") if "prompt" in row]
    assert run.metrics[0]["demos/reward"] == 1 and {prompt.count("so") for prompt in prompts} == {1}


def test_beside_a_built_in_reward_a_format_alone_is_not_right_and_a_row_needs_a_gold(workshop):
    rows = [{"problem": "say 1", "answer": "999"}, {"problem": "say 2", "answer": None}]
    reward = ["math", lambda completions, **_: [1.0] * len(completions)]
    (scores,) = evaluate(workshop.model, {"a": rows}, SHORT, reward=reward)["benchmarks"].values()
    assert (scores["problems"], scores["reward"], scores["avg"]) == (1, 1, 0)
    assert scores["parts"] == {"math": 0, "lambda": 1}
    run = train(workshop.recipe, ONE_STEP | {"method": "grpo"}, problems=rows, reward=reward)
    assert run.metrics[0]["problems/all_wrong"] == 1 and main(["report", "run"]) == 0
    page = Path("report.html").read_text()
    assert "wrong · reward 1" in page and "right · reward" not in page


def test_a_reward_that_raises_is_not_taken_to_find_the_demos_wrong():
    Path("mine.py").write_text("def reward(response, answer):\n    import absent\n")
    rows = [{"problem": "say", "answer": {"sum": 3}, "demo": "\\boxed{1 + 2}"}]
    _, said = printed("data", rows, "--json", "--reward.function", "mine.py:reward")
    assert "1 demos on which the reward failed (ModuleNotFoundError" in said and "wrong" not in said


def test_shots_of_one_prompt_are_counted(workshop, capsys):
    rows = [{"problem": f"say {n % 2}", "answer": n % 2, "demo": "so"} for n in range(3)]
    train(workshop.recipe, ONE_STEP, demos=rows)
    assert "the demos are of only 2 different prompts" in capsys.readouterr().out


def test_a_change_to_an_environment_is_marked(workshop):
    Path("game.py").write_text(
        "class Game:\n    def __init__(self, row): ...\n    def step(self, said): ...\n"
    )
    flags = "--method grpo --rollout.environment game:Game"
    workshop.train(flags, "--steps 1")
    workshop.train(flags, "--steps 2")
    Path("game.py").write_text(Path("game.py").read_text() + "    score = 1\n")
    lines = json_lines(workshop.train(flags, "--steps 3") / "metrics.jsonl")
    assert [line.get("reward_changed") for line in lines] == [None, None, 1]


def test_a_method_cannot_replace_the_runs_metrics(workshop):
    class Mine(Method):
        def after_step(self, step, tally):
            tally.add_values("reward", [7.0])

    with pytest.raises(InputError, match="the method tallies 'reward'"):
        train(workshop.recipe, ONE_STEP, method=Mine)
