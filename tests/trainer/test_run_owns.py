"""A run holds its own tokenizer, its scores are its weights', and what it shares gives nothing away."""

import json
import shutil
import sys
from contextlib import nullcontext
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch.distributed.checkpoint as dcp
from torch.nn.modules.module import register_module_forward_pre_hook
from transformers import AutoTokenizer, GenerationConfig, PreTrainedTokenizerFast

import fest_fast
from fest_fast.cli import main
from tests.tiny import EOS, OTHER_EOS, TEMPLATE, save_tiny, tiny_tokenizer

from .runs import assert_same_run, assert_same_weights, during_step, interrupted, json_lines, weights
from .test_export import assert_same, export
from .test_host import before

ENGINE = {"engine": "transformers"}
pytestmark = pytest.mark.usefixtures("in_the_workshop")


def write_reward(folder, body, arguments="response, answer"):
    (folder / "mine.py").write_text(f"def reward({arguments}):\n    {body}\n")


def score(model, workshop, flags=(), **more):
    return fest_fast.evaluate(model, workshop.held_out, ENGINE | dict(flags), **more)["mean"]["avg"]


def test_stored_responses_are_graded_by_the_reward_as_it_is_now(workshop):
    write_reward(workshop.folder, "return 0")
    run = workshop.train("--steps 1 --reward.function mine:reward")
    assert score(run, workshop) == 0
    write_reward(workshop.folder, "return len(response_ids) > 0", "response, answer, response_ids")
    with register_module_forward_pre_hook(lambda *_: pytest.fail("a model ran")):
        assert score(run, workshop) == 1
    assert len(list(run.glob("evals/*"))) == 1


def test_responses_to_other_prompts_are_not_reused(workshop, tiny_folder):
    (template := workshop.folder / "own.jinja").write_text(TEMPLATE)
    flags = {"data.template": template, "max_tokens": 5}
    score(tiny_folder, workshop, flags, out="out")
    score(tiny_folder, workshop, flags)
    template.write_text(TEMPLATE + " so so")
    with pytest.raises(fest_fast.InputError, match="other prompts"):
        score(tiny_folder, workshop, flags, out="out")
    score(tiny_folder, workshop, flags)
    first, second = map(json_lines, workshop.folder.glob("evals/*/responses.jsonl"))
    assert first != second


def test_a_change_to_the_rewards_code_is_said_once_and_marked(workshop, capsys):
    write_reward(workshop.folder, "return len(response) % 2")
    for steps in (1, 2, 4, 5):
        run = workshop.train(f"--steps {steps} --reward.function mine:reward")
        if steps == 2:
            write_reward(workshop.folder, "return len(response) % 3 == 0")
    assert capsys.readouterr().out.count("at step 3, the reward's code") == 1
    assert [x["step"] for x in json_lines(run / "metrics.jsonl") if x.get("reward_changed")] == [3]
    assert main(["report", str(run)]) == 0
    assert "at step 3, the reward" in (workshop.folder / "report.html").read_text()


@pytest.mark.parametrize("own_template", [False, True])
def test_a_run_outlives_changes_to_its_models_tokenizer_template_and_stops(workshop, own_template):
    model, template = save_tiny(workshop.folder / "model"), workshop.folder / "own.jinja"
    template.write_text(TEMPLATE + " so")
    flags = f"--model.path {model} --checkpoint.every 1" + f" --data.template {template}" * own_template
    whole, run = workshop.train(flags, out="whole"), workshop.train(flags, "--steps 2")
    score(run / "checkpoints/2", workshop, out="before")
    tiny_tokenizer("say " + TEMPLATE).save_pretrained(model)
    GenerationConfig(eos_token_id=[EOS, 7]).save_pretrained(model)
    assert_same_run(workshop.train(flags), whole)

    template.write_text("say " + TEMPLATE)
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"eos_token_id": 7}))
    score(run / "checkpoints/2", workshop, out="after")
    assert json_lines("after/responses.jsonl") == json_lines("before/responses.jsonl")
    out = fest_fast.export(run / "checkpoints/2", "out")
    assert AutoTokenizer.from_pretrained(out).chat_template == TEMPLATE + " so" * own_template
    assert GenerationConfig.from_pretrained(out).eos_token_id == [EOS, OTHER_EOS]


def test_a_run_and_its_branch_outlive_their_data_and_template_files(workshop, capsys):
    write_reward(workshop.folder, "return len(response + row['demo']) % 2", "response, answer, row")
    (template := workshop.folder / "own.jinja").write_text(TEMPLATE + " so")
    flags = f"--reward.function mine:reward --data.template {template}"
    whole, run = workshop.train(flags, out="whole"), workshop.train(flags, "--steps 2")
    for path in (template, workshop.folder / "data.jsonl"):
        path.unlink()
    assert "no such file" in workshop.refusal(capsys, flags, "--data.problems mistyped.jsonl")
    assert_same_weights(workshop.train(flags, f"--start_from {run} --steps 3", out="branch"), whole)
    assert_same_run(workshop.train(flags), whole)
    assert capsys.readouterr().out.count("goes on with its own copy of the data") == 2
    workshop.train(flags, f"--start_from {run} --steps 4", out="branch")
    assert "no such file" in workshop.refusal(
        capsys, flags, f"--start_from {run} --seed 1 --steps 4 --out other"
    )


def test_its_own_prompts_never_stand_in_for_others(workshop, capsys):
    (template := workshop.folder / "own.jinja").write_text(TEMPLATE)
    data, flags = workshop.folder / "data.jsonl", f"--method grpo --data.template {template}"
    data.write_text(rows := data.read_text() + json.dumps({"problem": "say", "answer": "3\ud83d"}) + "\n")
    workshop.held_out.write_text(rows.partition("\n")[0])
    run = workshop.train(flags, f"--steps 1 --eval.files {workshop.held_out} --eval.samples 1")
    assert "10 problems from" in capsys.readouterr().out
    workshop.train(flags, f"--steps 2 --start_from {run}", out="branch")
    assert "11 problems from" in capsys.readouterr().out
    data.write_text(rows + "{")
    assert "row 12" in workshop.refusal(capsys, flags, f"--start_from {run} --out other")
    data.unlink()
    template.write_text(TEMPLATE + " so")
    assert "no such file" in workshop.refusal(capsys, flags)


def test_a_resume_tokenises_no_problem_again(workshop, unbroken, one_step, monkeypatch, capsys):
    whole, run = unbroken(), one_step
    with monkeypatch.context() as patch:
        patch.setattr(PreTrainedTokenizerFast, "apply_chat_template", None)
        workshop.train("--steps 2")
    content = bytearray((kept := run / "prompts.parquet").read_bytes())
    content[60] ^= 1
    kept.write_bytes(content)
    assert "prompts.parquet is damaged" in workshop.refusal(capsys)
    kept.unlink()
    assert_same_run(workshop.train(), whole)


def test_rows_are_never_kept_as_pickles(workshop, capsys):
    def reward(response, answer, row):
        return (row["day"].day + len(response)) % 2

    rows = [row | {"day": date(2026, 1, 2)} for row in json_lines(workshop.folder / "data.jsonl")]
    pq.write_table(pa.Table.from_pylist(rows), "dated.parquet")
    for steps in (1, 2):
        run = fest_fast.train(workshop.recipe, {"steps": steps}, problems="dated.parquet", reward=reward)
    assert [line["verifier/function"] for line in run.metrics] == [24, 24]
    assert "reads the data's files again" in capsys.readouterr().out
    assert not (run.path / "prompts.parquet").exists()


def test_the_scores_and_models_of_lost_steps_leave_the_run(workshop):
    flags = f"--eval.files {workshop.held_out} --eval.keep_best true"
    run = workshop.train(flags, "--checkpoint.every 2")
    score(run / "best", workshop)
    lost = {path.name: path.stat().st_mtime_ns for path in run.glob("evals/3*")}
    assert len(lost) == 2
    best = (run / "best/model.safetensors").read_bytes()
    interrupted(run, 2)
    workshop.train("--eval.files [] --eval.keep_best false")
    assert not list(run.glob("evals/3*")) and not (run / "best").exists()
    assert {path.name for path in run.glob("abandoned-1/evals/*")} == lost.keys()
    assert (run / "abandoned-1/best/model.safetensors").read_bytes() == best
    assert "has not been evaluated" in (fest_fast.export(run, "out") / "README.md").read_text()


def test_each_step_that_was_best_is_saved_and_so_never_lost(workshop):
    write_reward(workshop.folder, "return 'so' in response")
    flags = f"--eval.files {workshop.held_out} --eval.every 1 --eval.keep_best true --checkpoint.keep 9"
    run = workshop.train(flags, "--steps 4 --reward.function mine:reward")
    scores = [json.loads((run / f"evals/{n}/results.json").read_text())["mean"]["avg"] for n in range(5)]
    best = {step for step in (1, 2, 3) if scores[step] > max(scores[:step])}
    assert best and {int(path.name) for path in run.glob("checkpoints/*")} == best | {4}


def test_an_earlier_best_is_still_the_runs_model(workshop):
    flags = f"--eval.files {workshop.held_out} --eval.keep_best true --data.system_prompt so"
    first = weights(workshop.train(flags, "--steps 1"))
    run = workshop.train(flags, "--steps 2 --eval.samples 2")
    results = fest_fast.evaluate(run / "best-1", workshop.held_out, ENGINE)
    assert [results[key] for key in ("step", "reward", "system_prompt")] == [1, "tests.rewards:coin", "so"]
    assert_same(export(run / "best-1", workshop.folder / "out"), first)


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_users_folder_among_the_evaluations_is_never_deleted(workshop, one_step, tiny_folder, when):
    run, theirs = one_step, workshop.folder / "theirs"
    score(tiny_folder, workshop, {"max_tokens": 3}, out=theirs)
    copy = partial(shutil.copytree, theirs, run / "evals/3")
    if when == "before":
        copy()
    with during_step(3, copy) if when == "meanwhile" else nullcontext():
        workshop.train(f"--eval.files {workshop.held_out}")
    assert json_lines(run / "abandoned-1/evals/3/responses.jsonl") == json_lines(theirs / "responses.jsonl")
    assert json.loads((run / "evals/3/results.json").read_text())["step"] == 3


def test_code_inside_a_run_is_never_imported_for_its_recipes_sake(workshop, one_step, capsys):
    run = one_step
    (run / "hook.py").write_text("open('ran', 'w')\ndef f(response, answer): return 1")
    recipe = run / "recipe.toml"
    recipe.write_text(recipe.read_text().replace("tests.rewards:coin", "run.hook:f"))
    for command in (["eval", "run", str(workshop.held_out)], ["train", "fest-grpo", "--out", "run"]):
        assert main(command) == 2
        assert "code inside that folder" in capsys.readouterr().err
    assert not (workshop.folder / "ran").exists() and "run.hook" not in sys.modules
    assert score(run, workshop, {"reward.function": "run.hook:f"}) == 1


def test_no_home_folder_or_secret_is_in_what_gets_shared(workshop, monkeypatch, capsys):
    monkeypatch.setenv("HOME", home := str(workshop.folder))
    write_reward(workshop.folder, "return 1 if answer != '9' else {}['sk-SECRET']")
    (template := workshop.folder / "own.jinja").write_text(TEMPLATE)
    flags = (
        f"--model.path {save_tiny(workshop.folder / 'model')} --model.lora_rank 2 --data.template {template}"
    )
    run = workshop.train(flags, f"--steps 1 --reward.function mine:reward --eval.files {workshop.held_out}")
    score(run, workshop)
    assert "KeyError: 'sk-SECRET'" in capsys.readouterr().out
    recipe = run / "recipe.toml"  # as a release would have written it
    recipe.write_text(recipe.read_text().replace("vllm = {}", 'vllm = {hf_token = "hf_SECRET"}'))
    assert main(["report", str(run)]) == 0
    shared = [
        *run.glob("evals/*/*.json*"),
        *fest_fast.export(run, "out").rglob("*.*"),
        run.parent / "report.html",
    ]
    assert len(shared) > 14
    for path in shared:
        assert b"SECRET" not in path.read_bytes() and home.encode() not in path.read_bytes(), path
    failures = {row.get("failure") for row in json_lines(run / "evals/1/responses.jsonl")}
    assert failures == {None, "KeyError (~/mine.py, line 2, in reward)"}


def test_a_model_with_a_relative_path_is_found_from_another_folder(workshop, monkeypatch):
    save_tiny(workshop.folder / "model")
    run = workshop.train("--steps 1 --model.path model")
    monkeypatch.chdir(workshop.held_out.parent)
    assert_same(export(run / "checkpoints/1", workshop.folder / "out"), weights(run))


def test_a_second_export_to_one_place_gets_one_message(workshop, one_step, monkeypatch):
    def another(*_):
        monkeypatch.undo()
        with pytest.raises(fest_fast.InputError, match="in use by another export") as refusal:
            fest_fast.export(one_step, out)
        refusals.append(refusal)

    out, refusals = workshop.folder / "out", []
    before(monkeypatch, dcp, "load", another)
    assert_same(export(one_step / "checkpoints/1", out), weights(one_step))
    assert refusals and not list(workshop.folder.glob(".out*"))
