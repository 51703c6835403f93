"""The page in a real browser, on folders whose figures are known."""

import pytest
from pytest import approx

from .browser import assert_line
from .folders import rollout_group, write_evaluation, write_lines, write_run

# No slash, so that it can name a folder. Were it taken as markup, it would fetch no more than a local file.
MARKUP = "\"'><img src=x onerror=alert(1)><script>document.title=1{{7*7}}"


def test_hostile_text_stays_text(show, tmp_path, capsys):
    name = f"{MARKUP}\x1b[2J"
    response = f"\n</pre></title></style>{MARKUP}</script>&amp;"
    row = {"reward": 1, "z_quantiles": list(range(21)), "seconds": 2, f"seconds/{MARKUP}": 1, MARKUP: 1}
    runs = [write_run(tmp_path / name, [row], method=MARKUP), write_run(tmp_path / f"{name}2", [row])]
    for run in runs:
        write_evaluation(run / "evals/1", {name: [0, 1], "other": [1, 2]}, model=MARKUP, reward=MARKUP)
        (run / "evals" / MARKUP).mkdir()
    group = rollout_group(0, {response: 1, "\u202eflip\ud800\x00": 0}, stream=MARKUP, prompt=MARKUP)
    write_lines(runs[0] / "rollouts/1.jsonl", group)
    page = show(*runs)

    shown = f"{MARKUP}\\x1b[2J"
    assert page.tab.locator("script, img").count() == 0
    assert page.tab.title().startswith(shown)
    assert page.texts("pre") == [MARKUP, "7", response, "\\u202eflip\\ud800\\x00"]
    assert page.texts(".legend span") == [shown, f"{shown}2"]
    assert shown in page.table("difference .benchmarks")[f"{shown}2"]
    assert page.table("settings")[shown]["method"] == '"\\' + MARKUP + '"'
    terminal = capsys.readouterr().out
    assert "\x1b" not in terminal and f"  {shown}2: +0.0" in terminal


def test_the_policy_would_stop_markup_that_got_through(show, tmp_path):
    page = show(write_run(tmp_path / "run"))
    blocked = page.tab.evaluate(
        """() => new Promise(resolve => {
            const seen = [];
            document.addEventListener('securitypolicyviolation', event => {
                seen.push(event.effectiveDirective);
                if (seen.length == 3) resolve(seen);
            });
            setTimeout(() => resolve(seen), 5000);
            const markup = '<script>1</script><style>p {}</style><img src="data:,">';
            document.body.append(document.createRange().createContextualFragment(markup));
        })"""
    )
    assert sorted(blocked) == ["img-src", "script-src-elem", "style-src-elem"]
    page.complaints.clear()


def test_gaps_in_the_metrics_leave_the_rest_drawn(show, tmp_path):
    rows = [
        {"reward": 0.2, "grad_norms": [None, 3.0], "grad_norms/problems": [0.0, 0.0], "z_quantiles": None},
        {"reward": None, "grad_norms": [None, None], "grad_norms/problems": [0.01, 0.03], "note": "text"},
        {"reward": 0.6, "grad_norms": [40.0, 2.0], "grad_norms/demos": [50.0], "z": float("nan")},
    ]
    going = write_run(tmp_path / "going", rows, steps=9)
    with (going / "metrics.jsonl").open("a") as file:
        file.write('{"step": 4, "rew')
    sft = write_run(tmp_path / "sft", [{"reward": None, "grad_norms": [0.5], "extra_grad_norms": [7]}])
    write_lines(sft / "rollouts/1.jsonl", [{"stream": "demos", "group": 0, "answer": "7", "prompt_ids": [1]}])
    page = show(going, sft, write_run(tmp_path / "starting", [], steps=9))

    titles = ["Reward", "Gradient norm", "GRPO term alone", "Demo term alone", "Extra updates"]
    assert page.texts("figcaption b") == titles
    assert list(page.lines("Reward")) == ["going"]
    before, after = page.pieces("Reward", "going")
    assert_line(before, [1], [0.2])
    assert_line(after, [3], [0.6])
    assert_line(page.lines("Gradient norm")["going"], [3], [40], rel=0.01)
    assert_line(page.lines("GRPO term alone")["going"], [2], [0.02], rel=0.01)
    assert_line(page.lines("Extra updates")["sft"], [1], [7], rel=0.01)
    assert page.texts("figure .caveat") == [f"gaps, where it is 0 or not finite: {n}" for n in (2, 1)]
    labels = [page.figure(title).locator("text.y").all_text_contents() for title in titles[2:4]]
    assert labels == [["0.01", "0.1", "1", "10", "100"]] * 2
    assert [row["steps"] for row in page.table("overview").values()] == ["3 of 9", "1", "0 of 9"]
    assert page.texts("#samples details .note") == [
        "No rollouts were kept.",
        "The prompt's text was not logged.",
        "Trained on its demo, with no rollouts.",
        "No rollouts were kept.",
    ]


def test_a_long_run_is_pooled_and_keeps_its_spikes(show, tmp_path):
    rows = [{"reward": n / 600, "grad_norms": [1, 90 if n == 8 else 1]} for n in range(1, 601)]
    page, steps = show(write_run(tmp_path / "run", rows)), range(6, 601, 6)
    assert_line(page.lines("Reward")["run"], list(steps), [(n - 2.5) / 600 for n in steps], abs=0.001)
    assert page.lines("Gradient norm")["run"][1][:3] == approx([1, 90, 1], rel=0.01)
    assert "pools 6 steps" in page.texts("#curves .note")[0]
    assert page.table("overview")["run"]["reward, last tenth"] == f"{570.5 / 600:.3f}"


def test_a_norm_that_is_not_finite_is_a_gap_even_in_a_pool(show, tmp_path):
    rows = [{"grad_norms": [1, None if n == 101 else 2]} for n in range(1, 201)]
    before, after = show(write_run(tmp_path / "run", rows)).pieces("Gradient norm", "run")
    assert (before[0][-1], after[0][0]) == approx((100, 104), abs=0.2)


def test_ones_own_metrics_are_drawn_and_the_trainers_others_folded_away(show, tmp_path):
    rows = [{"lr": lr, "tokens": 5, "problems/tied": 0.5, "remark": "text"} for lr in (2e-6, 1.5e-6, 1e-6)]
    rows[0]["probe/score"], rows[2]["probe/score"] = 1000, 3000
    page = show(write_run(tmp_path / "run", rows))
    assert page.texts("figcaption b:visible") == ["Learning rate", "probe/score"]
    assert page.texts("details figcaption b") == ["tokens", "problems/tied"]
    assert_line(page.lines("Learning rate")["run"], [1, 2, 3], [2e-6, 1.5e-6, 1e-6])
    assert_line(page.lines("probe/score")["run"], [1, 3], [1000, 3000])


def test_a_conversation_is_shown_turn_by_turn(show, tmp_path):
    talk = ["problems/turns", "problems/tool_calls", "problems/tool_failures", "demos/environment_failures"]
    run = write_run(
        tmp_path / "run", [dict.fromkeys([*talk, "tool_seconds", "loops_cut"], n) for n in (1, 3)]
    )
    messages = [
        {"role": "assistant", "content": '<tool_call>{"name": "add"}</tool_call>'},
        {"role": "tool", "name": MARKUP, "content": f"</pre>{MARKUP}"},
        {"role": "user", "content": "Sure?"},
        {"role": "assistant", "content": "7"},
    ]
    right, wrong = rollout_group(0, {"7": 1, "so so so": 0})
    write_lines(run / "rollouts/1.jsonl", [right | {"messages": messages}, wrong | {"cut_off": True}])
    page = show(run)

    assert page.texts(".turn pre") == [message["content"] for message in messages]
    own = "assistant · trained on"
    assert page.texts("h5") == [own, f"tool {MARKUP} · not trained on", "user · not trained on", own]
    looks = page.tab.locator(".turn").evaluate_all("all => all.map(x => getComputedStyle(x).backgroundColor)")
    assert looks[0] == looks[3] != looks[1] == looks[2]
    assert page.texts(".response h4") == ["right · reward 1", "wrong · reward 0 · cut off"]
    assert page.texts("#conversations b") == [*talk, "tool_seconds"]
    for title in ("problems/turns", "Loops cut"):
        assert_line(page.lines(title)["run"], [1, 2], [1, 3])


def test_the_distribution_of_z(show, tmp_path):
    rows = [{"z_quantiles": [scale * n for n in range(-10, 11)]} for scale in (1, 2)]
    page = show(write_run(tmp_path / "run", [*rows, {"z_quantiles": [None, *range(20)]}]))
    assert_line(page.lines("z at the last step")["run"], rows[1]["z_quantiles"], list(range(0, 101, 5)))
    assert_line(page.lines("run")["run"], [1, 2], [0, 0], abs=0.05)
    outer, inner = page.bands("run")
    assert_line(outer, [1, 2, 2, 1], [-9, -18, 18, 9])
    assert_line(inner, [1, 2, 2, 1], [-5, -10, 10, 5])


def test_differences_and_what_is_not_comparable(show, tmp_path):
    base = write_evaluation(tmp_path / "base", {"large": [1] * 100, "small": [2, 2]})
    better, hotter = (write_run(tmp_path / name) for name in ("better", "hotter"))
    write_evaluation(better / "evals/1", {"large": [1, 3] * 50, "small": [1, 1]})
    write_evaluation(hotter / "evals/1", {"large": [4] * 100}, suite="hot", temperature=1.0)
    (better / "evals/2").mkdir()
    page = show(base, better, hotter)

    # Half of 100 problems gain 0.5, and 40 to 60 heads are the middle 95% of 100 tosses.
    assert page.rows("difference .benchmarks")[1:] == [
        ["better", "+25.0 +20.0 to +30.0", "-25.0 all problems alike"]
    ]
    assert page.table("difference .ranking")["better"]["from base"] == "+0.0 -2.5 to +2.5 over problems"
    assert page.texts(".verdict") == ["base is best, at 37.5%, but cannot be told from better."]
    assert page.texts("#difference .better, #difference .worse") == ["+25.0 +20.0 to +30.0"]
    assert "does not cover variation between training seeds" in page.texts("#difference .note")[0]
    assert page.texts(".warning") == [
        "hotter is not comparable: it was evaluated with temperature 1.0, not 0.6.",
        "These scores are not like for like: the evaluations' problems, sampling or graders differ.",
    ]
    assert "not like for like" in page.figure("Held-out accuracy").text_content()
    assert page.figure("Held-out accuracy").locator(".run-0 title").text_content() == "base: 37.5"
    assert page.texts("#evaluations .total td")[1].startswith("37.5 (")
    assert "Unfinished, and left out: 2" in page.texts("#evaluations .note")


def test_the_curve_keeps_to_the_suite_used_in_training(show, tmp_path):
    run = write_run(tmp_path / "run", [{"eval/avg": 0.5}, {}, {}])  # the folder of step 1 was removed
    write_evaluation(run / "evals/0", {"sums": [1]})
    write_evaluation(run / "evals/2-same", {"sums": [3]})
    write_evaluation(run / "evals/3-other", {"exam": [0]}, suite="other")
    page = show(run)
    assert_line(page.lines("Held-out accuracy")["run"], [0, 1, 2], [25, 50, 75])
    tables = page.table("evaluations")
    assert [tables[name]["avg@4"].split()[0] for name in ("sums", "exam")] == ["75.0", "0.0"]


def test_failed_grading_is_not_taken_for_a_worse_model(show, tmp_path):
    base = write_evaluation(tmp_path / "base", {"sums": [1, 2]})
    page = show(base, write_evaluation(tmp_path / "hurt", {"sums": [0, 2]}, ungraded=0.125))
    assert page.texts(".caveat") == [
        "grading failed for some responses, which count as wrong",
        "grading failed for 12.5%, which count as wrong",
    ]


def test_time_and_settings(show, tmp_path):
    rows = [
        {"seconds": 100, "seconds/sample": 60},
        {"seconds": 200, "seconds/sample": 80, "seconds/eval": 90},
    ]
    page = show(
        write_run(tmp_path / "old", rows), write_run(tmp_path / "new", [{}, {}], seed=1, added=[1, 2])
    )
    assert page.table("time") == {
        "old": {
            "": "sample: 46.7% eval: 30.0% other: 23.3%",
            "sample": "70.0",
            "eval": "45.0",
            "other": "35.0",
            "total": "150.0",
        }
    }
    assert page.table("overview")["old"]["time"] == "5 min"
    assert page.rows("settings") == [
        ["runs", "seed", "added"],
        ["old", "0", "not recorded"],
        ["new", "1", "[1, 2]"],
        ["data.keep_system_messages", "false"],  # what a run did before it recorded these two
        ["reward.special_tokens", "false"],
        ["method", '"fest-grpo"'],
        ["steps", "2"],
    ]


@pytest.mark.parametrize("methods", [5, 25])
def test_many_runs_can_be_told_apart_and_fit_the_window(show, tmp_path, methods):
    runs = [
        write_run(
            tmp_path / f"{'long' * 20}{n}", [{"reward": 0}, {"reward": n}], method=f"m{n % methods}", seed=n
        )
        for n in range(25)
    ]
    tab = show(*runs).tab
    lines = tab.locator("polyline")
    strokes = lines.evaluate_all("all => all.map(getComputedStyle).map(s => s.stroke + s.strokeDasharray)")
    assert len(set(strokes)) == len(strokes) == methods
    for width in (400, 1280):
        tab.set_viewport_size({"width": width, "height": 900})
        assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_the_legend_picks_out_a_run_under_the_pointer_or_once_ticked(show, tmp_path):
    tab = show(*(write_run(tmp_path / name, method=name) for name in "abc")).tab

    def opacities():
        return tab.locator(".line").evaluate_all("all => all.map(line => +getComputedStyle(line).opacity)")

    tab.get_by_label("b", exact=True).hover()
    assert opacities() == [0.08, 1, 0.08]
    for name in "bc":
        tab.get_by_label(name, exact=True).check()
    tab.mouse.move(0, 0)
    assert opacities() == [0.08, 1, 1]
