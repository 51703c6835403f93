"""No score outlives the weights or the reward that gave it."""

import json
from pathlib import Path

import pytest
from peft import LoraConfig, get_peft_model

from fest_fast import evaluate
from fest_fast.cli import main
from tests.tiny import save_tiny, tiny_model
from tests.trainer.runs import interrupted, json_lines


@pytest.fixture(autouse=True)
def in_the_workshop(workshop, monkeypatch):
    monkeypatch.chdir(workshop.folder)


def responses(model, workshop, out=None):
    """Of each evaluation so far."""
    evaluate(model, workshop.held_out, {"engine": "transformers", "max_tokens": 5, "samples": 2}, out=out)
    return [[row["response"] for row in json_lines(x)] for x in Path().glob("evals/*/responses.jsonl")]


def write_reward(value, module="mine"):
    Path(f"{module}.py").write_text(f"def reward(response, answer):\n    return {value}\n")


def read(path):
    return json.loads(path.read_text())


def test_a_hub_model_is_sampled_again_once_it_has_a_new_revision(workshop, monkeypatch):
    """From a cache of the test's own."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(workshop.folder))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (refs := workshop.folder / "models--us--model/refs").mkdir(parents=True)
    for revision, spread in (("0" * 40, 0.1), ("1" * 40, 1.0)):
        snapshot = save_tiny(refs.parent / "snapshots" / revision, initializer_range=spread)
        (refs / "main").write_text(revision)
        responses("us/model", workshop)
        (snapshot / "README.md").touch()  # a later download is no new revision
    first, second = responses("us/model", workshop)
    assert first != second


def test_an_adapter_is_sampled_again_once_its_base_has_changed(workshop):
    base = tiny_model()
    base.name_or_path = str(save_tiny(workshop.folder / "base"))
    get_peft_model(base, LoraConfig(r=2, target_modules=["q_proj"])).save_pretrained("adapter")
    responses("adapter", workshop)
    save_tiny(workshop.folder / "base", initializer_range=1.0)
    first, second = responses("adapter", workshop)
    assert first != second


def test_a_run_that_is_begun_again_with_a_mended_reward_has_its_score_at_step_0(workshop):
    Path("mine.py").write_text("from helper import reward\n")
    write_reward(0, "helper")
    flags = f"--steps 1 --reward.function mine:reward --eval.files {workshop.held_out} --eval.every 1"
    run = interrupted(workshop.train(flags), 0)
    (run / "metrics.jsonl").write_text("")
    write_reward(1.0, "helper")
    assert read(workshop.train(flags) / "evals/0/results.json")["mean"]["avg"] == 1


def test_a_score_of_the_old_reward_does_not_keep_its_model_the_best(workshop, capsys):
    flags = f"--reward.function mine:reward --eval.files {workshop.held_out} --eval.keep_best true"
    write_reward(1)
    workshop.train(flags, "--steps 1 --eval.every 1")
    write_reward("len(response) % 2")
    run = workshop.train(flags, "--steps 2")
    best, earlier = read(run / "best/best.json"), read(run / "best-0/best.json")
    assert (best["step"], earlier["avg"]) == (2, 1) and best["avg"] < 1
    assert main(["report", str(run / "evals/1"), str(run / "evals/2")]) == 0
    assert "the reward's code differs" in capsys.readouterr().out
