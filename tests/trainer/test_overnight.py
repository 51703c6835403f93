"""The levers of the `overnight` recipe that change the method: the baseline on w, and cutting loops."""

import json
from random import Random

import pytest

from fest_fast.methods import Group, Method, Prompt, Rollout
from fest_fast.recipe.schema import RolloutSettings
from fest_fast.rollout.loop import GroupRequest
from fest_fast.rollout.repetition import Repetition
from fest_fast.rollout.transformers_engine import ROUNDS_PER_LOOK, TransformersEngine
from fest_fast.verifier import Verdict
from tests.tiny import load_recipe, save_tiny, tiny_model

from .replay import LOUD, assert_replays
from .runs import assert_same_run, interrupted, json_lines
from .sampling import assert_loops_only_shorten, sample
from .test_settings import refusal

BASELINE = f"{LOUD} --loss.w_baseline true --checkpoint.every 1"


def test_overnight_is_the_papers_task_with_its_levers():
    paper, overnight = (load_recipe(name).values() for name in ("paper", "overnight"))
    assert {key for key in paper if paper[key] != overnight[key]} == {
        "out", "loss.w_baseline", "rollout.demo_prompts", "rollout.speculation", "model.compile",
        "loss.keep_tied", "rollout.cut_loops", "model.grad_vocab",
    }  # fmt: skip
    assert load_recipe("overnight", ["--method", "grpo"]).loss.keep_tied == 0.25


def test_the_baseline_is_the_last_updates_mean_and_is_resumed(workshop):
    whole = workshop.train(BASELINE, out="whole")
    assert abs(assert_replays(whole)[1]["w"] - 0.5) > 0.05
    interrupted(workshop.train(BASELINE), 2)
    assert_same_run(workshop.train(BASELINE), whole)


def test_the_baseline_is_over_all_ranks(workshop):
    result = workshop.launch(BASELINE, "--steps 2", ranks=2, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    assert_replays(workshop.folder / "run")


@pytest.mark.parametrize("method", ["fest-dpo", "fest-grpo-nll", "grpo", "grpo-g"])
def test_a_baseline_that_would_do_nothing_is_refused(method, capsys):
    assert "w_baseline = true" in refusal(capsys, method, "--loss.w_baseline", "true")


def noise(count, seed=0):
    return Random(seed).choices(range(2**17, 2**18), k=count)


@pytest.mark.parametrize(
    ("ids", "cut"),
    [
        ([7] * 255, None),
        ([7] * 999, 256),
        (noise(100) + [1, 2, 3] * 300, 384),
        (noise(10) + noise(200, 1) * 9, 832),  # four times, and then the next multiple of 64
        (noise(200) * 3 + noise(999, 1), None),
        ([x for n in range(99) for x in [*noise(40), n]], None),  # it counts, and so goes somewhere
        (noise(5000), None),
    ],
)
def test_where_a_loop_is_cut_depends_on_its_tokens_alone(ids, cut):
    for piece in (1, 50, len(ids)):
        repetition = Repetition()
        for start in range(0, len(ids), piece):
            repetition.read(ids[start : start + piece])
        assert repetition.cut == cut


@pytest.mark.parametrize("rounds", [1, 5])
def test_the_engine_is_stopped_at_the_same_token_whenever_it_is_looked_at(rounds, monkeypatch):
    monkeypatch.setitem(ROUNDS_PER_LOOK, "cpu", rounds)
    settings = RolloutSettings(group_size=6, batch_size=4, max_tokens=30, temperature=0.25)
    engine = TransformersEngine(tiny_model())
    assert_loops_only_shorten(engine, GroupRequest([7, 8, 11], 30), settings, stride=3, looks=[1, 7, 99])


def test_a_loop_costs_the_engine_no_more_tokens():
    model, passes = tiny_model(), []
    model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    settings = RolloutSettings(group_size=1, batch_size=1, max_tokens=2000, temperature=0, cut_loops=True)
    (((ids, _),),) = sample(TransformersEngine(model), [GroupRequest([7, 8, 11])], settings)
    assert len(ids) == len(passes) < 500


def test_a_run_counts_its_loops_as_cut_off_and_an_evaluation_cuts_none(workshop, tmp_path):
    model = save_tiny(tmp_path / "endless", eos_token_id=23)
    sizes = "--steps 1 --rollout.prompts 2 --rollout.group_size 2 --rollout.max_tokens 330"
    watch = f"--eval.files {workshop.held_out} --eval.temperature 0"
    run = workshop.train(
        f"--model.path {model} --method grpo --rollout.temperature 0.01 --rollout.cut_loops true",
        sizes,
        watch,
    )
    rows, (metrics,) = json_lines(run / "rollouts/1.jsonl"), json_lines(run / "metrics.jsonl")
    loops = [row for row in rows if len(row["response_ids"]) in (256, 320)]
    assert metrics["loops_cut"] == len(loops) > 0 and all(row["cut_off"] for row in loops)
    assert metrics["tokens"] == sum(len(row["response_ids"]) for row in rows)
    lengths = {json.loads(x)["tokens"] for x in (run / "evals/1/responses.jsonl").read_text().splitlines()}
    assert 330 in lengths and not lengths & {256, 320}


def test_a_loop_that_is_cut_gets_the_whole_length_penalty():
    recipe = load_recipe("grpo", ["--rollout.max_tokens=1000", "--loss.overlong_tokens=200"])
    wrong = Verdict(False, "native", 0.0)
    ends = [(256, True), (256, False), (900, False), (1000, True)]
    group = Group(Prompt([1], ""), [Rollout([1], [7] * n, cut_off=cut, verdict=wrong) for n, cut in ends])
    assert Method(recipe, None, ()).shaped_rewards(group) == [-1, 0, -0.5, -1]
