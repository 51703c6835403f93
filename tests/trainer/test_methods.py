"""Every method against its formula: at any micro-batch size, on two ranks, and across a resume."""

import math
import shutil
from itertools import product

import pytest

from fest_fast.methods.registry import METHODS
from tests.tiny import load_recipe

from .parts import sweep
from .replay import LOUD, assert_replays
from .runs import assert_same_run, assert_same_weights, interrupted, json_lines

# A queue of 3 is left part full by a step, and is emptied more than once in a run.
FLAGS = f"{LOUD} --steps 4 --loss.queue_size 3 --optim.extra_lr 5e-3 --log.term_grad_norms true"
FLAGS += " --optim.final_lr 1e-3 --log.tensorboard false --checkpoint.every 2"
CASES = {name: f"--method {name}" for name in METHODS} | {
    "sft": "--method sft --loss.entropy_coef 1e-4",  # any but the default would be idle
    "spin, refreshed": "--method spin --loss.refresh_every 2 --checkpoint.every 3",
    "mifo, 1 right of 8": "--method mifo --rollout.group_size 8 --rollout.prompts 2 --loss.queue_size 2",
}
SIZES = list(product(CASES, (1, 1000)))
QUICK = [(name, 1000 if place % 2 else 1) for place, name in enumerate(CASES)]  # each method, at one size


@pytest.mark.parametrize("case", sweep(SIZES, QUICK), ids=str)
def test_a_method_follows_its_formula(workshop, case):
    name, micro_batch = case
    has_queue = name.startswith(("relift", "mifo"))
    steps = 4 if has_queue or name == "spin, refreshed" else 2
    run = workshop.train(FLAGS, CASES[name], f"--optim.micro_batch_tokens {micro_batch} --steps {steps}")
    metrics = assert_replays(run)
    assert not has_queue or sum("extra_grad_norms" in line for line in metrics) > 1


@pytest.mark.parametrize("method", sweep(["luffy", "chord-phi", "srft", "mifo"], quick=["luffy"]))
def test_losses_on_tokens_and_with_no_clip_run_on_triton(workshop, method):
    steps = 2 if method == "mifo" else 1  # for its queue to fill
    assert_replays(workshop.train(FLAGS, f"--method {method} --model.kernels triton --steps {steps}"))


@pytest.mark.slow
def test_every_method_follows_its_formula_on_two_ranks(workshop):
    workshop.on_two_ranks(f"{FLAGS} --optim.micro_batch_tokens 30", CASES)
    for name in CASES:
        assert_replays(workshop.folder / name)


@pytest.mark.parametrize("name", sweep(CASES, quick=["spin, refreshed", "mifo"]))  # they have the most state
def test_a_method_resumes_to_the_bit(workshop, name):
    flags = f"{FLAGS} {CASES[name]} --steps 5 --checkpoint.every 1 --checkpoint.keep 9"
    flags += " --rollout.group_size 2 --loss.queue_size 5 --seed 1"
    whole = workshop.train(flags, out="whole")
    lines = json_lines(whole / "metrics.jsonl")
    # A method with a queue is cut where that is part full and its second optimiser is in use.
    fired = [line["step"] for line in lines if "extra_grad_norms" in line]
    newest = (
        next(x["step"] for x in lines if x["queue"] and fired[0] <= x["step"] < fired[-1]) if fired else 3
    )
    interrupted(shutil.copytree(whole, workshop.folder / "run"), newest)
    assert_same_run(workshop.train(flags), whole)


@pytest.mark.parametrize("method", sweep(["luffy", "hpt-g", "grpo-g"], quick=["luffy"]))
def test_with_no_entropy_bonus_only_groups_with_no_advantage_are_skipped(workshop, method):
    assert_replays(workshop.train(FLAGS, f"--method {method} --loss.entropy_coef 0 --steps 2"))


def test_logging_the_terms_apart_changes_nothing(workshop, unbroken):
    apart = workshop.train("--steps 1 --log.term_grad_norms true")
    assert_same_weights(apart, unbroken("--steps 1"))
    (line,) = json_lines(apart / "metrics.jsonl")
    quantiles = line["z_quantiles"]
    assert (len(quantiles), quantiles[0], quantiles[-1]) == (21, line["z_min"], line["z_max"])


@pytest.mark.parametrize(("method", "streams"), [("sft", ["demos"]), ("chord-phi", ["problems", "demos"])])
def test_a_demo_that_needs_no_rollouts_has_one_line(workshop, method, streams):
    rows = json_lines(workshop.train(f"--method {method} --steps 1") / "rollouts/1.jsonl")
    assert list(dict.fromkeys(row["stream"] for row in rows)) == streams
    keys = {"stream", "update", "group", "answer", "prompt", "prompt_ids", "demo_ids"}
    assert [set(row) for row in rows if row["stream"] == "demos"] == [keys] * 4


@pytest.mark.parametrize("method", ["sft", "spin"])
def test_a_method_with_no_problems_reads_none(workshop, method):
    run = workshop.train(
        f"--method {method} --steps 1 --data.problems absent --data.demos {workshop.folder}/data.jsonl"
    )
    assert (json_lines(run / "metrics.jsonl")[0]["reward"] is None) == (method == "sft")


@pytest.mark.parametrize("method", [name for name in METHODS if name != "distill"])
def test_the_paper_recipe_gives_the_papers_run_of_each_method(method):
    recipe = load_recipe("paper", ["--method", method])
    decays = method.startswith("fest") or method == "spin"
    assert (recipe.method, recipe.steps, recipe.out) == (method, 600, f"runs/{method}")
    assert (recipe.optim.lr, recipe.optim.final_lr) == ((1e-5, "auto") if decays else (5e-6, "constant"))
    assert recipe.data.shots == ("all" if method in ("srft", "mifo") else 128)
    assert recipe.loss.betas[0] == (0.1 if method in ("fest-dpo", "spin") else 0.005)
    assert recipe.loss.queue_size == (128 if method == "mifo" else 512)
    assert (recipe.optim.extra_lr, recipe.optim.extra_max_grad_norm) == (1e-6, 0.5)
    unclipped = method in ("luffy", "hpt", "hpt-g", "chord-phi")
    assert (recipe.loss.clip_low, recipe.loss.clip_high) == ((math.inf,) * 2 if unclipped else (0.2, 0.3))
