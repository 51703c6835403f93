"""Environments that wait, fail or hold something, and rewards that read them."""

import sqlite3
import threading
import zlib

import pytest

from fest_fast import InputError, RunError, evaluate
from fest_fast.rollout.transformers_engine import TransformersEngine
from tests import agents

from .runs import ROWS, TURNS, said, small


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


@pytest.mark.slow
def test_a_signal_does_not_wait_for_an_environment(workshop):
    result = workshop.launch(TURNS, "--rollout.environment tests.agents:Interrupted --rollout.timeout 1e6")
    assert result.returncode == 143 and "interrupted by SIGTERM" in result.stderr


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


def test_a_function_in_trls_style_gets_the_environments(agent, tmp_path):
    def reward(completions, environments, **columns):
        return [len(each.heard) for each in environments]

    _, rows = small(agent, tmp_path, {"rollout.max_turns": 2}, environment=agents.Game, reward=reward)
    assert [row["reward"] for row in rows] == [len(said([row], "assistant")) for row in rows]
