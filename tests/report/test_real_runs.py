"""From the trainer and `fest-fast eval` to the browser: the page's figures are the files'."""

import json
from statistics import fmean

import pytest

from fest_fast.cli import main
from tests.agents import save_agent
from tests.trainer.runs import json_lines
from tests.turns.runs import TURNS, workshop_in

from .browser import assert_line
from .folders import write_lines

EVALUATED = (
    "--eval.every 2 --eval.samples 4 --checkpoint.every 0 --log.term_grad_norms true --log.tensorboard false"
)


def results(folder):
    return json.loads((folder / "results.json").read_text())


def test_the_page_shows_what_the_runs_logged(show, workshop, tiny_folder):
    data, base = workshop.held_out, workshop.folder / "base"
    fest, sft, spin = (
        workshop.train(EVALUATED, "--eval.files", data, "--method", method, out=method)
        for method in ("fest-grpo", "sft", "spin")
    )
    flags = "--samples 4 --max-tokens 9 --engine transformers --reward.function tests.rewards:coin"
    assert main(["eval", str(tiny_folder), str(data), "--out", str(base), *flags.split()]) == 0
    page = show(base, fest, sft, spin)

    def assert_drawn(title, run, key, combine=float, **tolerance):
        logged = [combine(row[key]) for row in json_lines(run / "metrics.jsonl")]
        assert_line(page.lines(title)[run.name], [1, 2, 3], logged, **tolerance)

    for title, key in {"Reward": "reward", "Entropy": "problems/entropy", "z": "z", "w": "w"}.items():
        assert_drawn(title, fest, key)
    assert_drawn("Length", fest, "problems/length")
    assert_drawn("Length", spin, "demos/length")
    assert "sft" not in page.lines("Reward")
    assert_drawn("Gradient norm", sft, "grad_norms", max, rel=0.01)
    assert_drawn("GRPO term alone", fest, "grad_norms/problems", fmean, rel=0.01)
    assert_drawn("Demo term alone", fest, "grad_norms/demos", fmean, rel=0.01)
    assert_drawn("fest-grpo", fest, "z_quantiles", lambda quantiles: quantiles[10])

    for run in (fest, sft):
        accuracy = [100 * results(run / f"evals/{step}")["mean"]["avg"] for step in (0, 2, 3)]
        assert_line(page.lines("Held-out accuracy")[run.name], [0, 2, 3], accuracy)
        gain = accuracy[-1] - 100 * results(base)["mean"]["avg"]
        assert page.table("difference")[run.name]["from base"].startswith(f"{gain:+z.1f} ")
    assert page.texts(".caveat, .warning") == []
    last = results(spin / "evals/3")["benchmarks"]["data"]
    avg, passed = (
        "{:.1f} ({:.1f} to {:.1f})".format(*(100 * x for x in (last[key], *last[f"{key}_interval"])))
        for key in ("avg", "pass")
    )
    expected = ["data", "10", avg, passed, f"{last['length']:.3g}", f"{100 * last['cut_off']:.1f}"]
    assert page.rows("evaluations")[-1] == expected

    group = json_lines(fest / "rollouts/1.jsonl")[:3]
    best = max(group, key=lambda row: row["reward"])
    shown = page.texts("#samples details:has(.run-1) pre")
    assert shown[:3] == [group[0]["prompt"], best["answer"], best["response"]]
    assert page.texts("#samples details:has(.run-2) h3") == ["Step 1", "Step 3", "Evaluation at step 3"]
    assert page.texts("#samples pre")[0] == json_lines(base / "responses.jsonl")[0]["problem"]


@pytest.mark.slow
def test_the_page_shows_a_runs_conversations(show, tmp_path, tmp_path_factory):
    workshop = workshop_in(tmp_path, save_agent(tmp_path_factory.mktemp("agent")))
    write_lines(exam := tmp_path / "exam.jsonl", [{"problem": "Twice 99", "answer": "198", "level": 99}])
    run = workshop.train(TURNS, "--steps 2 --eval.samples 2 --eval.files", exam)
    page, metrics = show(run, "--against", "tokens"), json_lines(run / "metrics.jsonl")

    spent = [metrics[0]["tokens"], metrics[0]["tokens"] + metrics[1]["tokens"]]
    for key in ("problems/turns", "problems/tool_failures", "demos/tool_calls", "tool_seconds"):
        assert_line(page.lines(key)[run.name], spent, [line[key] for line in metrics])
    assert page.texts("#curves > .grid b")[-1] == "Learning rate"  # none is taken for a user's own

    files = {
        "Step 1": ("rollouts/1.jsonl", "messages"),
        "Evaluation": ("evals/2/responses.jsonl", "dialogue"),
    }
    for heading, (name, key) in files.items():
        rows = json_lines(run / name)
        group = [row for row in rows if all(row.get(x) == rows[0].get(x) for x in ("group", "problem_id"))]
        messages = max(group, key=lambda row: row["reward"])[key]
        response = page.tab.locator(f"h3:has-text('{heading}') + article .response").first
        assert response.locator("pre").all_text_contents() == [each["content"] for each in messages]
        own = [each["content"] for each in messages if each["role"] == "assistant"]
        assert response.locator(".own pre").all_text_contents() == own
        assert ("trained on" in response.text_content()) == (heading == "Step 1")
