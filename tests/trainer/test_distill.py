"""The method `distill`, and the length penalty. test_methods.py has what every method is held to."""

import json
import shutil

import pytest

from fest_fast.cli import main
from tests.families import save_family
from tests.tiny import WORDS, save_tiny, tiny_tokenizer

from .parts import sweep
from .replay import LOUD, assert_replays
from .runs import assert_same_run, interrupted, json_lines

FLAGS = f"{LOUD} --method distill --steps 2 --log.tensorboard false"
OPTIONS = {
    "gspo": "--loss.objective gspo --loss.average sequences --loss.kl_coef 0.3 --loss.keep_tied 0.5",
    "cispo": "--loss.objective cispo --loss.importance_cap 2 --loss.mask_cut_off true --model.lora_rank 2",
    "triton": "--model.kernels triton --loss.advantage standardised --optim.offload_reference true",
}


@pytest.mark.parametrize("name", sweep(OPTIONS, quick=["gspo", "cispo"]))
def test_every_objective_follows_the_formula(workshop, name):
    metrics = assert_replays(workshop.train(FLAGS, OPTIONS[name]))
    assert name == "cispo" or any(line["problems/clip_fraction"] for line in metrics)
    assert all(line["problems/teacher_kl"] > 0 for line in metrics)


def test_with_no_reward_and_no_golds_the_teachers_term_stands_alone(workshop, capsys):
    rows = [{"problem": f"say {n}"} for n in range(8)]
    (workshop.folder / "data.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    teacher = save_family(workshop.folder / "padded", "bloom", vocab_size=len(WORDS) + 9)
    alone = "--reward.function none --rollout.group_size 1 --loss.entropy_coef 0 --steps 5 --optim.lr 1e-3"
    run = workshop.train(FLAGS, alone, f"--model.teacher {teacher}")
    assert {line["reward"] for line in assert_replays(run)} == {0}
    assert "equal rewards" not in capsys.readouterr().out
    assert main(["eval", str(run), str(workshop.held_out)]) == 2
    assert "needs a reward" in capsys.readouterr().err
    assert main(["report", str(run), "--out", str(page := workshop.folder / "page.html")]) == 0
    assert "no reward" in page.read_text() and "wrong · reward" not in page.read_text()


def test_a_run_resumes_with_a_moved_teacher_and_refuses_another(workshop, capsys):
    whole = workshop.train(FLAGS, "--checkpoint.every 1", out="whole")
    run = interrupted(shutil.copytree(whole, workshop.folder / "run"), 1)
    other = save_tiny(workshop.folder / "other")
    assert "another teacher" in workshop.refusal(capsys, FLAGS, f"--model.teacher {other}")
    moved = workshop.teacher.rename(workshop.folder / "moved")
    workshop.train(FLAGS, f"--model.teacher {moved}")
    assert_same_run(run, whole)


def test_a_teacher_that_cannot_read_the_policys_tokens_is_refused(workshop, capsys):
    short = save_tiny(workshop.folder / "short", max_position_embeddings=20)
    assert "past model.teacher's 20" in workshop.refusal(capsys, FLAGS, f"--model.teacher {short}")
    assert "model.teacher: ./absent is not" in workshop.refusal(capsys, FLAGS, "--model.teacher ./absent")
    (tokenizer := tiny_tokenizer()).add_tokens(["more"])
    tokenizer.save_pretrained(workshop.teacher)
    assert "has another tokenizer" in workshop.refusal(capsys, FLAGS)
    assert not (workshop.folder / "run").exists()


@pytest.mark.slow
def test_two_ranks_with_and_without_sharding(workshop):
    ways = {"plain": "", "sharded": "--optim.shard true --loss.kl_coef 0.3 --optim.micro_batch_tokens 20"}
    workshop.on_two_ranks(FLAGS, ways)
    for name in ways:
        assert_replays(workshop.folder / name)


def test_the_length_penalty_changes_the_advantages_and_nothing_else(workshop):
    flags = (
        f"{LOUD} --method luffy --loss.overlong_tokens 4 --loss.keep_tied 0.01 --steps 1 --rollout.prompts 8"
    )
    (line,) = assert_replays(run := workshop.train(flags, "--reward.function tests.rewards:nothing"))
    assert (line["reward"], line["problems/tied"]) == (0, 1)
    rows = json_lines(run / "rollouts/1.jsonl")
    assert {row["reward"] for row in rows} == {0} and {5, 9} < {
        max(len(row["response_ids"]), 5) for row in rows
    }
