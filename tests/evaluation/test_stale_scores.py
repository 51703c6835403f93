"""No score outlives the weights or the reward that gave it."""

import csv
import json
import re
import shutil
import sys
import tempfile
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

from fest_fast import InputError, RunError, evaluate, export, train
from fest_fast.cli import main
from fest_fast.code_digest import code_digest
from fest_fast.own_code import Named
from tests.rewards import coin
from tests.tiny import TEMPLATE, save_tiny, tiny_model
from tests.trainer.runs import SHORT, interrupted, json_lines

pytestmark = pytest.mark.usefixtures("in_the_workshop")


def responses(model, workshop):
    """Of each evaluation so far."""
    evaluate(model, workshop.held_out, SHORT)
    return [[row["response"] for row in json_lines(x)] for x in Path().glob("evals/*/responses.jsonl")]


def write_reward(value, module="mine"):
    Path(f"{module}.py").write_text(f"def reward(response, answer):\n    return {value}\n")


def read(path):
    return json.loads(path.read_text())


def test_a_hub_model_is_sampled_again_once_it_has_a_new_revision(workshop, on_the_hub):
    snapshots = on_the_hub("us/model").parent
    for revision, spread in (("0" * 40, 0.1), ("1" * 40, 1.0)):
        snapshot = save_tiny(snapshots / revision, initializer_range=spread)
        (snapshots.parent / "refs/main").write_text(revision)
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
    assert "not comparable: the reward's code differs" in capsys.readouterr().out


def test_rewards_of_one_name_in_two_folders_keep_their_own_scores(workshop, tiny_folder):
    for value in "01":
        Path(value).mkdir()
        write_reward(value, f"{value}/reward")
        evaluate(tiny_folder, workshop.held_out, SHORT, reward=f"{value}/reward.py:reward")
    assert sorted(read(x)["mean"]["avg"] for x in Path().glob("evals/*/results.json")) == [0, 1]


def test_a_reward_is_the_same_by_its_name_and_as_an_object(workshop, tiny_folder):
    rewards = coin, "tests.rewards:coin"
    first, second = (evaluate(tiny_folder, workshop.held_out, SHORT, reward=x) for x in rewards)
    assert first["reward_code"] == second["reward_code"]


@dataclass(slots=True)
class Scale:
    value: int


class Constant:
    def __init__(self, value, client=None):
        self.given, self.scratch = value, tempfile.mktemp()

    @property
    def client(self):
        raise RuntimeError("not connected")

    def __call__(self, response, answer):
        return self.given


def wrapped(value):
    return wraps(coin)(lambda response, answer: value)


def scaled(value):
    return partial(lambda response, answer, scale: scale.value, scale=Scale(value))


@pytest.mark.parametrize("make", [Constant, wrapped, scaled])
def test_a_reward_in_memory_is_known_by_what_it_was_made_with(workshop, tiny_folder, make):
    for value in (0, 1, 0):
        evaluate(tiny_folder, workshop.held_out, SHORT, reward=make(value))
    assert sorted(read(x)["mean"]["avg"] for x in Path().glob("evals/*/results.json")) == [0, 1]


class Tupled(NamedTuple):
    value: int

    def __call__(self, response, answer): ...


@dataclass
class Cyclic:
    value: int
    itself: object = None


def bound(value):
    return partial(lambda response, answer, value: 0, value=value)


def cyclic(value):
    made = Cyclic(value)
    made.itself = made
    return bound(made)


def with_weights(value):
    return bound(torch.nn.Embedding.from_pretrained(torch.full((1, 1), float(value))))


@pytest.mark.parametrize("make", [Tupled, cyclic, with_weights, lambda value: bound(np.full(2, value))])
def test_the_digest_sees_values_that_json_cannot_hold(make):
    first, second, again = (code_digest(Named("a:<b>", make(value))) for value in (0, 1, 0))
    assert first == again != second


def test_of_plain_models_evaluated_into_a_run_only_its_base_counts_as_step_0(workshop):
    run, other = workshop.train("--steps 1"), save_tiny(workshop.folder / "other", initializer_range=1.0)
    base = evaluate(workshop.model, workshop.held_out, SHORT, out=run / "evals/base", reward=coin)
    assert evaluate(other, workshop.held_out, SHORT, out=run / "evals/b", reward=coin)["mean"] != base["mean"]
    assert main(["report", str(run), "--csv", "table.csv"]) == 0
    row = next(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert float(row["accuracy"]) == pytest.approx(100 * base["mean"]["avg"])


def test_a_scripts_reward_is_unchanged_when_its_run_names_it(workshop, monkeypatch):
    def reward(response, answer):
        return len(response) % 2

    reward.__module__, reward.__qualname__ = "__main__", "reward"
    monkeypatch.setitem(vars(sys.modules["__main__"]), "reward", reward)
    train(workshop.recipe, {"out": "run", "steps": 1}, reward=reward)
    assert "reward_changed" not in train("run/recipe.toml", {"steps": 2}).metrics[-1]


class Game:
    ROWS = []  # noqa: RUF012

    def __init__(self, row, reply):
        self.reply = reply
        Game.ROWS.append(row)

    def step(self, response):
        return self.reply


def test_an_environment_with_other_arguments_or_more_time_is_sampled_again(workshop, tiny_folder):
    def replies(timeout=60, **arguments):
        flags = SHORT | {"max_tokens": 60, "rollout.max_turns": 2, "rollout.timeout": timeout}
        known = set(Path().glob("evals/*"))
        evaluate(tiny_folder, workshop.held_out, flags, environment=partial(Game, **arguments))
        (folder,) = set(Path().glob("evals/*")) - known
        rows = json_lines(folder / "responses.jsonl")
        return {said["content"] for row in rows for said in row["dialogue"] if said["role"] == "user"}

    assert [replies(reply="1"), replies(reply="2"), replies(30, reply="2")] == [{"1"}, {"2"}, {"2"}]
    with pytest.raises(ValueError, match="not enough values"):  # no new folder
        replies(reply="2")


def test_a_run_that_failed_is_evaluated_by_its_own_reward_and_not_the_folders_last(workshop):
    flags = {"out": "run", "steps": 1}
    train(workshop.recipe, flags, reward=lambda response, answer: 1)
    Path("run").rename("earlier")
    with pytest.raises(RunError):
        train(workshop.recipe, flags, reward=lambda response, answer: 0, callbacks=[lambda _: 1 / 0])
    assert evaluate("run", workshop.held_out, SHORT)["mean"]["avg"] == 0


def test_an_evaluation_of_any_name_belongs_to_its_step(workshop):
    run = workshop.train("--steps 2 --checkpoint.every 1")
    evaluate(run, workshop.held_out, SHORT | {"data.system_prompt": "so"}, out=run / "evals/mine")
    shutil.copytree(run, "other")
    with pytest.raises(InputError, match="would count as a score of"):
        evaluate("other", workshop.held_out, SHORT, out=run / "evals/theirs")
    evaluate("other", workshop.held_out, SHORT | {"data.system_prompt": "say"}, out="theirs")
    Path("theirs").rename(run / "evals/theirs")
    card = (export(run, "model") / "README.md").read_text()
    assert re.findall(r', system_prompt = "(\w+)"', card) == ["so"]
    interrupted(run, 1)
    workshop.train("--steps 2")
    assert (run / "abandoned-1/evals/mine").is_dir() and not (run / "evals/mine").exists()


def test_the_report_takes_a_steps_newest_evaluation_with_the_runs_own_rope(workshop, capsys):
    def reported():
        assert main(["report", str(run), "--csv", "table.csv"]) == 0
        row = next(csv.DictReader(Path("table.csv").read_text().splitlines()))
        return pytest.approx(float(row["accuracy"]) / 100), row["notes"]

    def score(flags):
        return evaluate(run, workshop.held_out, SHORT | flags)["mean"]["avg"]

    run = workshop.train("--steps 1")
    assert (
        score({"model.rope_theta": 0.01}),
        "run was evaluated with another rope_theta, 0.01",
    ) == reported()
    for seed in (1, 2, 3):
        assert (own := score({"seed": seed}), "") == reported()
    assert score({"model.rope_theta": 0.02}) != own and (own, "") == reported()


def test_templates_are_compared_by_their_text(workshop, tiny_folder, capsys):
    for out, file, text in (("a", "1.jinja", ""), ("moved", "2.jinja", ""), ("edited", "1.jinja", " so")):
        Path(file).write_text(TEMPLATE + text)
        evaluate(tiny_folder, workshop.held_out, SHORT | {"data.template": file}, out=out)
    assert main(["report", "a", "moved", "edited"]) == 0
    assert re.findall(r"(\w+): not comparable", capsys.readouterr().out) == ["edited"]
    assert read(Path("a/results.json"))["suite"] == read(Path("moved/results.json"))["suite"]


def test_runs_on_other_rows_in_memory_are_not_seeds_of_one_experiment(workshop):
    rows = json_lines(workshop.folder / "data.jsonl")
    for seed, problems in enumerate((rows, rows, rows[1:])):
        train(workshop.recipe, {"out": f"s{seed}", "seed": seed, "steps": 1}, problems=problems, reward=coin)
        evaluate(f"s{seed}", workshop.held_out, SHORT)
    Path("s1/prompts.parquet").write_text("damaged")
    assert main(["report", "s0", "s1", "s2", "--csv", "table.csv"]) == 0
    table = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert {(row["group"], row["seeds"]) for row in table} == {("s*", "2"), ("s2", "1")}
