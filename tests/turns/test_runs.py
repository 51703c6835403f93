"""Runs of many turns train on their own turns alone, resume, and are evaluated."""

import json
import shutil
from itertools import groupby
from statistics import fmean

import pytest

from fest_fast import InputError, evaluate, train
from fest_fast.methods.registry import METHODS
from fest_fast.rollout.repetition import Repetition
from tests import agents
from tests.agents import save_agent
from tests.trainer.parts import sweep
from tests.trainer.replay import LOUD, assert_replays
from tests.trainer.runs import assert_same_weights, interrupted, json_lines
from tests.trainer.test_methods import CASES, FLAGS

from .runs import ROWS, TURNS, assert_ids_are_the_conversation, said, small


def test_a_run_trains_on_its_own_turns_alone(whole):
    metrics, rows = assert_replays(whole), assert_ids_are_the_conversation(whole)
    assert max(line["logprob_gap"] for line in metrics) < 1e-4
    assert any(row["cut_off"] for row in rows) and any(0 in row.get("demo_mask", ()) for row in rows)
    outputs = {text.partition("(")[0] for text in said(rows, "tool")}
    assert outputs == {
        "4", "14", "Error: TypeError: double", "Error: the call is malformed",
        "Error: there is no such tool; the tools are double",
    }  # fmt: skip
    assert all(set(said([row], "user")) <= {f"L{int(row['answer']) // 2}"} for row in rows) and said(
        rows, "user"
    )

    line, first = metrics[0], [x for x in json_lines(whole / "rollouts/1.jsonl") if x["stream"] == "problems"]
    assert line["problems/turns"] == len(said(first, "assistant")) / len(first)
    assert line["problems/length"] == fmean(len(row["engine_logprobs"]) for row in first)
    assert line["problems/tool_calls"] >= len(said(first, "tool")) / len(first)  # some results had no room
    assert 0 < line["problems/tool_failures"] < line["problems/tool_calls"]
    assert line["demos/environment_failures"] == 0 < line["tool_seconds"]


def test_a_resumed_run_samples_the_same_in_whatever_order_replies_come(whole, workshop):
    run = interrupted(shutil.copytree(whole, workshop.folder / "run"), 1)
    workshop.train(TURNS, LOUD, "--steps 2 --rollout.concurrency 1 --rollout.batch_size 5")
    ours, theirs = ([x["messages"] for x in json_lines(each / "rollouts/2.jsonl")] for each in (run, whole))
    assert ours == theirs
    assert_same_weights(run, whole, exact=False)  # the importance weights' last bits depend on the batch


MORE = {"lora": "--model.lora_rank 2", "gspo": "--loss.objective gspo --loss.average sequences"}
MORE["tokens"] = "--loss.average tokens --optim.micro_batch_tokens 1"


@pytest.mark.parametrize("name", sweep([*METHODS, *MORE], quick=["luffy"]))
def test_every_method_follows_its_formula_with_masks(workshop, name):
    steps = 2 if name.startswith(("relift", "mifo")) else 1
    flags = f"--steps {steps}" + " --rollout.group_size 2" * (steps > 1)  # so that their queue fills
    metrics = assert_replays(workshop.train(FLAGS, TURNS, (CASES | MORE)[name], flags))
    assert steps == 1 or any("extra_grad_norms" in line for line in metrics)


@pytest.mark.slow
def test_two_ranks_with_and_without_sharding(workshop):
    workshop.held_out.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    flags = f"{TURNS} {LOUD} --steps 2 --eval.files {workshop.held_out} --eval.samples 2"
    ways = {"plain": "--loss.importance_cap 2 --rollout.resample 1", "sharded": "--optim.shard true"}
    workshop.on_two_ranks(flags, ways)
    for name in ways:
        assert_replays(workshop.folder / name)
        assert_ids_are_the_conversation(workshop.folder / name)


def test_stored_conversations_are_graded_again(whole, tmp_path, monkeypatch):
    first = evaluate(whole, {"b": ROWS}, {"samples": 4}, out=tmp_path / "eval")
    rows = json_lines(tmp_path / "eval/responses.jsonl")
    assert "tool" in {each["role"] for row in rows for each in row["dialogue"]}
    assert all(row["tokens"] == sum(row["response_mask"]) for row in rows)
    monkeypatch.setattr("fest_fast.evaluation.request.open_engine", None)
    again = evaluate(whole, {"b": ROWS}, {"samples": 4}, reward=agents.by_turns, out=tmp_path / "eval")
    assert again["mean"]["reward"] == first["benchmarks"]["b"]["turns"] > 1
    assert [x["response"] for x in json_lines(tmp_path / "eval/responses.jsonl")] == [
        x["dialogue"][-1]["content"] for x in rows
    ]
    with pytest.raises(InputError, match="max_turns = 3"):
        evaluate(whole, {"b": ROWS}, {"samples": 4, "rollout.max_turns": 2}, out=tmp_path / "eval")


@pytest.mark.parametrize("key", ["tests.agents:double", "tests.agents:Game"])
def test_code_inside_a_run_is_not_imported(whole, tmp_path, monkeypatch, key):
    run = shutil.copytree(whole, tmp_path / "theirs")
    (run / "inside.py").write_text("raise SystemExit('imported')")
    (run / "recipe.toml").write_text((run / "recipe.toml").read_text().replace(key, "inside:name"))
    monkeypatch.chdir(run)
    with pytest.raises(InputError, match="code inside that folder"):
        evaluate(run, {"b": ROWS})
    with pytest.raises(InputError, match="code inside that folder"):
        train("fest-grpo", {"out": run, "steps": 3})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--rollout.max_turns 2", "needs rollout.environment or rollout.tools"),
        ("--rollout.timeout 2", "needs rollout.environment or rollout.tools"),
        ("--rollout.tools tests.agents:double --rollout.max_turns 1", "no tool would ever run"),
        ("--rollout.environment tests.agents:Gaem", "'tests.agents:Gaem' cannot be loaded"),
        ("--rollout.environment tests.agents:double", "must be a class with a method step"),
        ("--rollout.environment examples.environments.adapters:Tank", "must be a class with a method step"),
        (
            "--rollout.tools examples.environments.adapters:Tank.pour",
            "method pour, which rollout.environment lacks",
        ),
        ("--reward.function tests.agents:by_environment", "rollout.environment is not set"),
    ],
)
def test_what_cannot_work_is_refused(workshop, capsys, flags, message):
    assert message in workshop.refusal(capsys, "--reward.function math", flags)


def test_loops_are_cut_within_a_turn_and_log_probs_are_of_own_tokens(tmp_path, monkeypatch):
    """With a rule that two tokens meet, and an engine that charges for log-probs, as vLLM does."""
    model, flags = save_agent(tmp_path / "model"), {"rollout.max_turns": 4, "rollout.group_size": 8}
    _, free = small(model, tmp_path / "free", flags, environment=agents.Game)
    for name, value in {"LEAST_TOKENS": 2, "LEAST_REPEATS": 2, "STRIDE": 1}.items():
        monkeypatch.setattr(f"fest_fast.rollout.repetition.{name}", value)
    _, cut = small(model, tmp_path / "cut", flags | {"rollout.cut_loops": True}, environment=agents.Game)
    later = 0
    for whole, short in zip(free, cut, strict=True):
        ids, mask = whole["response_ids"], whole.get("response_mask", [1] * len(whole["response_ids"]))
        turns = [[n for n, _ in each] for own, each in groupby(enumerate(mask), lambda x: x[1]) if own]
        cuts = [(turn, Repetition().read(ids[n] for n in turn)) for turn in turns]
        end = next((turn[0] + length for turn, length in cuts if length), None)
        assert short["response_ids"] == ids[:end] and short["cut_off"] == bool(end or whole["cut_off"])
        later += bool(end) and end > turns[0][-1] + 1
    assert later

    monkeypatch.setattr("fest_fast.rollout.transformers_engine.TransformersEngine.logprobs_are_free", False)
    for module in ("rollout.sampler", "training.learner"):
        monkeypatch.setattr(f"fest_fast.{module}.PROBE_TOKENS", 27)
    run, rows = small(model, tmp_path / "probe", flags, environment=agents.Game)
    assert any(0 in row.get("response_mask", ())[:25] for row in rows[:8])
    assert run.metrics[0]["logprob_gap"] < 1e-5
