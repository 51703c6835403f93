"""Calls are read as each family writes them, and whatever a tool does becomes a message."""

import shutil
import threading

import pytest

from fest_fast.rollout.calls import CallReader
from tests import agents
from tests.agents import call, save_agent
from tests.data.families import family_codec, times
from tests.trainer.parts import sweep
from tests.trainer.runs import json_lines
from tests.trainer.test_trouble import reported_warnings

from .runs import TURNS, said, small, workshop_in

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


def test_the_python_tool_runs_in_a_rollout(tmp_path):
    model = save_agent(tmp_path / "model", [call("python", code="print(6 * 7)")])
    _, rows = small(model, tmp_path, {"rollout.max_turns": 2}, tools=["python"])
    assert set(said(rows, "tool")) == {"42"}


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
        urls = "https://me:hunter2hunter2@example.org/a?key=abcdefghij&n=3 or http://example.com\uff1a80/a"
        raise OSError(f"sk-0123456789 may not read {urls}")  # urlsplit refuses the second

    monkeypatch.setenv("SEARCH_API_KEY", "sk-0123456789")
    model = save_agent(tmp_path / "model", [call("obey", order="fail")])
    _, rows = small(model, tmp_path, {"rollout.max_turns": 2, "rollout.max_tokens": 300}, tools=[obey])
    assert set(said(rows, "tool")) == {
        "Error: OSError: [hidden] may not read https://me:[hidden]@example.org/a?key=[hidden]&n=3 or [hidden]"
    }


@pytest.mark.parametrize(("calls", "failures", "warns"), [(2, 2, True), (2, 1, False), (0, 0, False)])
def test_a_run_warns_if_its_calls_keep_failing(tmp_path, calls, failures, warns):
    line = {"problems/length": 9, "problems/tool_calls": calls, "problems/tool_failures": failures}
    assert ["tool calls" in text for _, text in reported_warnings(tmp_path, [line] * 6)] == [True] * warns
