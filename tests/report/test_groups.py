"""Runs that differ only by seed: their mean and band, and the table of differences in each of its forms."""

import csv
from math import sqrt

import pytest
from pytest import approx

from fest_fast.cli import main

from .browser import assert_line
from .folders import write_evaluation, write_run, write_seeds

T2, T4 = 4.3027, 2.7764  # Student's 97.5% points, for 2 and 4 degrees of freedom


@pytest.fixture
def table(tmp_path):
    """The CSV's rows for the mean of the benchmarks, by group."""

    def report(*arguments):
        files = ["--out", tmp_path / "report.html", "--csv", tmp_path / "table.csv"]
        assert main(["report", *map(str, [*arguments, *files])]) == 0
        with (tmp_path / "table.csv").open(newline="") as file:
            rows = csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC)
            return {row["group"]: row for row in rows if not row["benchmark"]}

    return report


def assert_figure(row, column, mean, margin, over):
    found = [row[column + end] for end in ("", "_low", "_high", "_over")]
    assert found == approx([mean, mean - margin, mean + margin, over], abs=1e-3)


def test_seeds_are_paired_where_they_match(table, tmp_path):
    rows = table(
        *write_seeds(tmp_path / "a", [10, 20, 30]),
        *write_seeds(tmp_path / "b", [33, 11, 22], seeds=[2, 0, 1]),
        *write_seeds(tmp_path / "c", [40, 50, 60], seeds=[0, 1, 7]),
    )
    assert list(rows) == ["c/seed-*", "b/seed-*", "a/seed-*"]
    c, b, a = rows.values()
    assert_figure(c, "accuracy", 50, T2 * 10 / sqrt(3), "seeds")
    assert a["accuracy_low"] == 0
    assert_figure(b, "from_first", 2, T2 / sqrt(3), "paired seeds")
    assert_figure(c, "from_first", 30, T4 * 10 * sqrt(2 / 3), "seeds")
    assert_figure(a, "from_best", -30, T4 * 10 * sqrt(2 / 3), "seeds")


def test_a_base_model_has_no_seeds_and_a_single_run_has_too_few(table, tmp_path):
    base = write_evaluation(tmp_path / "base", {"sums": [0, 10]}, samples=100)
    runs = *write_seeds(tmp_path / "a", [10, 20, 30]), *write_seeds(tmp_path / "one", [9])
    rows = table(base, *runs)
    assert_figure(rows["a/seed-*"], "from_first", 15, T2 * 10 / sqrt(3), "seeds")
    assert_figure(rows["base"], "from_best", -15, T2 * 10 / sqrt(3), "seeds")
    assert (rows["one/seed-0"]["from_best"], rows["one/seed-0"]["from_best_over"]) == (-11, "problems")


def test_seeds_that_agree_exactly_claim_no_certainty(table, tmp_path):
    row = table(*write_seeds(tmp_path / "a", [10, 20]), *write_seeds(tmp_path / "b", [11, 21]))["b/seed-*"]
    assert (row["from_first"], row["from_first_low"]) == (1, "")


@pytest.mark.parametrize(
    ("flags", "cost", "cheap", "dear"),
    [
        ("--against steps", 2, 20, 60),
        ("--against tokens", 200, 20, 15),
        ("--against hours", 2, 20, 30),
        ("--against tokens --at 100", 100, 10, 7.5),
        ("--at 1", 1, 10, 30),
    ],
)
def test_groups_are_compared_at_equal_cost(table, tmp_path, flags, cost, cheap, dear):
    rows = table(
        *write_seeds(
            tmp_path / "cheap", [10, 30], line={"tokens": 100, "seconds": 9000, "seconds/eval": 5400}
        ),
        *write_seeds(tmp_path / "dear", [50, 70], line={"tokens": 400, "seconds": 7200}),
        *flags.split(),
    )
    axis, row = flags.split()[1] if "against" in flags else "steps", rows["dear/seed-*"]
    assert (row[axis], rows["cheap/seed-*"]["accuracy"], row["accuracy"]) == (cost, cheap, dear)
    assert row["from_first"] == dear - cheap
    assert ("interpolated" in row["notes"]) == (dear != 60)


def test_a_seed_that_lags_is_named_and_left_out(table, show, tmp_path):
    runs = write_seeds(tmp_path / "a", [10, 30])
    lagging = write_run(tmp_path / "a/seed-2", [{"reward": 0.2}], method="a", steps=2, seed=2)
    write_evaluation(lagging / "evals/0", {"sums": [0, 0]}, samples=100)
    (row,) = table(*runs, lagging).values()
    assert (row["seeds"], row["accuracy"], row["notes"]) == (2, 20, "without seed-2: not evaluated there")
    lines = show(*runs, lagging).lines("Reward")
    assert_line(lines["seed-*"], [1], [0.2])
    assert_line(lines["seed-1"], [1, 2], [0.3, 0.6])


def test_what_splits_a_group(show, tmp_path):
    def run(name, seed, by_hand=False, **settings):
        folder = write_run(tmp_path / name, seed=seed, **settings)
        with (folder / "recipe.toml").open("a") as file:
            file.write(f"[optim]\nmicro_batch_tokens = {seed + 1}{'  # not auto' * by_hand}\n")
        return folder

    runs = run("one", 0), run("two", 1, **{"log.wandb": "x"}), run("again", 0), run("chosen", 2, by_hand=True)
    page = show(*runs, run("longer", 3, steps=9))
    assert page.texts(".legend span") == ["one and 1 more", "again", "chosen", "longer"]
    assert page.table("settings .wrapped")["one and 1 more"]["seed"] == "0, 1"


def test_a_group_is_drawn_as_its_mean_and_band(show, tmp_path):
    runs = write_seeds(tmp_path / "a", [20, 25, 25, 30, 50], line={"tokens": 1e6, "grad_norms": [1]})
    page = show(*runs, "--against", "tokens")
    assert list(page.lines("Reward")) == ["seed-*"]
    assert_line(page.lines("Reward")["seed-*"], [1e6, 2e6], [0.3, 0.6])
    assert_line(*page.bands("Reward"), [1e6, 2e6, 2e6, 1e6], [0.2, 0.4, 1, 0.5])
    assert_line(page.lines("Held-out accuracy")["seed-*"], [0, 2e6], [0, 30])
    assert len(page.lines("Gradient norm")) == 5


def test_seeds_are_averaged_at_equal_cost_and_not_step_by_step(show, tmp_path):
    fast = write_seeds(tmp_path / "a", [30], line={"seconds": 3600})
    slow = write_seeds(tmp_path / "a", [60], seeds=[1], line={"seconds": 3 * 3600})
    assert_line(
        show(*fast, *slow, "--against", "hours").lines("Held-out accuracy")["seed-*"], [0, 2], [0, 25]
    )


def test_the_best_is_named_first(show, tmp_path):
    runs = *write_seeds(tmp_path / "a", [10, 20, 30]), *write_seeds(tmp_path / "b", [20, 31, 42])
    page = show(*runs)
    assert page.texts("h2")[0] == "Which is best"
    assert page.texts(".verdict") == ["b/seed-* is best, at 31.0%, by more than the seeds explain."]
    assert page.rows("difference")[1][0] == "b/seed-* best 3 seeds at step 2"
    assert page.table("difference")["a/seed-*"]["from the best"] == "-11.0 -13.5 to -8.5 over paired seeds"
    page = show(*runs, *write_seeds(tmp_path / "c", [40, 30, 20]))
    assert page.texts(".verdict") == ["b/seed-* is best, at 31.0%, but cannot be told from c/seed-*."]


def test_names_stay_text_in_a_spreadsheet_and_in_latex(table, tmp_path):
    names = ["=1+1", "@a;=b", "-1", " +1", '[a] "b",\n', "a_b&c%d$#{}~^\\e<|>"]
    runs = [write_evaluation(tmp_path / name, {"50%": [n, 0]}, samples=10) for n, name in enumerate(names)]
    rows = table(*runs, "--latex", tmp_path / "table.tex")
    assert list(rows)[::-1] == [f"'{name}" for name in names[:4]] + names[4:]
    assert rows["'-1"]["from_best"] == -15
    lines = (tmp_path / "table.tex").read_text().splitlines()
    assert lines[4] == (
        r"{a\_b\&c\%d\$\#\{\}\textasciitilde{}\textasciicircum{}\textbackslash{}e\textless{}\textbar{}"
        r"\textgreater{}} & 1 & \textbf{25.0 (0.0 to 50.0)} & $+$25.0 ($+$0.0 to $+$50.0) & problems \\"
    )
    assert lines[5].startswith('{[a] "b",} & 1 & 20.0')
    assert r"On 50\%, at the newest" in lines[-1]
