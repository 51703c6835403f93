"""What watches a run between its steps: the user's callbacks, and the line on its pace."""

import numpy as np
import pytest

from fest_fast import InputError, RunError, train
from fest_fast.run.pace import Pace

from .runs import assert_same_weights


def flags_of(workshop, **more):
    return {"out": workshop.folder / "run", "eval.files": [workshop.held_out], "eval.samples": 1, **more}


def test_callbacks_see_scores_add_numbers_and_stop_a_run_that_can_go_on(workshop, unbroken):
    seen = []
    callbacks = [
        lambda metrics: metrics.update(twice=2 * metrics["step"]),
        lambda metrics: {"thrice": np.float32(1.5 * metrics["twice"])},
        seen.append,
        lambda metrics: np.float64(metrics["step"]) == 2,
    ]
    run = train(workshop.recipe, flags_of(workshop, **{"eval.every": 1}), callbacks=callbacks)
    assert [(line["twice"], line["thrice"]) for line in run.metrics] == [(2, 3), (4, 6)]
    assert [line["eval/avg"] for line in seen] == [line["eval/avg"] for line in run.metrics]
    assert (run.path / "final").is_dir()
    assert_same_weights(train(workshop.recipe, flags_of(workshop)).path, unbroken())


def test_a_stopped_run_is_evaluated_as_at_its_last_step(workshop):
    flags = flags_of(workshop, **{"checkpoint.every": 0})
    (line,) = train(workshop.recipe, flags, callbacks=[lambda metrics: True]).metrics
    assert "eval/avg" in line and (workshop.folder / "run/checkpoints/1").is_dir()


@pytest.mark.parametrize(
    ("callback", "cause"),
    [
        (lambda metrics: metrics["absent"], "KeyError: 'absent'"),
        (lambda metrics: metrics["step"], "returned 1, and not None"),
        (lambda metrics: {"reward": 5}, "changed 'reward'"),
        (lambda metrics: {"mood": "good"}, "ValueError.*good"),
    ],
)
def test_a_callback_that_fails_costs_no_step(workshop, callback, cause):
    with pytest.raises(RunError, match=f"the callback <lambda> failed: .*{cause}"):
        train(workshop.recipe, {"out": workshop.folder / "run"}, callbacks=[callback])
    assert (workshop.folder / "run/checkpoints/1").is_dir()


def test_callbacks_are_a_list_of_functions(workshop):
    with pytest.raises(InputError, match="a list of functions"):
        train(workshop.recipe, {"out": workshop.folder / "run"}, callbacks=print)


def test_the_pace_is_that_of_the_last_steps_and_stands_beside_the_plans():
    pace = Pace(lambda length: {"sampling": length / 10, "update": 9}, done=20, steps=625)
    lines = {}
    for step in range(21, 27):
        seconds = {"seconds": 3 * step, "seconds/sample": step, "seconds/backward": 5, "seconds/optimizer": 2}
        lines[step] = pace.note({"step": step, "problems/length": 10 * step, **seconds})
    assert [step for step in lines if lines[step]] == [22, 25]
    assert lines[25][0].startswith(
        "a step takes: sampling 24.0 s (planned 24.0), update 7.0 s (planned 9.0), "
        "host 41.0 s (planned 0.0); at this pace the run ends in 12.0 hours"
    )
