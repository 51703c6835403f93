"""What a run trains on, when it begins and when it goes on. Reading files is tested in tests/data."""

import json
import shutil

import pytest

from fest_fast import evaluate
from fest_fast.run import checkpoint_files
from tests.tiny import tiny_tokenizer

from .replay import assert_replays
from .runs import assert_same_run, json_lines

DIFFERENTLY = "the data is read differently"


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def trained_on(run, step):
    return {row["answer"] for row in json_lines(run / f"rollouts/{step}.jsonl")}


def manifest(run, step):
    return checkpoint_files.read_manifest(run / f"checkpoints/{step}")


def rewrite_manifest(run, step, without=(), **changes):
    about = {key: x for key, x in manifest(run, step).items() if key not in ("files", "checksum", *without)}
    (run / f"checkpoints/{step}/checkpoint.json").unlink()
    checkpoint_files.write_manifest(run / f"checkpoints/{step}", about | changes)


def test_evaluation_problems_are_neither_problems_nor_demos(workshop, capsys):
    system = {"role": "system", "content": "so"}
    rows = [
        row | {"problem": [system, {"role": "user", "content": row["problem"] + "\n"}]}
        for row in json_lines(workshop.folder / "data.jsonl")
    ]
    flags = "--steps 1 --eval.samples 1 --eval.files", workshop.held_out
    write(workshop.held_out, rows)
    assert "also in eval.files, which leaves none to train on" in workshop.refusal(capsys, *flags)
    write(workshop.held_out, rows[2:])
    assert "only 2 demos; passed over 8 that are also in eval.files" in workshop.refusal(capsys, *flags)
    write(workshop.held_out, rows[3:])
    assert trained_on(workshop.train(*flags), 1) == set("012")
    assert "and 7 that are also in eval.files" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["fest-dpo", "relift"])
def test_evaluation_files_that_are_added_on_a_resume_do_not_leak_nor_get_other_demos_state(
    workshop, capsys, method
):
    flags = f"--method {method} --eval.samples 1" + " --reward.function tests.rewards:nothing" * (
        method == "relift"
    )
    run = workshop.train(flags, "--steps 1")
    shots = {row["answer"] for row in json_lines(run / "rollouts/1.jsonl") if row["stream"] == "demos"}
    data = workshop.folder / "data.jsonl"
    assert "leaves none to train on" in workshop.refusal(capsys, flags, "--steps 2 --eval.files", data)
    write(workshop.held_out, [row for row in json_lines(data) if row["answer"] in shots])
    for steps in (2, 3):
        workshop.train(flags, f"--steps {steps} --eval.files {workshop.held_out}")
        assert capsys.readouterr().out.count(DIFFERENTLY) == (steps == 2)
        assert not trained_on(run, steps) & shots
    if method == "relift":
        assert [line["queue"] for line in json_lines(run / "metrics.jsonl")] == [4, 4, 8]
    else:
        assert_replays(run)


def test_evaluation_files_of_other_problems_change_nothing_on_a_resume(workshop, unbroken, capsys):
    workshop.train("--steps 1")
    run = workshop.train("--eval.samples 1 --eval.files", workshop.held_out)
    assert DIFFERENTLY not in capsys.readouterr().out
    assert_same_run(run, unbroken())


def test_a_checkpoint_tells_another_reading_from_other_files(workshop, capsys):
    run = workshop.train("--steps 1")
    rewrite_manifest(run, 1, data="as another version read it")
    data = workshop.folder / "data.jsonl"
    rows = json_lines(data)
    write(data, [rows[0] | {"demo": "so 0"}, *rows[1:]])
    assert "trained on other data" in workshop.refusal(capsys, "--steps 2")
    write(data, rows)
    workshop.train("--steps 2")
    assert DIFFERENTLY in (out := capsys.readouterr().out) and "afresh" not in out


@pytest.mark.parametrize("left_out", [[], [{"problem": "say", "answer": 1, "images": ["a.png"]}]])
def test_an_older_checkpoint_goes_on_unless_its_rollouts_were_of_other_problems(workshop, capsys, left_out):
    run = workshop.train("--steps 1")
    rewrite_manifest(run, 1, without=("sources", "demos"), data="as another version read it")
    data = workshop.folder / "data.jsonl"
    rows = json_lines(data)
    others = [row | {"problem": "so " + row["problem"], "answer": "x"} for row in rows]
    for changed in [others + left_out] + [rows + others[:1]] * (not left_out):
        write(data, changed)
        assert "trained on other data" in workshop.refusal(capsys, "--steps 2")
    write(data, rows + left_out)
    workshop.train("--steps 2")
    assert "the method's state starts afresh" in capsys.readouterr().out


def test_a_branch_reads_the_data_by_its_own_settings(workshop):
    run = workshop.train("--steps 1")
    flags = f"--steps 2 --start_from {run} --data.problem_format {{problem}}{{demo}}"
    flags += " --data.skip_answers 1 2 3 4 5 6"
    rows = json_lines(workshop.train(flags, out="branch") / "rollouts/2.jsonl")
    asked = {row["answer"]: row["prompt"] for row in rows if "prompt" in row}
    assert asked.keys() == set("0789") and asked["7"] == "<s> user say say <unk> so so bot"


def test_an_evaluations_right_responses_are_demos_under_the_same_chat(workshop, tiny_folder):
    turns = [[{"role": "system", "content": "so"}, {"role": "user", "content": f"say {n}"}] for n in range(9)]
    path = write(
        workshop.folder / "chats.jsonl", [{"prompt": chat, "answer": n} for n, chat in enumerate(turns)]
    )
    flags = {"engine": "transformers", "max_tokens": 7, "reward.function": "tests.rewards:coin"}
    results = evaluate(tiny_folder, path, flags, out=workshop.folder / "eval")
    responses = shutil.copy(workshop.folder / "eval/responses.jsonl", workshop.folder)
    run = workshop.train("--steps 1 --data.shots all --data.demos", responses)
    right = {(x["answer"], x["response"]) for x in json_lines(responses) if x["correct"] and not x["cut_off"]}
    demos = [row for row in json_lines(run / "rollouts/1.jsonl") if "demo_ids" in row]
    assert len(demos) == 4 and all(row["prompt"].startswith("<s> system so user say") for row in demos)
    assert {(row["answer"], tiny_tokenizer().decode(row["demo_ids"][:-1])) for row in demos} <= right

    dropped = evaluate(
        tiny_folder, workshop.held_out, flags | {"data.keep_system_messages": False}, out=run / "a"
    )
    assert results["keep_system_messages"] and "keep_system_messages" not in dropped  # as in older records
