import json
import os

import pytest

from fest_fast.cli import main
from tests.commands import in_use
from tests.trainer.runs import assert_same_run, interrupted, json_lines

QUICK = "--steps 2 --method grpo --reward.function math --eval.samples 1"  # where only the folder matters


@pytest.fixture
def evaluating(workshop):
    return f"--steps 5 --eval.files {workshop.held_out} --eval.every 2 --eval.max_tokens 12"


def test_evaluating_changes_nothing_and_gives_what_the_command_gives(workshop, evaluating):
    run = workshop.train(evaluating)
    assert_same_run(run, workshop.train("--steps 5", out="plain"))
    assert sorted(path.name for path in (run / "evals").iterdir()) == ["0", "2", "4", "5"]
    for line in json_lines(run / "metrics.jsonl"):
        if line["step"] in (1, 3):
            assert "eval/avg" not in line
            continue
        results = json.loads((run / f"evals/{line['step']}/results.json").read_text())
        assert (line["eval/avg"], line["eval/data/pass"]) == (results["mean"]["avg"], results["mean"]["pass"])
        assert 0 < line["seconds/eval"] < line["seconds"]

    alone = workshop.folder / "alone"
    assert (
        main(
            [
                "eval",
                str(run),
                str(workshop.held_out),
                "--out",
                str(alone),
                "--engine",
                "transformers",
            ]
        )
        == 0
    )
    assert json_lines(alone / "responses.jsonl") == json_lines(run / "evals/5/responses.jsonl")
    assert max(row["tokens"] for row in json_lines(alone / "responses.jsonl")) == 12


SIGNALLING = """
import os, signal
from tests.rewards import coin

def reward(response, answer):
    if os.path.exists("{folder}/run/evals/2") and not os.path.exists("{folder}/signalled"):
        open("{folder}/signalled", "w").close()
        os.kill({pid}, signal.SIGTERM)
    return coin(response, answer)
"""


def test_a_signal_during_an_evaluation_loses_neither_it_nor_its_step(workshop, evaluating, capsys):
    (own := workshop.folder / "own.py").write_text(SIGNALLING.format(folder=workshop.folder, pid=os.getpid()))
    evaluating += f" --steps 3 --eval.samples 2 --reward.function {own}:reward"
    assert main(workshop.arguments(evaluating)) == 143
    assert "step 2 is saved" in capsys.readouterr().err
    assert_same_run(workshop.train(evaluating), workshop.train(evaluating, out="whole"))


def test_a_bad_evaluation_file_is_refused_before_any_training(workshop, capsys):
    assert "no such file" in workshop.refusal(capsys, "--eval.files absent.jsonl")
    assert "eval.files names nothing" in workshop.refusal(capsys, "--eval.every 2")
    assert not (workshop.folder / "run").exists()


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_evaluation_that_fails_loses_no_step(workshop, ranks):
    (evals := workshop.train(QUICK, "--steps 1") / "evals").write_text("in the way")
    flags = f"--steps 3 --checkpoint.every 0 --eval.files {workshop.held_out}"
    result = workshop.launch(QUICK, flags, ranks=ranks, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 1 and result.stderr.count("evals/3/settings.json could not be written") == 1
    assert (evals.parent / "checkpoints/3").is_dir()


def test_another_models_step_0_is_not_kept(workshop, evaluating):
    run = interrupted(workshop.train(evaluating, QUICK, "--steps 1"), 0)
    (run / "metrics.jsonl").write_text("")
    assert not list((workshop.train(QUICK, "--steps 1 --model.rope_theta 7") / "evals").iterdir())


def test_a_resume_removes_what_a_kill_left_in_its_own_evaluations_alone(workshop, evaluating):
    run = interrupted(workshop.train(evaluating, QUICK, "--checkpoint.every 1 --checkpoint.keep 5"), 1)
    (theirs := run / "evals/1").mkdir()
    for path in (run / "evals/2/.settings.json.partial", theirs / ".results.json.partial"):
        path.touch()
    with in_use(theirs):
        workshop.train(evaluating, QUICK)
    assert list(run.rglob(".*.partial")) == [theirs / ".results.json.partial"]
