"""Defaults that follow other settings, settings that would do nothing, and what a resumed run keeps."""

import inspect
import shutil
from pathlib import Path

import pytest

from fest_fast.cli import main
from fest_fast.methods.refusals import READ_BY
from fest_fast.methods.registry import METHODS
from tests.tiny import load_recipe

from .runs import json_lines, settings
from .test_resume import RELEASED


def refusal(capsys, recipe, *flags):
    assert main(["plan", str(recipe), "--device", "gh200", *flags]) == 2
    return capsys.readouterr().err


def test_the_rate_decays_to_half_of_any_start_and_each_step_shows_it(workshop, capsys):
    run = workshop.train("--optim.lr 1e-6 --steps 4")
    assert [line["lr"] for line in json_lines(run / "metrics.jsonl")] == pytest.approx(
        [1e-6, 7.5e-7, 5e-7, 5e-7], abs=0
    )
    assert "lr 7.5e-07" in capsys.readouterr().out


def test_a_rate_that_would_rise_is_refused(tmp_path, capsys):
    (recipe := tmp_path / "mine.toml").write_text("[optim]\nlr = 1e-5\nfinal_lr = 5e-6")
    assert "final_lr (5e-06) is above optim.lr (1e-06)" in refusal(capsys, recipe, "--optim.lr", "1e-6")
    assert load_recipe("quickstart", ["--optim.lr", "1e-6"]).optim.final_lr == "auto"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sft --loss.importance_cap 2", "policy gradient, which sft does not have"),
        ("spin --loss.importance_cap 2", "policy gradient, which spin does not have"),
        ("fest-dpo --loss.importance_cap 2", "nothing to fest-dpo's term on the demo prompts"),
        ("spin --loss.clip_high 0.1", "policy gradient, which spin does not have"),
        ("sft --loss.entropy_coef 0.1", "rollouts, which sft does not sample"),
        ("cispo --loss.clip_low 0.1", "whose ratio has no floor"),
        ("fest-grpo --loss.dpo_coef 1", "nothing in fest-grpo: it is for fest-dpo, spin"),
        ("quickstart --method grpo --loss.betas 1 1 1", "nothing in grpo"),
        ("grpo --model.teacher t", "does nothing in grpo: it is for distill"),
        ("grpo --data.problems a b --data.weights 1 2 3", "data.problems has 2"),
        ("grpo --data.weights 1", "data.problems has 1"),
        ("distill", "needs model.teacher"),
        ("grpo --reward.function none", "learns from a reward"),
        ("distill --model.teacher t --reward.function none --rollout.resample 1", "there are none"),
        ("sft --loss.overlong_tokens 5", "policy gradient, which sft does not have"),
        ("grpo --loss.overlong_tokens 9000", "cannot be more"),
        ("grpo --log.wandb_name x", "needs a project"),
        ("grpo --steps 3 --epochs 1", "give one"),
        ("grpo --model.lora_alpha 8", "needs model.lora_rank above 0"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(capsys, line, cause):
    assert cause in refusal(capsys, *line.split())


@pytest.mark.parametrize("key", [key for key in READ_BY if key.startswith("loss.")])
def test_a_coefficient_is_refused_for_just_the_methods_that_never_read_it(key):
    for method in METHODS.values():
        reads = any(f"recipe.{key}" in inspect.getsource(each) for each in method.__mro__[:-1])
        assert issubclass(method, READ_BY[key]) == reads, method


def test_one_file_may_serve_several_methods(tmp_path, capsys):
    (recipe := tmp_path / "mine.toml").write_text("[loss]\ndpo_coef = 0.5")
    assert main(["plan", str(recipe), "--device", "gh200", "--method", "grpo"]) == 0
    assert capsys.readouterr().out.startswith("grpo on ")
    assert "does nothing in fest-grpo" in refusal(capsys, recipe)


def test_a_resumed_run_keeps_what_the_command_leaves_out(workshop):
    flags = "--seed 3 --optim.final_lr 1e-4 --checkpoint.keep 5 --optim.micro_batch_tokens 7 --loss.kl_coef 1"
    run = workshop.train(flags, "--steps 1")
    stored = (run / "recipe.toml").read_text()
    # As if another machine had chosen it.
    (run / "recipe.toml").write_text(stored.replace('kernels = "torch"', 'kernels = "triton"'))
    for steps in (2, 3):
        workshop.train(f"--steps {steps}")
        assert (run / "recipe.toml").read_text() == stored.replace("\nsteps = 1", f"\nsteps = {steps}")


def test_a_run_of_the_last_release_goes_on_as_it_was_but_for_the_grader(tmp_path, monkeypatch, capsys):
    """It has system messages in its data, optim.lr 1e-6, and the reward "math"."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    run = Path("a583e4b")
    kept = {path: path.read_bytes() for path in [*run.glob("evals/*/*"), *run.glob("rollouts/*")]}
    for name in ("best", "final", "checkpoints/2"):
        assert main(["export", str(run / name), str(tmp_path / name)]) == 0
    for steps in ("4", "5"):
        assert main(["train", "fest-grpo", "--out", str(run), "--steps", steps]) == 0
    said = capsys.readouterr().out
    assert said.count("the built-in grader had changed") == 1 and "read differently" not in said
    stored = settings(run)
    assert (stored["data.keep_system_messages"], stored["optim.final_lr"]) == (False, 5e-6)
    assert "system" not in json_lines(run / "rollouts/5.jsonl")[0]["prompt"]
    assert {path: path.read_bytes() for path in kept} == kept and not list(run.glob("abandoned*"))
    assert main(["report", str(run)]) == 0
