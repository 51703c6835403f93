import json
import os
import subprocess
import sys

import pytest

from fest_fast.cli import main
from tests.tiny import save_tiny

ROWS = [
    {"problem": "say 1", "answer": "$1$", "demo": "so 1"},
    {"problem": "say  1", "answer": 2, "demo": "so so so so so"},
    {"problem": "say " * 9, "answer": 3},
    {"problem": "say 4"},
]
LIMITS = ["--data.max_prompt_tokens", "8", "--rollout.max-tokens", "3"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return str(save_tiny(tmp_path_factory.mktemp("model")))


def shown(capsys, *arguments):
    capsys.readouterr()
    assert main(["data", *arguments]) == 0
    return capsys.readouterr()


def test_json_leaves_out_nothing_for_length_without_a_model(save, capsys):
    out, err = shown(capsys, save(ROWS), "--json", *LIMITS)
    assert [json.loads(line) for line in out.splitlines()] == [
        {"problem": "say 1", "answer": "1", "demo": "so 1"},
        {"problem": "say  1", "answer": "2", "demo": "so so so so so"},
        {"problem": "say " * 9, "answer": "3", "demo": ""},
    ]
    assert err == "3 examples, 2 with a demo; left out 1 rows with no answer\n"


def test_json_with_a_model_is_what_training_would_use(save, capsys, model):
    out, err = shown(capsys, save(ROWS), "--json", "--model", model, *LIMITS)
    assert [json.loads(line)["demo"] for line in out.splitlines()] == ["so 1", ""]
    assert "1 with a prompt over 8 tokens; passed over 1 demos over 3 tokens" in err


def test_the_report(save, capsys, model):
    held_out = save("question;answer\nsay 1;1\nsay 9;9\n", "test.csv")
    out, _ = shown(capsys, save(ROWS), "--model", model, "--eval", held_out, "--data.system_prompt", "so")
    words = " ".join(out.split())
    for part in (
        "problem problem answer answer demo demo",
        "as the model sees it <s> system so user say 1 bot Its answer 1 Its demo so 1 </s>",
        f"in tokens shortest 7, median 7, longest 14 up to 8 2 {'#' * 40} up to 16 1 {'#' * 20} Demo",
        "2 distinct problems; 1 rows repeat an earlier one 1 have more than one answer",
        "test.csv 1 of its 2 problems are also here",
        "1 of 2 demos pass the verifier fails: gold '2'",
    ):
        assert part in words


def test_a_files_text_cannot_act_on_the_terminal(save, capsys):
    row = dict.fromkeys(["problem", "answer", "demo", "data_source", "\x1b[1m"], "a\x1b[2J\x9b\u202e")
    for flags in ([], ["--json"]):
        out, _ = shown(capsys, save([row]), *flags)
        assert "[2J" in out
        assert out.replace("\n", "").isprintable()


def test_columns_are_named_by_flags(save, capsys):
    flags = "--json --data.problem_column q --data.answer_column a --data.demo_column d"
    out, _ = shown(capsys, save("q,a,d\np,1,so\n", "rows.csv"), *flags.split())
    assert json.loads(out) == {"problem": "p", "answer": "1", "demo": "so"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--data.demo_column dmeo", "'dmeo', but there is no such column"),
        ("--rollout.max_tokens 0", "(1 or more), not 0"),
        ("--eval absent.csv", "absent.csv: there is no such file"),
        ("--model ./absent", "not a folder with a config.json"),
    ],
)
def test_a_bad_flag_gets_one_line_and_no_output(save, capsys, flags, cause):
    assert main(["data", save(ROWS), *flags.split()]) == 2
    out, err = capsys.readouterr()
    assert (out, len(err.splitlines()), cause in err) == ("", 1, True)


def test_json_lines_need_nothing_but_python(save):
    """-S hides every installed package. The locale is ASCII, too."""
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    environment.pop("PYTHONPATH", None)

    def run(path):
        command = [sys.executable, "-S", "-m", "fest_fast", "data", path]
        root = os.path.dirname(os.path.dirname(sys.modules["fest_fast"].__file__))
        return subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)

    result = run(save([{"problem": "é", "answer": 1, "demo": r"\boxed{1}"}]))
    assert (result.returncode, result.stderr) == (0, "")
    assert "1 examples" in result.stdout
    assert "pip install pyarrow" in run(save("PAR1", "rows.parquet")).stderr
