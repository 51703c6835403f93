"""What goes wrong on day two is said once, by name, and nothing is lost."""

import gzip
import json
import shutil
import signal
import sys
from contextlib import suppress
from datetime import date

import pytest
from safetensors.torch import load_file, save_file

import fest_fast
from fest_fast.cli import main
from fest_fast.evaluation.folder import EvalFolder
from fest_fast.run import folder
from fest_fast.run.health import Health
from tests.tiny import TEMPLATE, save_tiny, tiny_tokenizer

from .runs import assert_same_run, interrupted, json_lines
from .test_resume import saved

HEALTHY = {"problems/length": 9, "problems/entropy": 0.4, "problems/cut_off": 0.2, "problems/tied": 0.7}
HEALTHY |= {"problems/all_wrong": 0.4, "grad_norms": [1.0, 2.0], "skipped_updates": 0}


def with_a_nan(model):
    tensors = load_file(model / "model.safetensors")
    tensors["model.norm.weight"][0] = float("nan")
    save_file(tensors, model / "model.safetensors")
    return model


@pytest.mark.parametrize(
    ("change", "setting"),
    [
        ({"problems/tied": 1.0, "problems/all_wrong": 1.0}, "reward.function"),
        ({"problems/tied": 0.97, "problems/all_wrong": 0.1}, "harder data.problems"),
        ({"problems/cut_off": 0.6}, "rollout.max_tokens"),
        ({"problems/entropy": 0.01}, "loss.entropy_coef"),
    ],
)
def test_a_sign_that_lasts_is_said_once_and_one_bad_step_is_not(change, setting):
    health, steps = Health(), [HEALTHY | change, *[HEALTHY] * 9, *[HEALTHY | change] * 20]
    said = [(n, text) for n, step in enumerate(steps, 1) for text in health.note(step | {"step": n})]
    ((step, text),) = said
    assert 10 < step <= 15 and setting in text
    assert not health.reason_to_stop(is_last_step=True)


def test_occasional_skips_are_shown_and_do_not_stop_a_run():
    health, skip = Health(), {"grad_norms": [1.0, 99.0], "skipped_updates": 1}
    for step in range(1, 60):
        health.note(HEALTHY | {"step": step} | (skip if step % 2 else {}))
        assert not health.reason_to_stop(is_last_step=True)
    assert (
        list(health.warnings) == ["skipped"]
        and "99 is over optim.skip_grad_norm" in health.warnings["skipped"]
    )


def test_the_run_and_its_report_give_the_same_warning_once_across_a_resume(workshop, capsys):
    for steps in (6, 8):
        run = workshop.train(f"--method grpo --reward.function tests.rewards:nothing --steps {steps}")
    (warning,) = [line for line in capsys.readouterr().out.splitlines() if "equal rewards" in line]
    assert main(["report", str(run), "--out", str(page := run / "report.html")]) == 0
    assert page.read_text().count(warning.removeprefix("warning: ")) == 1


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


def test_weights_that_diverge_on_two_ranks_get_one_message_and_push_out_no_checkpoint(workshop):
    first = workshop.train("--steps 1", out="first")
    flags = f"--start_from {first} --optim.lr 1e38 --optim.final_lr constant --checkpoint.keep 1 --steps 4"
    result = workshop.launch(flags, ranks=2, CUDA_VISIBLE_DEVICES="")
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and "have diverged" in message
    assert saved(workshop.folder / "run") == ["1"]


def test_a_file_that_the_first_rank_cannot_write_ends_both_with_one_message_and_the_step_saved(workshop):
    run = workshop.train("--steps 1")
    (run / "evals").write_text("not a folder")
    flags = f"--steps 2 --checkpoint.every 0 --eval.files {workshop.held_out}"
    result = workshop.launch(flags, ranks=2, CUDA_VISIBLE_DEVICES="")
    (message,) = result.stderr.splitlines()
    assert result.returncode == 1 and "settings.json could not be written" in message
    assert saved(run) == ["1", "2"]


def test_output_on_a_full_disk_saves_the_run(workshop, capsys, monkeypatch):
    log_metrics = folder.RunFolder.log_metrics
    with suppress(OSError), open("/dev/full", "w") as full:

        def then_full(self, metrics):
            log_metrics(self, metrics)
            monkeypatch.setattr(sys, "stdout", full)

        monkeypatch.setattr(folder.RunFolder, "log_metrics", then_full)
        message = workshop.refusal(capsys, "--steps 99 --checkpoint.every 0", status=141)
        monkeypatch.undo()
    assert "its output (No space left on device)" in message
    assert saved(run := workshop.folder / "run") == [str(len(json_lines(run / "metrics.jsonl")))]


def test_nohup_keeps_a_run_going(workshop, monkeypatch):
    monkeypatch.setattr(Health, "note", lambda *_: signal.raise_signal(signal.SIGHUP) or [])
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert len(json_lines(workshop.train() / "metrics.jsonl")) == 3
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.parametrize("released", [False, True], ids=["", "begun by the last release"])
def test_a_template_that_writes_the_date_resumes_tomorrow(workshop, tmp_path, monkeypatch, released):
    model = save_tiny(tmp_path / "model")
    tiny_tokenizer("{{ strftime_now('%j') | list | join(' ') }} " + TEMPLATE).save_pretrained(model)
    flags, today = f"--model.path {model} --checkpoint.every 2", date.today()
    whole = workshop.train(flags, out="whole")
    run = interrupted(shutil.copytree(whole, tmp_path / "run"), 2)
    line, recipe = f'date = "{today}"\n', run / "recipe.toml"
    assert line in recipe.read_text()
    recipe.write_text(recipe.read_text().replace(line, "" if released else line))
    monkeypatch.setattr(folder, "date", type("Tomorrow", (date,), {"today": lambda: date(2099, 1, 1)}))
    assert_same_run(workshop.train(flags), whole)
    later = workshop.train(flags, "--steps 1", out="later")
    assert json_lines(later / "rollouts/1.jsonl")[0]["prompt"].startswith("0 0 1 ")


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


@pytest.mark.parametrize("flags", ["", pytest.param("--model.lora_rank 2", marks=pytest.mark.slow)])
def test_best_is_the_model_with_the_highest_score(workshop, tmp_path, monkeypatch, flags):
    flags += f" --eval.files {workshop.held_out} --eval.every 1 --eval.keep_best true --eval.samples 3"
    flags += " --checkpoint.every 1 --checkpoint.keep 9"
    finish, scores = EvalFolder.finish, [0.2, 0.1, 0.3, 0.6, 0.4, 0.6, 0.5, 0.1]

    def with_chosen_scores(self):
        results = finish(self)
        return results | {"mean": results["mean"] | {"avg": scores[results["step"]]}}

    monkeypatch.setattr(EvalFolder, "finish", with_chosen_scores)
    for steps in (3, 6):
        run = workshop.train(flags, f"--steps {steps}")
    step = json.loads((run / "best/best.json").read_text())["step"]
    assert step == 3
    out = fest_fast.export(run / f"checkpoints/{step}", tmp_path / "out")
    assert (out / "model.safetensors").read_bytes() == (run / "best/model.safetensors").read_bytes()
    assert_same_run(run, workshop.train(flags, "--steps 6 --eval.keep_best false", out="whole"))

    (run / "best").rename(run / ".best.whole")  # as a kill in the middle of replacing it does
    workshop.train(flags, "--steps 7 --eval.samples 2")
    assert (run / f"best-{step}/model.safetensors").read_bytes() == (out / "model.safetensors").read_bytes()
    assert json.loads((run / "best/best.json").read_text())["step"] == 7
