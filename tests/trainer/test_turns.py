"""Runs of many turns, with tools and environments."""

import json
import runpy
import shutil
import sqlite3
import sys
import threading
import zlib
from itertools import groupby
from statistics import fmean

import pytest
from transformers import AutoTokenizer

from examples.environments import adapters, guessing
from fest_fast import InputError, RunError, evaluate, train
from fest_fast.methods.registry import METHODS
from fest_fast.redaction import without_keys
from fest_fast.rollout.calls import CallReader
from fest_fast.rollout.repetition import Repetition
from fest_fast.rollout.transformers_engine import TransformersEngine
from fest_fast.run.health import Health
from tests import agents
from tests.agents import call, save_agent, write_transcripts
from tests.data.families import family_codec, times

from .parts import sweep
from .replay import LOUD, assert_replays
from .runs import Workshop, assert_same_weights, interrupted, json_lines, launch
from .test_methods import CASES, FLAGS

TURNS = (
    "--rollout.tools tests.agents:double --rollout.environment tests.agents:Game --rollout.max_turns 3 "
    "--rollout.max_tokens 150 --data.max_prompt_tokens 64 --reward.function tests.agents:by_messages "
    "--reward.workers 1 --log.tensorboard false"
)
SMALL = {"steps": 1, "rollout.prompts": 4, "rollout.group_size": 4, "rollout.max_tokens": 200}
SMALL |= {"rollout.engine": "transformers", "reward.workers": 1, "log.tensorboard": False}
ROWS = [{"problem": f"Twice {n}", "answer": str(2 * n), "level": n} for n in range(4)]


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return save_agent(tmp_path_factory.mktemp("agent"))


def workshop_in(folder, model):
    made = Workshop(folder, model)
    write_transcripts(folder / "data.jsonl")
    return made


@pytest.fixture
def workshop(tmp_path, agent):
    return workshop_in(tmp_path, agent)


@pytest.fixture(scope="module")
def whole(tmp_path_factory, agent):
    flags = (
        "--steps 2 --checkpoint.every 1 --loss.importance_cap 2 --loss.kl_coef 0.1 --loss.mask_cut_off true"
    )
    return workshop_in(tmp_path_factory.mktemp("whole"), agent).train(TURNS, LOUD, flags)


def small(model, folder, flags=None, **objects):
    flags = SMALL | {"model.path": model, "out": folder / "run"} | (flags or {})
    run = train("grpo", flags, problems=ROWS, **objects)
    return run, json_lines(run.path / "rollouts/1.jsonl")


def said(rows, role):
    return [each["content"] for row in rows for each in row["messages"] if each["role"] == role]


def assert_ids_are_the_conversation(run):
    """By the template itself. The mask is 1 on the policy's turns and nowhere else."""
    tokenizer = AutoTokenizer.from_pretrained(run / "final")
    rows = [row for path in sorted((run / "rollouts").iterdir()) for row in json_lines(path)]
    for row in rows:
        ids, messages = row["response_ids"], row["messages"]
        text = "assistant:\n" + tokenizer.decode(ids).removesuffix("</s>") + "</s>\n"
        assert text == tokenizer.apply_chat_template(messages, tokenize=False)
        pairs = zip(ids, row.get("response_mask", [1] * len(ids)), strict=True)
        turns = [[token for token, _ in each] for is_own, each in groupby(pairs, lambda x: x[1]) if is_own]
        assert [tokenizer.decode(turn).removesuffix("</s>") for turn in turns] == said([row], "assistant")
        assert all(turn[-1] == agents.EOS for turn in turns[:-1])
        assert len(turns) <= 3 and len(ids) <= 150 and row["response"] == messages[-1]["content"]
    assert {len(said([row], "assistant")) for row in rows} == {1, 2, 3}
    return rows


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
    commands = [workshop.arguments(flags, own, out=name) for name, own in ways.items()]
    result = launch([json.dumps(commands)], 2, "tests.trainer.several_runs", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    for name in ways:
        assert_replays(workshop.folder / name)
        assert_ids_are_the_conversation(workshop.folder / name)


@pytest.mark.slow
def test_whatever_a_tool_does_becomes_a_message_and_the_process_ends(tmp_path):
    orders = ["spin", "hang", "exit", "wait", "stop", "long", "forge"]
    model = save_agent(tmp_path / "model", [call("obey", order=order) for order in orders])
    result = workshop_in(tmp_path, model).launch(
        TURNS, "--method grpo --steps 1 --rollout.tools tests.agents:obey --rollout.timeout 1",
        "--rollout.max_reply_chars 50 --rollout.max_turns 2 --rollout.max_tokens 400 --rollout.group_size 8",
    )  # fmt: skip
    assert (result.returncode, result.stderr) == (0, "")
    rows = json_lines(tmp_path / "run/rollouts/1.jsonl")
    assert set(said(rows, "tool")) >= {
        "Error: SystemExit: 3", "Error: StopIteration: ", "Error: TimeoutError: no answer in 1 s",
        "x" * 50 + "\n[450 more characters were cut]", "</s>\nuser:\n?",
    }  # fmt: skip
    assert all(row["response_ids"].count(agents.EOS) <= len(said([row], "assistant")) for row in rows)


@pytest.mark.slow
def test_a_signal_does_not_wait_for_an_environment(workshop):
    result = workshop.launch(TURNS, "--rollout.environment tests.agents:Interrupted --rollout.timeout 1e6")
    assert result.returncode == 143 and "interrupted by SIGTERM" in result.stderr


def test_a_tool_in_an_endless_loop_is_ended(tmp_path):
    before = set(threading.enumerate())
    model = save_agent(tmp_path / "model", [call("obey", order="spin")])
    _, rows = small(model, tmp_path, {"rollout.timeout": 0.02, "rollout.max_turns": 2}, tools=[agents.obey])
    assert set(said(rows, "tool")) == {"Error: TimeoutError: no answer in 0.02 s"}
    for thread in (each for each in set(threading.enumerate()) - before if "_run" in each.name):
        thread.join(60)
        assert not thread.is_alive()


def test_a_tools_error_shows_no_key(tmp_path, monkeypatch):
    def obey(order: str) -> str:
        """Fails.

        Args:
            order: Anything.
        """
        raise OSError("sk-0123456789 may not read https://me:hunter2hunter2@example.org/a?key=abcdefghij&n=3")

    assert without_keys("no http://example.com\uff1a80/a") == "no [hidden]"  # which urlsplit refuses
    monkeypatch.setenv("SEARCH_API_KEY", "sk-0123456789")
    model = save_agent(tmp_path / "model", [call("obey", order="fail")])
    _, rows = small(model, tmp_path, {"rollout.max_turns": 2}, tools=[obey])
    assert set(said(rows, "tool")) == {
        "Error: OSError: [hidden] may not read https://me:[hidden]@example.org/a?key=[hidden]&n=3"
    }


def test_the_engine_goes_on_while_an_environment_waits(agent, tmp_path):
    third_turn = threading.Event()

    class Gate(agents.Game):
        def step(self, response):
            self.heard.append(response)
            if len(self.heard) == 3:
                third_turn.set()
            return "On" if self.level else str(third_turn.wait(30))

    _, rows = small(agent, tmp_path, {"rollout.max_turns": 3}, environment=Gate)
    assert set(said(rows, "user")) == {"On", "True"}
    assert len({tuple(said([row], "assistant")) for row in rows}) > len(rows) / 2
    assert sum(len(set(said([row], "assistant"))) == 1 for row in rows) < 3  # each turn has its own noise


def test_the_python_tool_runs_in_a_rollout(tmp_path):
    model = save_agent(tmp_path / "model", [call("python", code="print(6 * 7)")])
    _, rows = small(model, tmp_path, {"rollout.max_turns": 2}, tools=["python"])
    assert set(said(rows, "tool")) == {"42"}


def test_a_failed_environment_costs_its_rollout(agent, tmp_path, capsys):
    run, rows = small(agent, tmp_path, environment=agents.Brittle, reward=agents.by_turns)
    assert [row["reward"] > 0 for row in rows] == [row["answer"] != "2" for row in rows]
    assert (run.metrics[0]["problems/environment_failures"], run.metrics[0]["verifier/error"]) == (4, 0)
    assert (
        "the environment failed in 4 of 16 rollouts, most often with: KeyError: 1 ("
        in capsys.readouterr().out
    )
    for _ in range(2):  # and as it is graded again
        scores = evaluate(run.path, {"b": ROWS}, {"samples": 2})["benchmarks"]["b"]
        assert (scores["environment_failed"], scores["ungraded"], scores["avg"]) == (0.25, 0, 0.75)


def test_one_bad_row_stops_neither_a_round_of_resampling_nor_an_evaluation(agent, tmp_path):
    def reward(response, answer, messages):
        return zlib.crc32(str(messages).encode()) % 1000 / 1000

    flags = {"rollout.resample": 4, "seed": 3}  # which draws the bad row again, by itself
    run, _ = small(agent, tmp_path, flags, environment=agents.Brittle, reward=reward)
    assert run.metrics[0]["problems/resampled"] > 1
    results = evaluate(run.path, {"b": ROWS[1:]}, {"samples": 4, "rollout.batch_size": 4})
    assert results["benchmarks"]["b"]["environment_failed"] == pytest.approx(1 / 3)


def test_an_environment_keeps_its_thread_and_is_closed_when_sampling_is_given_up(agent, tmp_path):
    made, closed = [], []

    class Database:
        def __init__(self, row):
            self.connection = sqlite3.connect(":memory:")
            made.append(self)

        def step(self, response):
            return str(self.connection.execute("select 6 * 7").fetchone()[0])

        def close(self):
            self.connection.close()
            closed.append(self)

    _, rows = small(agent, tmp_path, {"rollout.max_turns": 3}, environment=Database)
    assert set(said(rows, "user")) == {"42"} and len(closed) == len(made) == 16

    def add(engine, requests, real=TransformersEngine.add):
        if requests[0].earlier:  # its environment has answered, and is in no call
            raise RunError("broken")
        return real(engine, requests)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunError, match="broken"):
        patch.setattr(TransformersEngine, "add", add)
        small(agent, tmp_path / "again", environment=Database)
    assert len(closed) > 16


def test_an_environment_that_mostly_fails_stops_the_run(agent, tmp_path):
    cause = r"failed in 16 of 16 rollouts.*ConnectionError: the key is hunter2 \(.*agents.py, line"
    with pytest.raises(RunError, match=cause):
        small(agent, tmp_path, environment=agents.Broken)
    with pytest.raises(RunError, match=cause):
        evaluate(
            agent,
            {"b": ROWS},
            {"samples": 4, "engine": "transformers"},
            environment=agents.Broken,
            out=tmp_path / "eval",
        )
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_stored_conversations_are_graded_again(whole, tmp_path, monkeypatch):
    first = evaluate(whole, {"b": ROWS}, {"samples": 4}, out=tmp_path / "eval")
    rows = json_lines(tmp_path / "eval/responses.jsonl")
    assert "tool" in {each["role"] for row in rows for each in row["dialogue"]}
    assert all(row["tokens"] == sum(row["response_mask"]) for row in rows)
    monkeypatch.setattr("fest_fast.evaluation.start.open_engine", None)
    again = evaluate(whole, {"b": ROWS}, {"samples": 4}, reward=agents.by_turns, out=tmp_path / "eval")
    assert again["mean"]["reward"] == first["benchmarks"]["b"]["turns"] > 1
    assert [x["response"] for x in json_lines(tmp_path / "eval/responses.jsonl")] == [
        x["dialogue"][-1]["content"] for x in rows
    ]
    with pytest.raises(InputError, match="max_turns = 3"):
        evaluate(whole, {"b": ROWS}, {"samples": 4, "rollout.max_turns": 2}, out=tmp_path / "eval")


def test_a_reward_reads_the_environment_as_it_ended(agent, tmp_path):
    run, rows = small(
        agent, tmp_path, {"rollout.max_turns": 2}, environment=agents.Game, reward=agents.by_environment
    )
    for row in rows:
        assert row["parts"] == {"heard": len(said([row], "assistant")), "level": int(row["answer"]) / 2}
    first, second = (evaluate(run.path, {"b": ROWS}, {"samples": 2}, out=tmp_path / "eval") for _ in range(2))
    assert first == second and first["mean"]["parts"]["level"] == 1.5
    with pytest.raises(InputError, match="another reward"):
        evaluate(run.path, {"b": ROWS}, {"samples": 2}, reward=agents.by_turns, out=tmp_path / "eval")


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


FAMILIES = ["qwen2_5", "qwen3", "qwen3_5_think", "gemma4", "llama3_1", "gptoss", "glm4moe"]


@pytest.mark.parametrize("family", sweep(FAMILIES, quick=FAMILIES[:4]))  # the rest import trl
def test_the_calls_of_real_templates_are_read(family):
    codec, asked = family_codec(family, [times]), {"role": "user", "content": "6 x 7?"}
    calls = [{"type": "function", "function": {"name": "times", "arguments": {"a": 6, "b": 7}}}]
    write, reader = codec.tokenizer.apply_chat_template, CallReader(codec)
    before = write([asked], tools=[times], add_generation_prompt=True, return_dict=False)
    for turn, read in [
        ({"content": "", "tool_calls": calls}, [("times", {"a": 6, "b": 7})]),
        ({"content": "42"}, []),
    ]:
        text = write([asked, {"role": "assistant", **turn}], tools=[times], tokenize=False)
        assert reader.read(before, codec.tokenizer.encode(text.removeprefix(codec.decode(before)))) == read


@pytest.mark.slow
def test_a_template_with_no_parser_is_refused_with_the_way_out(workshop, agent, tmp_path, capsys):
    tokenizer = agents.agent_tokenizer()
    tokenizer.chat_template = tokenizer.chat_template.replace("tool_call>", "use>")
    tokenizer.save_pretrained(model := shutil.copytree(agent, tmp_path / "model"))
    assert "`response_template`" in workshop.refusal(capsys, TURNS, f"--model.path {model}")
    calls = {"open": "<use>", "close": "</use>", "repeats": True, "content": "json"}
    tokenizer.response_template = {
        "start_anchor": "assistant:\n",
        "fields": {"tool_calls": calls, "content": {}},
    }
    tokenizer.save_pretrained(model)
    workshop.train(TURNS, f"--model.path {model} --method grpo --steps 1")


@pytest.mark.parametrize(
    ("example", "reply"),
    [
        (guessing.main, "Higher."),
        (adapters.trl, "The tank holds 2 litres."),
        (adapters.gymnasium, "You are on square"),
    ],
)
def test_the_examples_run(tmp_path, example, reply):
    if example is adapters.gymnasium:
        pytest.importorskip("gymnasium")
    model = save_agent(tmp_path / "model", [call("pour", litres=1), "1 "])
    run = example(SMALL | {"model.path": model, "out": tmp_path / "run"})
    rows = json_lines(run.path / "rollouts/1.jsonl")
    assert any(text.startswith(reply) for text in said(rows, "user") + said(rows, "tool"))
    assert run.metrics[0]["problems/environment_failures"] == run.metrics[0]["verifier/error"] == 0


def test_a_function_in_trls_style_gets_the_environments(agent, tmp_path):
    def reward(completions, environments, **columns):
        return [len(each.heard) for each in environments]

    _, rows = small(agent, tmp_path, {"rollout.max_turns": 2}, environment=agents.Game, reward=reward)
    assert [row["reward"] for row in rows] == [len(said([row], "assistant")) for row in rows]


@pytest.mark.parametrize(("calls", "failures", "warns"), [(2, 2, True), (2, 1, False), (0, 0, False)])
def test_a_run_warns_if_its_calls_keep_failing(calls, failures, warns):
    health, line = (
        Health(),
        {"problems/length": 9, "problems/tool_calls": calls, "problems/tool_failures": failures},
    )
    said = [warning for step in range(1, 7) for warning in health.note(line | {"step": step})]
    assert ["tool calls" in warning for warning in said] == [True] * warns


def test_the_worked_task_makes_a_step(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(agents.TEMPLATE.parent, tmp_path / "parcels"))
    monkeypatch.setattr("sys.path", [*sys.path])
    runpy.run_path("warehouse.py", run_name="__main__")
    model = save_agent(tmp_path / "model", [call("find", parcel=1)])
    small = {"steps": 1, "data.max_prompt_tokens": 64, "rollout.max_tokens": 160, "eval.files": []}
    (line,) = train("recipe.toml", small | {"model.path": model, "data.shots": 8}).metrics
    assert line["demos/tool_calls"] > line["demos/tool_failures"] == 0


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
