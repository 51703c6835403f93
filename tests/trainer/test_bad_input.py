"""Bad input gets one line and exit 2, before a run's folder is made."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from fest_fast.cli import main


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--optim.lrr 1", "no setting optim.lrr; did you mean optim.lr?"),
        ("--max_tokens 1", "did you mean rollout.max_tokens?"),
        ("--steps many", 'steps must be a whole number (1 or more), not "many"'),
        ("--steps 2.5", "not 2.5"),
        ("--steps 0", "not 0"),
        ("--steps true", "not true"),
        ("--steps", "--steps needs a value"),
        ("--optim.lr nan", "optim.lr must be a number (0 or more), not nan"),
        ("--rollout.temperature 0", "above 0"),
        ("--loss.betas 1 2", "a list of 3"),
        ("--model.dtype float16", '"auto" or "bfloat16" or "float32"'),
        ("--method ppo", "no method 'ppo'"),
        ("--data.problems absent.jsonl", "absent.jsonl: there is no such file"),
        ("--data.demos absent.jsonl", "absent.jsonl: there is no such file"),
        ("--data.problems /", "Is a directory"),
        ("--model.path ./absent", "./absent is not a folder with a config.json"),
        ("--model.path a/b/c", "cannot load the config of a/b/c"),
        ("--data.shots 11", "has only 10 demos"),
        ("--data.shots 5 --rollout.max_tokens 2", "only 2 demos that fit; 8 more are over"),
        ("--data.max_prompt_tokens 2", "every prompt is over"),
        ("--rollout.prompts 5", "rollout.prompts (5) does not divide"),
        ("--rollout.demo_prompts 3", "rollout.demo_prompts (3) does not divide"),
        ("--rollout.demo_prompts 0", "needs rollout.demo_prompts above 0"),
        ("--reward.function absent:grade", "No module named 'absent'"),
        ("--out /dev/null/run", "not a folder"),
    ],
)
def test_a_bad_flag(workshop, capsys, flags, cause):
    assert cause in workshop.refusal(capsys, flags)
    assert not (workshop.folder / "run").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[optim]\nlearning_rate = 1", "recipe.toml: there is no setting optim.learning_rate"),
        ("[optimiser]\nlr = 1", "did you mean optim.lr?"),
        ('steps = "3"', 'recipe.toml: steps must be a whole number (1 or more), not "3"'),
        ('model = "gpt2"', "did you mean model.path?"),
        ("steps = ", "line 1"),
    ],
)
def test_a_bad_recipe(workshop, capsys, text, cause):
    workshop.recipe.write_text(text + "\n")
    assert cause in workshop.refusal(capsys)


def test_a_missing_recipe_lists_ours(capsys):
    assert main(["train", "absent.toml"]) == 2
    assert "paper, quickstart), nor a method's name (fest-grpo, fest-dpo, " in capsys.readouterr().err


def test_a_file_with_no_demos_serves_grpo_alone(workshop, capsys):
    (workshop.folder / "data.jsonl").write_text('{"problem": "say 1", "answer": 1}\n')
    assert "data.jsonl has no demos" in workshop.refusal(capsys)
    assert (workshop.train("--method grpo --steps 1") / "final").is_dir()


def test_a_model_with_parts_missing_is_refused(workshop, capsys, tmp_path, tiny_folder):
    model = shutil.copytree(tiny_folder, tmp_path / "m")
    tensors = load_file(model / "model.safetensors")
    save_file({k: v for k, v in tensors.items() if k != "model.norm.weight"}, model / "model.safetensors")
    assert "such as model.norm.weight" in workshop.refusal(capsys, "--model.path", model)
    (model / "model.safetensors").unlink()
    assert "cannot load the weights" in workshop.refusal(capsys, "--model.path", model)
    for path in model.glob("tokenizer*"):
        path.unlink()
    assert "tokenizer" in workshop.refusal(capsys, "--model.path", model)


@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU needs no interpreter")
def test_triton_without_a_gpu_asks_for_the_interpreter(workshop, capsys, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET")
    assert "TRITON_INTERPRET=1" in workshop.refusal(capsys, "--model.kernels triton")


def test_a_finished_run_is_never_overwritten(workshop, capsys):
    run = workshop.train("--steps 1")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    for flags in ("--steps 1", "--steps 1 --seed 1"):
        assert "holds a finished run" in workshop.refusal(capsys, flags)
    assert before == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


def test_a_folder_of_other_files_is_left_alone(workshop, capsys):
    # It has a recipe.toml, as a run's folder does, but the user wrote that one.
    before = workshop.recipe.read_text()
    assert "not a run's" in workshop.refusal(capsys, "--out", workshop.folder)
    assert workshop.recipe.read_text() == before


def test_a_grader_that_mostly_fails_stops_the_run(workshop, capsys):
    message = workshop.refusal(capsys, "--reward.function tests.rewards:obey", status=1)
    assert "grading failed" in message
    assert "could not convert string to float" in message


def test_a_generation_config_that_cannot_be_saved_loses_no_run(workshop, tmp_path, tiny_folder):
    model = shutil.copytree(tiny_folder, tmp_path / "m")
    (model / "generation_config.json").write_text('{"temperature": 0.5, "eos_token_id": [1, 2]}')
    run = workshop.train("--steps 1 --model.path", model)
    saved = json.loads((run / "final/generation_config.json").read_text())
    assert (saved["eos_token_id"], saved["temperature"]) == ([1, 2], 0.5)
