"""What a function is given and may return. These are sent to the workers by value."""

import asyncio
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from functools import partial

import cloudpickle
import psutil
import pytest

from fest_fast import InputError
from fest_fast.verifier import Verifier
from fest_fast.verifier._conventions import Attempt, convention_of

ROW = {
    "data_source": "sums",
    "prompt": [{"role": "user", "content": "1+2?"}],
    "reward_model": {"ground_truth": {"sum": 3}},
    "extra_info": {"index": 7},
}
ATTEMPT = Attempt("3", "gold", pickle.dumps(ROW), "user 1+2? bot", (5, 1), True)


@pytest.fixture(autouse=True)
def by_value():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def given_to(function, *attempts):
    return convention_of(function).start(attempts or (ATTEMPT,))[0]


def scored(function, *attempts):
    result, scores = convention_of(function).start(attempts or (ATTEMPT,))
    return scores(result)


def test_a_function_gets_just_what_it_names():
    assert given_to(lambda a, b, cut_off, *, row: (a, b, cut_off, row)) == ("3", "gold", True, ROW)
    assert given_to(lambda a, b, response_ids, prompt: (response_ids, prompt)) == ([5, 1], "user 1+2? bot")
    assert given_to(lambda *both, cut_off: (both, cut_off)) == (("3", "gold"), True)


@pytest.mark.parametrize(
    "function",
    [
        lambda *both, **rest: both + tuple(rest),
        lambda prompt, row: (prompt, row),
        lambda completions, answers: (completions, answers),
        lambda solution_str, ground_truth, method="strict": (solution_str, ground_truth),
        lambda solution_str, ground_truth, extra_info=None: (solution_str, ground_truth),
        partial(lambda a, b, prompt: (a, prompt), prompt="gold"),
    ],
)
def test_a_function_of_two_arguments_gets_those_whatever_their_names(function):
    assert given_to(function) == ("3", "gold")


def test_verls_convention():
    def compute_score(data_source, solution_str, ground_truth, extra_info=None):
        return {
            "score": 0.5,
            "acc": True,
            "pred": "3",
            "given": [data_source, solution_str, ground_truth, extra_info],
        }

    assert given_to(compute_score)["given"] == ["sums", "3", {"sum": 3}, {"index": 7}]
    assert given_to(compute_score, Attempt("3", "gold"))["given"] == ["", "3", "gold", {}]
    assert scored(compute_score) == [(0.5, {"acc": 1})]
    assert scored(lambda solution_str, ground_truth, **_: {"reward": 2}) == [(2, {})]
    assert given_to(lambda solution_str, ground_truth, **rest: (ground_truth, rest["data_source"])) == (
        {"sum": 3},
        "sums",
    )


def test_trls_convention():
    completions, rest = given_to(lambda completions, **rest: (completions, rest), ATTEMPT, ATTEMPT)
    assert completions == [[{"role": "assistant", "content": "3"}]] * 2
    assert (rest["prompts"], rest["completion_ids"]) == ([ROW["prompt"]] * 2, [[5, 1]] * 2)
    assert rest["data_source"] == ["sums"] * 2
    plain = Attempt("3", "", pickle.dumps({"n": 1}), "1+2?")
    assert given_to(lambda prompts, completions, n: (prompts, completions, n), plain) == (
        ["1+2?"],
        ["3"],
        [1],
    )
    with pytest.raises(ValueError, match="1 rewards for 2 completions"):
        scored(lambda completions: [1], plain, plain)


def test_a_batch_is_all_the_responses_to_a_prompt_with_repeats():
    def shares(completions, bonus, log_extra, **_):
        log_extra("size", [len(completions)] * len(completions))
        return [
            None if c == "-" else b + completions.count(c) for c, b in zip(completions, bonus, strict=True)
        ]

    with Verifier(shares, workers=1) as verifier:
        verdicts = verifier.check(list("aa-a"), [""] * 4, [{"bonus": 0}] * 3 + [{"bonus": 10}])
    assert [(v.reward, v.parts["size"]) for v in verdicts] == [(2, 3), (2, 3), (0, 3), (11, 1)]


def test_trls_own_format_reward_runs_as_it_is():
    rewards = pytest.importorskip("trl.rewards.format_rewards")
    attempts = [ATTEMPT._replace(response=text) for text in ("<think>\nso\n</think>\n3", "3")]
    assert scored(rewards.think_format_reward, *attempts) == [(1, {}), (0, {})]


def test_a_parameter_that_nothing_fills_is_refused_at_once():
    with pytest.raises(InputError, match=r"needs 'rows'.*row, prompt, response_ids, cut_off"):
        Verifier(lambda response, answer, rows: 1)


@pytest.mark.parametrize(
    ("result", "cause"),
    [({"score": 1}, "no 'reward'"), (None, "returned None"), ({"reward": float("inf")}, "is inf")],
)
def test_a_result_that_is_no_reward_is_named(result, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        scored(lambda response, answer: result)


def test_right_at_decides_and_a_failure_is_never_right():
    with Verifier("tests.rewards:obey", right_at=-1, workers=1) as verifier:
        assert [v.correct for v in verifier.check(["-1", "-2", "raise"], [""] * 3)] == [True, False, False]
    with pytest.raises(InputError, match="gives 0 or 1"):
        Verifier("math", right_at=2)


@pytest.mark.parametrize(("workers", "concurrency"), [(1, 64), (2, 3)])
def test_async_calls_run_side_by_side_up_to_the_limit(tmp_path, workers, concurrency):
    async def judge(response, folder):
        """None answers until as many as the limit have begun."""
        for name in ("begun", "running"):
            open(f"{folder}/{name}/{response}", "w").close()
        while len(os.listdir(f"{folder}/begun")) < concurrency:
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.01)
        running = len(os.listdir(f"{folder}/running"))
        os.remove(f"{folder}/running/{response}")
        return running

    for name in ("begun", "running"):
        (tmp_path / name).mkdir()
    with Verifier(judge, workers=workers, concurrency=concurrency, timeout=60) as verifier:
        verdicts = verifier.check([str(n) for n in range(80)], [str(tmp_path)] * 80)
    assert {v.decided_by for v in verdicts} == {"function"}
    assert max(v.reward for v in verdicts) == concurrency


@pytest.mark.slow
def test_an_async_call_that_blocks_or_dies_fails_alone():
    async def judge(response, answer):
        if response == "block":
            time.sleep(600)
        if response == "die":
            os._exit(5)
        await asyncio.sleep(600 if response == "wait" else 0.01)
        return 1

    with Verifier(judge, workers=1, timeout=0.5) as verifier:
        # The answers fill the pipe to a worker that has stopped reading.
        verdicts = verifier.check(["a", "block", "b", "wait", "die", "c"], ["x" * 200_000] * 6)
    assert [v.decided_by for v in verdicts] == [
        "function",
        "timeout",
        "function",
        "timeout",
        "error",
        "function",
    ]


def test_how_a_function_failed_is_said():
    def fail(response, answer):
        if response == "exit":
            sys.exit(3)
        if response == "signal":
            os.kill(os.getpid(), signal.SIGKILL)
        return len(bytearray(2**29)) if response == "memory" else json.loads(response)

    with Verifier(fail, workers=1, memory_gib=0.25) as verifier:
        verdicts = verifier.check(["exit", "signal", "memory", "{", "1"], [""] * 5)
    exited, killed, memory, library, fine = (verdict.reason for verdict in verdicts)
    assert re.fullmatch(r"the function exited with status 3 \(.*, line \d+, in fail\)", exited)
    assert killed == "the worker died with status -9 (Killed)"
    assert memory.startswith("MemoryError, perhaps for reward.memory_gib")
    assert re.search(r"decoder\.py, line \d+, in \w+; from .*, in fail", library)
    assert not fine


@pytest.mark.parametrize("ending", ["hang", "die", "return"])
def test_nothing_that_a_function_starts_outlives_its_worker(tmp_path, ending):
    def start(ending, path):
        children = [
            subprocess.Popen(["sleep", "600"], start_new_session=apart).pid for apart in (False, True)
        ]
        if not (fork := os.fork()):
            time.sleep(600)
        if not os.fork():
            return 5  # a second answer
        with open(path, "w") as file:
            json.dump([*children, fork], file)
        if ending == "die":
            os._exit(4)
        time.sleep(600 if ending == "hang" else 0.05)
        return 1

    with Verifier(start, timeout=1 if ending == "hang" else 60) as verifier:
        (verdict,) = verifier.check([ending], [str(tmp_path / "pids")])
    expected = {
        "hang": (0, "no answer in 1 s"),
        "die": (0, "the worker died with status 4"),
        "return": (1, ""),
    }
    assert (verdict.reward, verdict.reason) == expected[ending]
    assert not any(map(psutil.pid_exists, json.loads((tmp_path / "pids").read_text())))
