"""Five groups of five runs, in Chromium and Firefox, on a desk and on a phone."""

import random
import shutil

import pytest

from fest_fast.cli import main

from .firefox import firefox
from .folders import rollout_group, write_evaluation, write_lines, write_run

METHODS = ["grpo", "sft", "fest-dpo", "fest-grpo", "fest-grpo-with-a-long-name-and-a-lower-learning-rate"]
BENCHMARKS = ["math500", "aime24", "aime25", "amc23", "minerva", "olympiad"]
# What is cut by the window, by a box that scrolls sideways, or by its own.
CUT = """() => {
    document.querySelectorAll('details').forEach(each => { each.open = true; });
    return [...document.querySelectorAll('html, .card, caption, th, td, .whisker, figure, pre')]
        .filter(each => each.scrollWidth > each.clientWidth + 1 && each.tagName != 'svg'
            || each.getBoundingClientRect().right > innerWidth + 1)
        .map(each => `${each.tagName}: ${each.textContent.trim().slice(0, 40)}`);
}"""
LEGEND_IN_VIEW = """() => {
    document.querySelector('#gradients figure').scrollIntoView();
    const seen = each => {
        const box = each.getBoundingClientRect();
        return each.contains(document.elementFromPoint(box.left + 20, box.top + 10));
    };
    return [scrollY > 500, ...[...document.querySelectorAll('label, #gradients figure')].map(seen)];
}"""
PICKED = """() => [...document.querySelector('figure').querySelectorAll('.line')]
    .map(line => getComputedStyle(line).opacity == 1)"""


def write_experiment(folder, steps=20):
    runs, draw = [], random.Random(0)
    for place, method in enumerate(METHODS):
        settings = {f"section.a_rather_long_setting_{n}": f"value-{place}" for n in range(9)}
        for seed in range(5):
            skill = 0.2 + 0.08 * place + draw.gauss(0, 0.03)
            times = {f"seconds/{x}": 9 for x in ("sample", "grade", "old_logprobs", "backward", "optimizer")}
            metrics = [
                {"reward": skill * step / steps + draw.gauss(0, 0.03), "grad_norms": [draw.uniform(1, 2)]}
                | {"tokens": 10**6 + draw.randrange(10**5), "seconds": 50 + place, **times}
                for step in range(steps)
            ]
            runs.append(
                write_run(folder / method / f"seed-{seed}", metrics, method=method, seed=seed, **settings)
            )
            for step, chance in ((0, 0.1), (steps, skill)):
                rights = {
                    x: [sum(draw.random() < chance for _ in "1234") for _ in range(9)] for x in BENCHMARKS
                }
                write_evaluation(runs[-1] / f"evals/{step}", rights)
    right, wrong = rollout_group(0, {"7": 1, "so" * 200: 0})
    turns = [("assistant", "<tool_call>add(3, 4)</tool_call>"), ("tool", "7" * 200), ("assistant", "7")]
    right["messages"] = [{"role": role, "content": content} for role, content in turns]
    write_lines(runs[0] / "rollouts/1.jsonl", [right, wrong | {"cut_off": True}])
    return runs


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    out = tmp_path_factory.mktemp("experiment") / "report.html"
    assert main(["report", *map(str, write_experiment(out.parent)), "--out", str(out)]) == 0
    return out.as_uri()


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox-esr", marks=pytest.mark.slow)])
def tab(request, tmp_path_factory):
    if request.param == "chromium":
        browser = request.getfixturevalue("page").tab.context.browser
        with browser.new_context(offline=True, has_touch=True) as context:
            yield context.new_page()
    elif program := shutil.which(request.param):
        with firefox(program, tmp_path_factory.mktemp("firefox")) as opened:
            yield opened
    else:
        pytest.skip("needs firefox-esr on PATH")


@pytest.mark.parametrize("width", [390, 1280])
def test_all_is_in_view_and_each_curve_can_be_told(tab, report, width):
    tab.set_viewport_size({"width": width, "height": 800})
    tab.goto(report)
    assert tab.evaluate("() => innerWidth") == width
    assert tab.evaluate("() => document.querySelector('.ranking mark').getBoundingClientRect().bottom") < 800
    assert tab.evaluate("() => document.querySelector('figure').querySelectorAll('polygon').length") == 5

    assert tab.evaluate(LEGEND_IN_VIEW) == [True] * 7
    tab.tap("#key-5")
    assert tab.evaluate(PICKED) == [False, True, False, False, False]
    tab.tap("#key-5")
    assert tab.evaluate(PICKED) == [True] * 5

    assert tab.evaluate(CUT) == []
