"""A reward of one's own, through training, `eval`, `data` and the report."""

import json
import re
from statistics import fmean

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fest_fast import evaluate, train
from fest_fast.cli import main
from tests.tiny import BOS, EOS, OTHER_EOS, tiny_tokenizer

from .runs import json_lines

GRADED = "--reward.function tests.rewards:graded_by_row"


@pytest.fixture
def without_golds(workshop):
    rows = [{"problem": f"say {n}", "demo": "so so", "Wanted": 2 if n else 1} for n in range(10)]
    (path := workshop.folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    workshop.held_out.write_text(path.read_text().replace('"say', '"so'))
    return path


def test_the_function_sees_what_was_sampled(workshop):
    log = str(workshop.folder / "calls.jsonl")

    def note(response, answer, row, prompt, response_ids, cut_off):
        with open(log, "a") as file:
            print(json.dumps([response, answer, row["problem"], prompt, response_ids, cut_off]), file=file)
        return 0

    flags = {"steps": 1, "out": workshop.folder / "run", "reward.workers": 1, "eval.samples": 2}
    run = train(workshop.recipe, flags | {"eval.files": workshop.held_out}, reward=note)
    calls, tokenizer = json_lines(log), tiny_tokenizer()
    for response, answer, problem, prompt, ids, cut_off in calls:
        assert cut_off == (ids[-1] not in (EOS, OTHER_EOS))
        assert response == tokenizer.decode(ids if cut_off else ids[:-1])
        assert (prompt, answer) == (f"<s> user {problem} bot", problem[-1])
    assert {cut_off for *_, cut_off in calls} == {True, False}
    assert any(BOS in ids for *_, ids, _ in calls)  # a special token
    logged = json_lines(run.path / "rollouts/1.jsonl") + json_lines(run.path / "evals/1/responses.jsonl")
    assert {row["response"] for row in logged} == {response for response, *_ in calls}


def test_graded_rewards_and_their_parts_are_shown_throughout(workshop, without_golds, capsys):
    run = workshop.train(GRADED, "--steps 2 --reward.right_at 0.9 --eval.files", workshop.held_out)
    assert "warning" not in capsys.readouterr().out
    metrics, rollouts = json_lines(run / "metrics.jsonl")[-1], json_lines(run / "rollouts/2.jsonl")
    for key, stream in [("reward/words", "problems"), ("demos/reward/words", "demos")]:
        words = [len(row["response"].split()) for row in rollouts if row["stream"] == stream]
        assert metrics[key] == pytest.approx(fmean(words))
    assert metrics["problems/all_wrong"] < 1
    (events,) = run.rglob("events.out.*")
    assert {"reward/words", "eval/reward"} <= set(EventAccumulator(str(events)).Reload().Tags()["scalars"])

    mean = evaluate(run, without_golds, {"samples": 2})["mean"]  # at the run's own threshold
    assert 0 < mean["avg"] < 1
    assert mean["reward"] == pytest.approx(0.05 + 0.9 * mean["avg"])
    assert f"{mean['reward']:.3f}" in capsys.readouterr().out.splitlines()[-1]

    assert main(["report", str(run), "--out", str(page := workshop.folder / "report.html")]) == 0
    for text in ("mean of this part", "Held-out reward", "<th>reward/words</th>", 'class="better"'):
        assert text in page.read_text()


def test_rewards_that_never_reach_the_threshold_get_one_warning(workshop, without_golds, capsys):
    run = workshop.train(GRADED, "--steps 2")
    assert capsys.readouterr().out.count("0.05 to 0.95, and none counts as right") == 1
    evaluate(run, without_golds, {"samples": 1})
    assert "lower reward.right_at" in capsys.readouterr().out
    without_golds.write_text(without_golds.read_text().replace('"Wanted": 1', '"Wanted": 3'))
    assert "data" in workshop.refusal(capsys, GRADED, "--steps 3")


def test_the_threshold_is_not_blamed_for_rewards_of_0_and_1(workshop, capsys):
    by_step, warned = [(0, 0), (1, 1), (0, 1), (-1, -1), (1, 5)], []
    (done := workshop.folder / "done").write_text("0")

    def reward(response, answer):
        return by_step[int(done.read_text())][int(answer) % 2]

    def after_step(metrics):
        done.write_text(str(metrics["step"]))
        warned.append(re.findall(r"\w+ reward.right_at", capsys.readouterr().out))

    flags = {"out": workshop.folder / "run", "method": "grpo", "steps": 5, "checkpoint.every": 0}
    flags |= {"rollout.prompts": 10, "rollout.max_tokens": 1}
    train(workshop.recipe, flags, reward=reward, callbacks=[after_step])
    assert warned == [[], [], [], [], ["raise reward.right_at"]]


def test_a_function_that_raises_is_located_once(workshop, capsys):
    workshop.train("--reward.function tests.rewards:fails_on_9 --rollout.prompts 10 --steps 2")
    assert capsys.readouterr().out.count("rewards.py, line ") == 1


@pytest.mark.parametrize("with_model", [False, True])
def test_data_runs_the_reward_on_the_demos(without_golds, tiny_folder, capsys, with_model):
    flags = [*GRADED.split(), "--reward.right_at", "0.9", *["--model", str(tiny_folder)] * with_model]
    assert main(["data", str(without_golds), *flags]) == 0
    out = capsys.readouterr().out
    assert "9 of 10 demos pass" in out
    assert "means: reward 0.86, words 2" in out
    assert "warning: the reward fails 1 of the demos" in out


def test_a_run_from_before_the_setting_goes_on_without_special_tokens(workshop, one_step):
    def texts(path):
        return " ".join(row["response"] for row in json_lines(path))

    run = one_step
    assert "<s>" in texts(run / "rollouts/1.jsonl")
    recipe = run / "recipe.toml"
    assert "special_tokens = true" in recipe.read_text()
    recipe.write_text(recipe.read_text().replace("special_tokens = true", ""))
    evaluate(run, workshop.folder / "data.jsonl", out=workshop.folder / "eval")
    workshop.train("--steps 2")
    assert any(BOS in row["response_ids"] for row in json_lines(run / "rollouts/2.jsonl"))
    assert "<s>" not in texts(run / "rollouts/2.jsonl") + texts(workshop.folder / "eval/responses.jsonl")
