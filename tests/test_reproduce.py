"""The miniature reproduction: its task, a shrunken run of it, and its page."""

import json
import re
import time
from dataclasses import replace

import psutil
import pytest
import torch

from fest_fast import RunError
from fest_fast.verifier import Verifier
from reproduce import jobs
from reproduce.__main__ import PAGE, SAVED, main, saved_page
from reproduce.base_model import corpus
from reproduce.design import ARMS, Design, grid, settings
from reproduce.equal_cost import __main__ as equal_cost
from reproduce.equal_cost import lookup
from reproduce.equal_cost.protocol import ARMS as EQUAL_COST_ARMS
from reproduce.equal_cost.protocol import TASKS, Protocol
from reproduce.task import MODULUS, is_step_by_step
from reproduce.variance import moments
from reproduce.workspace import Workspace, read_lines
from tests.tiny import load_recipe
from tests.trainer.runs import forked


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("reproduce"))
    workspace.write_data(Design())
    return {name: read_lines(workspace.data(name)) for name in ("training", "tuning", "reported")}


def test_demos_are_right(data):
    rows = data["training"]
    for row in rows:
        value, *operations, _ = row["problem"].split()
        for operation, written in zip(operations, row["demo"].split()[1:-1], strict=True):
            value = eval(f"({value} {operation}) % {MODULUS}")
            assert int(written) == value
        assert row["answer"] == value
    with Verifier("math-strict") as verifier:
        verdicts = verifier.check([row["demo"] for row in rows], [str(row["answer"]) for row in rows])
    assert all(verdict.correct for verdict in verdicts)


@pytest.mark.parametrize("steps", [40, pytest.param(Design().pretraining_steps, marks=pytest.mark.slow)])
def test_no_problem_is_in_two_splits(data, steps):
    problems = [row["problem"] for rows in data.values() for row in rows]
    problems += [chain.problem for chain in corpus(steps)]
    assert len(set(problems)) == len(problems)


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (r"<think> 1 2 3 4 5 6 \boxed{6}", True),
        (r"\boxed{6}", False),
        (r"<think> 1 2 \boxed{2}", False),
        (r"<think> 1 2 3 +3 5 6 \boxed{6}", False),
    ],
)
def test_step_by_step_means_a_value_for_every_step(response, expected):
    assert is_step_by_step(response) == expected


def test_saved_results_come_from_this_design():
    design = Design()
    results, tuning = (json.loads((SAVED / f"{name}.json").read_text()) for name in ("results", "tuning"))
    assert (tuple(results["seeds"]), tuple(tuning["seeds"])) == (design.seeds, design.tuning_seeds)
    assert not set(design.seeds) & set(design.tuning_seeds)
    assert len({len(own["grid"]) for own in tuning["methods"].values()}) == 1
    for arm in ARMS:
        tuned = tuning["methods"][arm.tuned_as]
        assert [row["point"] for row in tuned["grid"]] == grid(arm.tuned_as)
        assert results["arms"][arm.name]["point"] == arm.point(tuned["chosen"])


@pytest.mark.parametrize("arm", ARMS, ids=lambda arm: arm.name)
def test_every_arms_settings_are_accepted(arm):
    flags = settings(Design(), arm.method, arm.point(grid(arm.tuned_as)[-1]), seed=1)
    assert load_recipe(arm.method, [f"--{key}={value}" for key, value in flags.items()]).method == arm.method


def test_the_pages_tables_match_the_saved_results():
    assert "| `fest-grpo` |" in PAGE.read_text()
    assert PAGE.read_text() == saved_page()


def test_a_failed_run_says_why_and_is_not_done(tmp_path):
    job = jobs.training(tmp_path / "run", {"model.path": str(tmp_path / "absent")})
    with pytest.raises(RunError, match=r"config\.json"):
        job.run()
    assert not job.done


@pytest.mark.slow  # its workers import torch anew
def test_no_worker_outlives_a_terminated_command(tmp_path):
    with forked(["--out", tmp_path, "--workers", 1], module="reproduce") as ((command,), output):
        parent = psutil.Process(command.pid)
        while not any(child.children() for child in parent.children()):  # the fork server's
            assert command.is_alive(), output("stderr")
            time.sleep(0.1)
        started = parent.children(recursive=True)
        command.terminate()
        _, left = psutil.wait_procs(started, timeout=30)
    for process in left:
        process.kill()
    assert not left


@pytest.mark.slow
def test_a_shrunken_experiment_tunes_runs_and_resumes(tmp_path, capsys):
    arms = tuple(arm for arm in ARMS if arm.name in ("fest-grpo", "grpo"))
    design = replace(
        Design(),
        arms=arms,
        seeds=(1, 2),
        tuning_seeds=(3,),
        pretraining_steps=40,
        steps=1,
        problems=32,
        held_out=4,
    )
    saved = {path: path.read_bytes() for path in [PAGE, *SAVED.iterdir()]}
    arguments = ["--out", str(tmp_path), "--workers", "1"]
    assert main([*arguments, "--tune"], design) == main(arguments, design) == 0

    tuning, results = (json.loads((tmp_path / f"{name}.json").read_text()) for name in ("tuning", "results"))
    assert [seed["steps"] for seed in results["arms"]["fest-grpo"]["seeds"]] == [[0, 1], [0, 1]]
    recipe = load_recipe(str(tmp_path / "grpo/seed-2/recipe.toml"))
    assert (recipe.seed, recipe.optim.lr) == (2, tuning["methods"]["grpo"]["chosen"]["optim.lr"])
    assert "| `fest-grpo` |" in capsys.readouterr().out
    assert (tmp_path / "results.png").read_bytes().startswith(b"\x89PNG")
    assert saved == {path: path.read_bytes() for path in saved}

    (tmp_path / "grpo/seed-2/job.json").unlink()  # as if it had been interrupted
    assert main(arguments, design) == 0
    again = json.loads((tmp_path / "results.json").read_text())["arms"]
    assert again["fest-grpo"] == results["arms"]["fest-grpo"]  # with their CPU times, so they were not redone
    assert again["grpo"]["seeds"][1]["avg"] == results["arms"]["grpo"]["seeds"][1]["avg"]
    assert (tmp_path / "grpo/seed-2/job.json").exists()


def test_a_lookups_demo_is_right_and_its_answer_must_end_the_response():
    for row in lookup.problems("training", 50):
        owner = row["problem"].split()[-1][0]
        thing = re.search(rf"{owner} has a (\w+)", row["problem"])[1]
        assert re.search(rf"he {thing} is (\d)", row["problem"])[1] == row["answer"]
        assert lookup.reward(row["demo"], row["answer"], cut_off=False)
    assert not lookup.reward("it is 3", "3", cut_off=True) and not lookup.reward("3 or 4", "3", cut_off=False)


def test_the_evidence_is_of_the_protocol_and_its_page_matches():
    protocol, saved = Protocol(), json.loads((SAVED / "equal-cost.json").read_text())["tasks"]
    for name, task in protocol.tasks.items():
        assert list(saved[name]["arms"]) == list(protocol.arms) and protocol.tuning_seed not in task.seeds
        for arm in saved[name]["arms"].values():
            assert arm["rate"] == task.rates[arm["tried"].index(max(arm["tried"]))]
            assert [curve[-1]["tokens"] >= task.tokens for curve in arm["curves"]] == [True] * len(task.seeds)
    assert "| `fest-overnight` |" in equal_cost.saved_page() == equal_cost.PAGE.read_text()


def test_the_moments_of_gradients_are_unbiased():
    torch.manual_seed(0)
    found = moments(0.5 + 2 * torch.randn(400, 100))
    assert found["variance"] == pytest.approx(400, rel=0.03)
    assert found["standard_error"] == pytest.approx((4 * 25 * 4 / 400) ** 0.5, rel=0.2)
    assert abs(found["squared_mean"] - 25) < 3 * found["standard_error"]


@pytest.mark.slow
def test_a_shrunken_comparison_stops_each_arm_at_its_budget(tmp_path, capsys):
    chains = replace(TASKS["chains"], tokens=3500, rates=(7e-4,), evaluate_every=2, seeds=(1, 2))
    arms = {name: EQUAL_COST_ARMS[name] for name in ("grpo", "sft-then-grpo", "fest-grpo")}
    assert (
        equal_cost.main(["--out", str(tmp_path), "--workers", "1"], Protocol({"chains": chains}, arms, 3, 4))
        == 0
    )
    results = json.loads((tmp_path / "equal-cost.json").read_text())["tasks"]["chains"]["arms"]
    assert all(
        3500 <= curve[-1]["tokens"] < 3500 + 2704 for arm in results.values() for curve in arm["curves"]
    )
    assert results["sft-then-grpo"]["curves"][0][1]["tokens"] == 20 * 16 * 9  # SFT's demos count
    assert "| `sft-then-grpo` |" in capsys.readouterr().out
