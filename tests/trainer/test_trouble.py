"""What goes wrong on day two is said once, by name, and nothing is lost."""

import gzip
import json
import os
import re
import shutil
import signal
import sys
from contextlib import suppress
from datetime import date, datetime

import pytest
from safetensors.torch import load_file, save_file

import fest_fast
from fest_fast.cli import main
from fest_fast.methods import Method
from tests.rewards import coin
from tests.tiny import TEMPLATE, save_tiny, tiny_tokenizer

from .runs import assert_same_run, during_step, interrupted, json_lines
from .test_resume import saved

HEALTHY = {"problems/length": 9, "problems/entropy": 0.4, "problems/cut_off": 0.2, "problems/tied": 0.7}
HEALTHY |= {"problems/all_wrong": 0.4, "grad_norms": [1.0, 2.0], "skipped_updates": 0}


def with_a_nan(model):
    tensors = load_file(model / "model.safetensors")
    tensors["model.norm.weight"][0] = float("nan")
    save_file(tensors, model / "model.safetensors")
    return model


def reported_warnings(folder, steps):
    """For a run with these metrics. A test below shows that the trainer gives the same."""
    (folder / "recipe.toml").write_text("")
    lines = (json.dumps({"step": number} | step) + "\n" for number, step in enumerate(steps, 1))
    (folder / "metrics.jsonl").write_text("".join(lines))
    assert main(["report", str(folder), "--out", f"{folder}/report.html"]) == 0
    found = re.findall(r": at step (\d+), (.*)", (folder / "report.html").read_text())
    return [(int(step), text) for step, text in found]


@pytest.mark.parametrize(
    ("change", "setting"),
    [
        ({"problems/tied": 1.0, "problems/all_wrong": 1.0}, "reward.function"),
        ({"problems/tied": 0.97, "problems/all_wrong": 0.1}, "harder data.problems"),
        ({"problems/cut_off": 0.6}, "rollout.max_tokens"),
        ({"problems/entropy": 0.01}, "loss.entropy_coef"),
    ],
)
def test_a_sign_that_lasts_is_said_once_and_one_bad_step_is_not(tmp_path, change, setting):
    ((step, text),) = reported_warnings(
        tmp_path, [HEALTHY | change, *[HEALTHY] * 9, *[HEALTHY | change] * 20]
    )
    assert 10 < step <= 15 and setting in text


def test_occasional_skips_are_shown_and_do_not_stop_a_run(workshop, capsys):
    class Spiky(Method):
        uses_problems, uses_demos = False, True

        def on_demos(self, part, tally):
            self.imitate(part.demos(1e-3 if self.state.get("updates", 0) % 4 else 1e3))

        def after_update(self, tally):
            self.state["updates"] = self.state.get("updates", 0) + 1

    flags = {"out": workshop.folder / "run", "steps": 23, "checkpoint.every": 0, "log.tensorboard": False}
    metrics = fest_fast.train(workshop.recipe, flags, method=Spiky).metrics
    assert [line["skipped_updates"] for line in metrics] == [1, 0] * 11 + [1]
    (warning,) = re.findall("warning: .*", capsys.readouterr().out)
    assert f"{max(metrics[0]['grad_norms']):.3g} is over optim.skip_grad_norm" in warning


def test_the_run_and_its_report_give_the_same_warnings_once_across_a_resume(workshop, capsys):
    """It is stuck in every way, and none of them stops it."""
    flags = "--method grpo --reward.function tests.rewards:nothing --rollout.temperature 0.001"
    for steps in (6, 8):
        run = workshop.train(flags, f"--steps {steps}")
    warnings = re.findall("warning: (.*)", capsys.readouterr().out)
    assert main(["report", str(run), "--out", str(page := run / "report.html")]) == 0
    for warning, sign in zip(warnings, ("equal rewards", "cut off", "entropy"), strict=True):
        assert sign in warning and page.read_text().count(warning) == 1


def test_a_run_that_mostly_skips_stops_and_stops_again(workshop, capsys):
    flags = "--method grpo --steps 20 --checkpoint.every 2 --reward.function tests.rewards:hundred_times_coin"
    first, again = (workshop.refusal(capsys, flags, status=1) for _ in range(2))
    assert first == again and "updates were skipped" in first and "optim.skip_grad_norm" in first
    assert not (workshop.folder / "run/final").exists()


@pytest.mark.parametrize(
    ("method", "cause"), [("sft", "gradient is not finite"), ("grpo", "logits are not finite")]
)
def test_a_broken_weight_gets_one_message(workshop, capsys, tmp_path, method, cause):
    flags = f"--method {method} --model.path {with_a_nan(save_tiny(tmp_path / 'model'))}"
    assert cause in workshop.refusal(capsys, flags, status=1)


@pytest.mark.parametrize("every", [0, 1])
def test_weights_that_diverge_in_the_last_update_are_not_saved(workshop, capsys, every):
    flags = f"--steps 1 --optim.updates_per_step 1 --optim.lr 1e38 --checkpoint.every {every}"
    assert "have diverged" in workshop.refusal(capsys, flags, status=1)
    assert not [*workshop.folder.glob("run/final"), *workshop.folder.glob("run/checkpoints/*")]


def test_weights_that_diverge_on_two_ranks_get_one_message_and_push_out_no_checkpoint(workshop, unbroken):
    first = unbroken("--steps 1")
    flags = f"--start_from {first} --optim.lr 1e38 --optim.final_lr constant --checkpoint.keep 1 --steps 4"
    result = workshop.launch(flags, ranks=2, CUDA_VISIBLE_DEVICES="")
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and "have diverged" in message
    assert saved(workshop.folder / "run") == ["1"]


def test_a_file_that_the_first_rank_cannot_write_ends_both_with_one_message_and_the_step_saved(
    workshop, one_step
):
    (one_step / "evals").write_text("not a folder")
    flags = f"--steps 2 --checkpoint.every 0 --eval.files {workshop.held_out}"
    result = workshop.launch(flags, ranks=2, CUDA_VISIBLE_DEVICES="")
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and "settings.json could not be written" in message
    assert saved(one_step) == ["1", "2"]


def test_output_on_a_full_disk_saves_the_run(workshop, capsys):
    with (
        suppress(OSError),
        open("/dev/full", "w") as full,
        during_step(2, lambda: setattr(sys, "stdout", full)),
    ):
        message = workshop.refusal(capsys, "--steps 99 --checkpoint.every 0", status=141)
    assert "its output (No space left on device)" in message
    assert saved(run := workshop.folder / "run") == [str(len(json_lines(run / "metrics.jsonl")))]


def test_nohup_keeps_a_run_going(workshop):
    flags, before = {"out": workshop.folder / "run"}, signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        run = fest_fast.train(
            workshop.recipe, flags, callbacks=[lambda _: signal.raise_signal(signal.SIGHUP)]
        )
    finally:
        signal.signal(signal.SIGHUP, before)
    assert len(run.metrics) == 3


def test_a_template_that_writes_the_date_resumes_on_a_later_day(workshop, tmp_path):
    model = save_tiny(tmp_path / "model")
    tiny_tokenizer("{{ strftime_now('%y%j') | list | join(' ') }} " + TEMPLATE).save_pretrained(model)
    flags, line = f"--model.path {model} --checkpoint.every 2", 'date = "2001-01-01"\n'
    whole = workshop.train(flags, "--data.date 2001-01-01", out="whole")
    assert line in (whole / "recipe.toml").read_text()
    assert json_lines(whole / "rollouts/1.jsonl")[0]["prompt"].startswith("0 1 0 0 1 ")
    for name in ("run", "released"):
        interrupted(shutil.copytree(whole, tmp_path / name), 2)
    recipe = tmp_path / "released/recipe.toml"  # the last release stored no date, but the file has one
    recipe.write_text(recipe.read_text().replace(line, ""))
    os.utime(recipe, (datetime(2001, 1, 1, 12).timestamp(),) * 2)
    for name in ("run", "released"):
        assert_same_run(workshop.train(flags, out=name), whole)

    today, new = date.today(), workshop.train(flags, "--steps 1", out="new")
    assert f'date = "{today}"\n' in (new / "recipe.toml").read_text()
    assert json_lines(new / "rollouts/1.jsonl")[0]["prompt"].startswith(" ".join(f"{today:%y%j}"))


def test_the_model_may_move_but_its_config_may_not_change(workshop, unbroken, tmp_path, tiny_folder, capsys):
    whole = unbroken("--checkpoint.every 1 --checkpoint.keep 9")
    interrupted(shutil.copytree(whole, tmp_path / "run"), 2)
    model = shutil.copytree(tiny_folder, tmp_path / "moved")
    config = (model / "config.json").read_text()
    (model / "config.json").write_text(config.replace('"silu"', '"gelu"'))
    assert 'hidden_act = "silu" in the model\'s config, not "gelu"' in workshop.refusal(
        capsys, "--model.path", model
    )
    (model / "config.json").write_text(config)
    assert_same_run(workshop.train(f"--model.path {model}/"), whole)


def test_a_run_without_checkpoints_keeps_what_it_wrote(workshop, tiny_folder, capsys):
    run = workshop.train(f"--eval.files {workshop.held_out} --eval.samples 1")
    before = {
        name: (run / name).read_text()
        for name in ("metrics.jsonl", "rollouts/3.jsonl", "evals/3/results.json")
    }
    for name in ("final", "checkpoints"):
        shutil.rmtree(run / name)
    workshop.train(f"--steps 1 --model.path {tiny_folder}/")
    assert f"kept in {run}/abandoned-1" in capsys.readouterr().out
    assert {name: (run / "abandoned-1" / name).read_text() for name in before} == before
    assert len(json_lines(run / "metrics.jsonl")) == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method grpo --rollout.group_size 1", "rollout.group_size above 1"),
        ("--reward.timeout 1e10", "reward.timeout must be"),
        ("--method fest-dpo --loss.dpo_coef 1e300", "loss.dpo_coef is 1e+300"),
        ("--loss.betas 1 1 1e300", "too large for fp32"),
        ("--optim.lr " + "9" * 400, "optim.lr must be"),
        ("--rollout.vllm {a=" + "[" * 5000, "rollout.vllm must be"),
        ("--rollout.vllm {" + "a." * 5000 + "a=1}", "nested too deeply"),
        ("--eval.keep_best true", "eval.files names nothing"),
        ("--data.date tomorrow", "data.date must be like"),
        ("--optim.adam_eps 1e-50", "too small for fp32"),
        ("--model.lora_rank 100000000000", "wider than any layer"),
    ],
    ids=range(11),
)
def test_a_setting_that_cannot_work_gets_one_message(workshop, capsys, flags, cause):
    assert cause in workshop.refusal(capsys, flags)


@pytest.mark.parametrize(
    "text", ["a = " + "[" * 5000 + "]" * 5000, "[" + "a." * 900 + "a]"], ids=["lists", "tables"]
)
def test_a_deeply_nested_recipe_gets_one_message(workshop, capsys, text):
    workshop.recipe.write_text(text)
    assert "nested too deeply" in workshop.refusal(capsys)


def test_start_up_warns_of_a_disk_that_is_too_small(workshop, capsys, monkeypatch):
    run = workshop.train("--checkpoint.every 1")
    assert "warning: the run needs" not in capsys.readouterr().out
    used = sum(path.stat().st_size for name in ("final", "checkpoints") for path in (run / name).rglob("*"))
    for free, warns in ((used, True), (2 * used, False)):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: shutil._ntuple_diskusage(0, 0, free))
        workshop.train("--checkpoint.every 1", out=str(free))
        assert ("warning: the run needs" in capsys.readouterr().out) == warns


def test_compressed_rollouts_hold_the_same_and_are_reported(workshop, unbroken, capsys):
    plain, flags = (
        shutil.copytree(unbroken(), workshop.folder / "plain"),
        "--log.compress_rollouts true --checkpoint.every 2",
    )
    run = interrupted(workshop.train(flags), 2)
    assert (
        gzip.decompress((run / "rollouts/3.jsonl.gz").read_bytes())
        == (plain / "rollouts/3.jsonl").read_bytes()
    )
    pages = []
    for each in (run, plain):
        assert main(["report", str(each), "--out", str(each / "report.html")]) == 0
        pages.append((each / "report.html").read_text().partition("Step 1")[2])
    assert (
        pages[0] == pages[1] and json_lines(plain / "rollouts/3.jsonl")[0]["prompt"].split()[-2] in pages[0]
    )
    workshop.train("--log.compress_rollouts false")
    assert sorted(path.name for path in (run / "rollouts").iterdir()) == [
        "1.jsonl.gz",
        "2.jsonl.gz",
        "3.jsonl",
    ]
    (run / "rollouts/1.jsonl.gz").write_bytes((run / "rollouts/1.jsonl.gz").read_bytes()[:99])
    assert main(["report", str(run), "--out", str(run / "report.html")]) == 2
    assert "1.jsonl.gz is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("rank", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_best_is_the_model_with_the_highest_score(workshop, tmp_path, rank):
    flags = {"eval.files": [workshop.held_out], "eval.every": 1, "eval.keep_best": True, "eval.samples": 3}
    flags |= {"model.lora_rank": rank, "checkpoint.every": 1, "checkpoint.keep": 9}

    def train(steps, changes=(), out=tmp_path / "run"):
        def reward(response, answer, prompt):
            if prompt.startswith("<s> user say"):  # one to train on
                return coin(response, answer)
            step = (out / "metrics.jsonl").read_text().count("\n")
            return int(answer) < [2, 1, 3, 6, 4, 6, 5, 1][step]  # so many of the ten are right

        given = flags | {"out": out, "steps": steps} | dict(changes)
        return fest_fast.train(workshop.recipe, given, reward=reward).path

    for steps in (3, 6):
        run = train(steps)
    step = json.loads((run / "best/best.json").read_text())["step"]
    assert step == 3
    out = fest_fast.export(run / f"checkpoints/{step}", tmp_path / "out")
    assert (out / "model.safetensors").read_bytes() == (run / "best/model.safetensors").read_bytes()
    assert_same_run(run, train(6, {"eval.keep_best": False}, tmp_path / "whole"))

    (run / "best").rename(run / ".best.whole")  # as a kill in the middle of replacing it does
    train(7, {"eval.samples": 2})
    assert (run / f"best-{step}/model.safetensors").read_bytes() == (out / "model.safetensors").read_bytes()
    assert json.loads((run / "best/best.json").read_text())["step"] == 7
