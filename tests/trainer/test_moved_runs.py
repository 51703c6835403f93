"""A run's folder is moved, copied and added to, and what it shares names no place on the disk."""

import json
import shutil
from pathlib import Path

import pytest

from fest_fast import InputError, evaluate, train
from fest_fast.cli import main
from tests.tiny import TEMPLATE, tiny_model, tiny_tokenizer

from .runs import SHORT, json_lines, settings

pytestmark = pytest.mark.usefixtures("in_the_workshop")


def steps(run):
    return [line["step"] for line in json_lines(Path(run, "metrics.jsonl"))]


def test_a_copys_recipe_trains_the_copy(workshop):
    shutil.copytree(run := workshop.train("--steps 1"), "copy")
    assert main(["train", "copy/recipe.toml", "--steps", "2"]) == 0
    assert (steps(run), steps("copy")) == ([1], [1, 2])


def test_a_branch_resumes_once_its_parent_template_and_reward_have_moved(workshop, capsys):
    workshop.train("--steps 1", out="old/parent")
    Path("old/own.jinja").write_text(TEMPLATE + " so")
    Path("old/mine.py").write_text("def reward(response, answer):\n    return len(response) % 2\n")
    flags = "--start_from {0}/parent --data.template {0}/own.jinja --reward.function {0}/mine.py:reward"
    workshop.train(flags.format("old"), "--steps 2")
    Path("old").rename("new")
    Path("new/own.jinja").write_text(TEMPLATE + " say")
    assert "trained on other data" in workshop.refusal(capsys, flags.format("new"))
    Path("new/own.jinja").write_text(TEMPLATE + " so")
    Path("data.jsonl").unlink()
    assert steps(workshop.train(flags.format("new"))) == [2, 3]


def test_what_was_held_out_stays_so_when_other_files_are_evaluated(workshop):
    rows = Path("data.jsonl").read_text().splitlines(keepends=True)
    for steps, row in ((1, 0), (2, 1), (5, 2)):
        Path(f"{row}.jsonl").write_text(rows[row])
        run = workshop.train(f"--method grpo --steps {steps} --eval.files {row}.jsonl --eval.samples 1")
    trained = {row["answer"] for step in (3, 4, 5) for row in json_lines(run / f"rollouts/{step}.jsonl")}
    assert trained == set("3456789")


def test_a_users_dated_copy_is_no_step_and_no_evaluation_goes_where_the_run_deletes(workshop):
    run = workshop.train("--steps 1")
    shutil.copytree(run / "final", copy := run / "final-20261230")
    workshop.train("--steps 2")
    assert [evaluate(model, workshop.held_out, SHORT)["step"] for model in (run, copy)] == [2, None]
    for place in ("best/test", "checkpoints/2/test"):
        with pytest.raises(InputError, match="a run deletes"):
            evaluate(workshop.model, workshop.held_out, SHORT, out=run / place)


def test_a_model_in_memory_moves_with_its_run_and_is_no_other_runs(workshop):
    Path("recipe.toml").write_text(Path("recipe.toml").read_text().replace("\npath =", "\n# path ="))
    given = {"model": tiny_model(initializer_range=1.0), "tokenizer": tiny_tokenizer()}
    with pytest.raises(InputError):
        train("recipe.toml", {"out": "run", "data.shots": 99}, **given)
    workshop.train("--steps 1 --model.path", workshop.model)
    assert steps(workshop.train("--steps 2")) == [1, 2]
    train("recipe.toml", {"out": "given", "steps": 1}, **given).path.rename("moved")
    assert steps(train("moved/recipe.toml", {"steps": 2}).path) == [1, 2]


def test_results_name_neither_a_linked_home_nor_the_folders_above_a_benchmark(workshop, monkeypatch):
    shutil.copytree(workshop.model, "alice/model")
    Path("home").symlink_to("alice")
    monkeypatch.setenv("HOME", str(workshop.folder / "home"))
    for name in ("gsm8k", "math"):
        shutil.copytree(workshop.held_out.parent, f"alice/{name}/test")
    results = evaluate("~/model", "alice/*/test/data.jsonl", SHORT)
    assert [*results["benchmarks"]] == ["gsm8k/test/data.jsonl", "math/test/data.jsonl"]
    assert results["model"] == "~/model" and "alice" not in json.dumps(results)


def test_a_users_files_outlive_the_checkpoint_and_the_best_that_held_them(workshop):
    def reward(response, answer):
        return Path("run/metrics.jsonl").read_text().count("\n") > 1

    flags = {"out": "run", "checkpoint.keep": 1, "eval.files": [workshop.held_out], "eval.keep_best": True}
    train(workshop.recipe, flags | {"steps": 1}, reward=reward)
    for place in ("best", "checkpoints/1"):
        Path("run", place, "notes.md").write_text(place)
    train(workshop.recipe, flags | {"steps": 2}, reward=reward)
    assert sorted(path.read_text() for path in Path("run/kept").glob("*/*")) == ["best", "checkpoints/1"]


def test_a_runs_recipe_with_other_problems_takes_its_demos_from_those(workshop, one_step):
    run = train(one_step / "recipe.toml", {"out": "new", "data.problems": workshop.held_out})
    assert settings(run.path)["data.demos"] == str(workshop.held_out)
