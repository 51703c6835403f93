"""`fest-fast demos` with a server for a teacher."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import urllib.request
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from transformers import GenerationConfig

from tests.commands import in_use, rows_read
from tests.forks import ENVIRONMENT
from tests.trainer.runs import forked, free_port, json_lines

from .conftest import Teacher, completion, right

KEY = "sk-made-up-0123456789"
OUT, JOURNAL = Path("demos.jsonl"), Path("demos.jsonl.attempts/journal.jsonl")


def all_written():
    return "".join(path.read_text() for path in Path().rglob("*") if path.is_file())


def test_it_asks_for_no_more_than_it_needs_and_a_run_trains_on_them(demos, server, workshop):
    said = demos(server.url, "--count 4 --data.system_prompt so")
    assert "4 attempts, 20 tokens in and 28 out" in said and "4 demos are in demos.jsonl" in said
    assert sorted(row["question"] for row in json_lines(OUT)) == sorted(server.asked)
    for row in json_lines(OUT):
        n = row["level"]["of"]
        assert row == {
            "question": f"say {n}",
            "answer": str(n),
            "level": {"of": n},
            "demo": f"so \\boxed{{{n}}}",
        }
    body = server.bodies[0]
    assert body.pop("messages")[0] == {"role": "system", "content": "so"}
    assert body == {"model": "wise", "max_completion_tokens": 8192}

    run = workshop.train("--steps 1 --data.demos demos.jsonl --data.shots 4")
    trained = {row["answer"] for row in json_lines(run / "rollouts/1.jsonl") if "demo_ids" in row}
    assert trained == {row["answer"] for row in json_lines(OUT)}


def test_reasoning_is_kept_and_bad_responses_are_passed_over(demos, server, tiny_folder):
    replies = {
        "0": completion("\\boxed{0}", reasoning_content="hm"),
        "1": completion("\n\\boxed{1}", reasoning="hm\n"),
        "2": completion("hm\n</think>\n\n\\boxed{2}"),
        "3": completion("\\boxed{4}"),
        "4": completion("\\boxed{4}", "length"),
        "5": completion("so " * 20 + "\\boxed{5}"),
        "6": completion(None, reasoning_content="\\boxed{6}"),
        "7": completion("\ud83d \\boxed{7}", tokens=99),  # few of the student's
        "8": (200, "<html>"),
        "9": (200, {"choices": []}),
    }
    server.reply = lambda question: replies[question[-1]]
    said = demos(
        server.url, f"--count 9 --tries 2 --model.path {tiny_folder} --rollout.max_tokens 9", status=1
    )
    made = {x["answer"]: x["demo"] for x in rows_read(OUT)}
    assert made == {n: f"<think>\nhm\n</think>\n\n\\boxed{{{n}}}" for n in "012"} | {"7": "? \\boxed{7}"}
    for part in (
        "2 wrong",
        "2 cut off",
        "2 over rollout.max_tokens (9)",
        "2 with no answer",
        "2 whose request",
    ):
        assert part in said
    assert "not in OpenAI's format" in said and "5 demos are missing; no problem is left" in said
    demos(server.url, "--count 5 --tries 2 --rollout.max_tokens 30")  # the long one now fits
    assert json_lines(OUT)[-1]["answer"] == "5" and len(server.asked) == 14


def test_without_a_student_the_server_counts_the_tokens(demos, server):
    said = demos(server.url, "--count 1 --rollout.max_tokens 6 --max-tokens 50 --temperature 0", status=1)
    assert "10 over rollout.max_tokens (6)" in said and len(set(server.asked)) == 10
    assert (server.bodies[0]["max_completion_tokens"], server.bodies[0]["temperature"]) == (50, 0)


def test_it_stops_at_the_limit_on_attempts_which_counts_earlier_commands(demos, server):
    server.reply = lambda _: completion("\\boxed{77}")
    for _ in range(2):
        assert "limit of 5 attempts" in demos(server.url, "--count 2 --max-attempts 5", status=1)
        assert len(server.asked) == 5
    server.reply = right
    demos(server.url, "--count 2")
    assert len(json_lines(OUT)) == 2


def test_requests_are_retried_and_only_so_many_run_at_once(demos, server):
    three, running, most = threading.Barrier(3, timeout=60), [], []

    def reply(question):
        if server.asked.count(question) < 3:
            return (429, 503)[server.asked.count(question) - 1], {"error": "busy"}
        running.append(question)
        most.append(len(running))
        three.wait()
        running.remove(question)
        return right(question)

    server.reply = reply
    assert "6 attempts" in demos(server.url, "--count 6 --concurrency 3")
    assert max(most) == 3 and set(Counter(server.asked).values()) == {3}


def test_a_server_that_keeps_failing_stops_it_and_costs_no_attempt(demos, server):
    server.reply = lambda question: (
        right(question) if len(server.asked) < 2 else (400, {"error": "no credit"})
    )
    said = demos(server.url, "--count 3 --concurrency 1", status=1)
    assert (
        "400 no credit; 2 demos are missing, and the same command resumes" in said and len(server.asked) == 6
    )
    server.reply = right
    assert "3 attempts" in demos(server.url, "--count 3")


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGINT, marks=pytest.mark.slow)])
def test_killed_it_loses_nothing_and_asks_nothing_twice(demos, server, tmp_path, number):
    """While the reward hangs on the first response, and the others wait for it."""
    Path("slow_reward.py").write_text(
        "import os, time\ndef grade(response, answer):\n"
        f"    while os.path.exists('{tmp_path}/hang'): time.sleep(0.02)\n    return True\n"
    )
    Path("hang").touch()
    flags = "--count 6 --concurrency 3 --reward.function slow_reward:grade --reward.workers 1"
    words = ["demos", tmp_path / "in.jsonl", "--teacher", server.url, "--out", tmp_path / OUT, *flags.split()]
    with forked(words) as ((process,), output):
        while not JOURNAL.exists() or JOURNAL.read_text().count("\n") < 4:
            assert process.is_alive(), output("stderr")
            time.sleep(0.02)
        os.kill(process.pid, number)
        process.join()
    Path("hang").unlink()
    assert not OUT.read_text()
    demos(server.url, flags)
    assert sorted(row["question"] for row in json_lines(OUT)) == sorted(server.asked)
    assert len(set(server.asked)) == 6


def test_half_written_lines_are_mended_and_a_higher_count_goes_on(demos, server):
    demos(server.url, "--count 3")
    whole = OUT.read_text()
    OUT.write_text(whole[:-9])
    JOURNAL.write_text(JOURNAL.read_text() + '{"kind": "resp')
    demos(server.url, "--count 5")
    assert OUT.read_text().startswith(whole) and len(json_lines(OUT)) == len(server.asked) == 5
    assert len(json_lines(JOURNAL)) == 11


def test_another_teacher_or_task_is_not_mixed_in(demos, server):
    demos(server.url, "--count 1 --teacher-name wise")
    before = all_written()
    assert 'begun with teacher = "wise"' in demos(server.url, "--count 2 --teacher-name other", status=2)
    assert 'reward.function = "math"' in demos(
        server.url, "--count 2 --reward.function math-strict", status=2
    )
    with in_use(JOURNAL.parent):
        assert "in use by another" in demos(server.url, "--count 2", status=2)
    assert all_written() == before
    Path("other.jsonl").write_text(Path("in.jsonl").read_text().replace("say", "tell"))
    assert "other problems" in demos(server.url, "--count 2", file="other.jsonl", status=2)
    with Teacher() as moved:
        assert f'was begun with server = "{server.url[:-3]}"' in demos(moved.url, "--count 2")


def test_what_it_did_not_write_is_never_overwritten(demos, server):
    demos(server.url, "--count 2")
    OUT.write_text(OUT.read_text().split("\n", 1)[1])
    before = all_written()
    for out in (OUT, "in.jsonl", "."):
        assert "did not write" in demos(server.url, f"--count 3 --out {out}", status=2)
    assert all_written() == before and len(server.asked) == 2


@pytest.mark.parametrize(
    "url", ["http://{}/v1", f"http://me:{KEY}@{{}}/v1", f"http://{{}}/v1?key={KEY}", f"http://{{}}/{KEY}/v1"]
)
def test_a_key_reaches_the_server_and_no_file_or_message(demos, server, monkeypatch, url):
    monkeypatch.setenv("MINE", KEY + "\n")
    flags = "--count 2 --concurrency 1" + " --key-env MINE" * (KEY not in url)
    url = url.format(f"127.0.0.1:{server.server_port}")

    def reply(question):
        echo = f"{KEY} {server.heard[0]}"
        return (401, {"error": echo}) if server.heard[1:] else completion(f"{echo} \\boxed{{{question[-1]}}}")

    server.reply = reply
    said = demos(url, flags, status=1)
    assert "--key-env names its key" in said and "[hidden]" in said and "[hidden]" in OUT.read_text()
    for form in (KEY, in_base64 := "bWU6c2stbWFkZS11cC0wMTIzNDU2Nzg5"):
        assert form not in said + all_written()
    assert all(KEY in heard or in_base64 in heard for heard in server.heard)
    assert "/v1/chat/completions" in server.heard[-1]


def test_openais_variables_are_sent_only_when_named(demos, server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {KEY}")
    demos(server.url, "--count 1")
    assert KEY not in "".join(server.heard)
    demos(server.url, "--count 2 --key-env OPENAI_API_KEY")
    assert f"Bearer {KEY}" in server.heard[-1]


@pytest.mark.parametrize(
    ("teacher", "flags", "cause"),
    [
        ("", "--count 0", "--count must be 1 or more"),
        ("", f"--count 1 --key-env {KEY}", "--key-env must be the name of an environment variable"),
        ("", f"--count 1 --api-key {KEY}", "api_key"),
        ("", "--count 1 --samples 4", "--eval.samples does nothing"),
        ("", "--count 1 --engine vllm", "--rollout.engine does nothing"),
        ("", "--count 1 --rollout.tools python", "--rollout.tools does nothing"),
        ("", "--count 1 --rollout.environment a:B", "--rollout.environment does nothing"),
        ("", "--count 1 --optim.lr 1", "optim.lr has no effect"),
        ("", "--count 1 --concurency 2", "did you mean --concurrency?"),
        ("", "--count 1 --data.answer_column gold", "no such column"),
        ("./model", "--count 1 --concurrency 2", "--concurrency does nothing"),
        ("./model", "--count 1", "not a folder with a config.json"),
        (f"me:{KEY}@127.0.0.1/v1", "--count 1", "nor a URL such as"),
        (f"http://127.0.0.1:{KEY}/v1", "--count 1", "nor a URL such as"),
    ],
)
def test_bad_input_gets_one_line_and_nothing_is_asked_or_made(demos, server, teacher, flags, cause):
    (line,) = demos(teacher or server.url, flags, status=2).splitlines()
    assert cause in line and KEY not in line and not server.asked and not JOURNAL.parent.exists()


def test_a_server_with_several_models_needs_a_name(demos, server):
    server.models = ["wise", "wiser"]
    assert "2 models (wise, wiser): pass --teacher-name" in demos(server.url, "--count 1", status=2)
    demos(server.url, "--count 1 --teacher-name wiser")
    assert server.bodies[0]["model"] == "wiser"


CHAT = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "say 3"}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("old.jsonl", json.dumps({"problem": "say 3", "solution": "it is \\boxed{3}"})),
        ("gsm8k.jsonl", json.dumps({"question": "say 3", "answer": "1 + 2\n#### 3", "x": float("nan")})),
        ("verl.jsonl", json.dumps({"prompt": CHAT, "reward_model": {"ground_truth": "3"}, "Demo": "old"})),
        ("marked.jsonl", json.dumps({"problem": "say 3", "answer": "3", "correct": False, "cut_off": True})),
        ("chat.csv", 'prompt,answer\n"{}",3'.format(json.dumps(CHAT).replace('"', '""'))),
    ],
)
def test_the_file_reads_as_the_same_problem_with_the_new_demo(demos, server, name, text):
    Path(name).write_text(text + "\n")
    server.reply = lambda _: completion("The answer is 3.")
    demos(server.url, "--count 1", file=name)
    ((before,), (after,)) = map(rows_read, (name, OUT))
    assert after == before | {"answer": "3", "demo": "The answer is 3."}
    asked = before.get("messages", [{"role": "user", "content": before["problem"]}])
    assert server.bodies[0]["messages"] == asked and "NaN" not in OUT.read_text()


@pytest.mark.slow
def test_with_transformers_serve(demos, tiny_folder, tmp_path):
    model = shutil.copytree(tiny_folder, tmp_path / "model")
    GenerationConfig.from_pretrained(model, do_sample=True).save_pretrained(model)  # or it is served greedily
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [Path(sys.executable).with_name("transformers"), "serve", model, "--device", "cpu"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(command, env=ENVIRONMENT | {"HF_HUB_OFFLINE": "1"}) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                    break
                time.sleep(0.2)
            flags = "--count 3 --max-tokens 12 --temperature 1 --max-attempts 200 --tries 20"
            said = demos(f"{url}/v1", f"{flags} --reward.function tests.rewards:coin")
        finally:
            process.terminate()
    responses = [entry for entry in json_lines(JOURNAL) if entry.get("kind") == "response"]
    assert f"{model} teaches" in said and all(0 < entry["tokens"] <= 12 for entry in responses)
    ended = {entry["response"] for entry in responses if not entry["cut_off"]}
    assert len(rows := json_lines(OUT)) == 3 and {row["demo"] for row in rows} <= ended


def test_a_broken_reward_stops_it_early_and_a_stricter_one_takes_demos_out(demos, server):
    def with_reward(body, **expected):
        Path("mine.py").write_text(f"def reward(response, answer):\n    return {body}\n")
        return demos(server.url, "--count 4 --concurrency 1 --reward.function mine.py:reward", **expected)

    assert "mend the reward" in with_reward("1 / 0", status=1) and len(server.asked) == 5
    with_reward("True")
    first = json_lines(OUT)[0]["answer"]
    assert "took out 1 demos" in with_reward(f"answer != '{first}'")
    kept = OUT.read_text()
    assert len(json_lines(OUT)) == 4 and first not in [row["answer"] for row in json_lines(OUT)]
    assert "took out" not in with_reward(f"answer != '{first}'") and OUT.read_text() == kept
    assert "every demo" in with_reward("False", status=2) and OUT.read_text() == kept


def test_a_lower_limit_takes_out_what_the_server_counted_as_longer(demos, server):
    demos(server.url, "--count 1")
    server.reply = lambda question: completion(f"\\boxed{{{question.split()[-1]}}}", tokens=2)
    demos(server.url, "--count 2")
    assert "took out 1 demos" in demos(server.url, "--count 2 --rollout.max_tokens 5")
