"""`fest-fast eval`, on tiny models."""

import json
import signal
from statistics import fmean

import pytest
from transformers import AutoConfig, AutoModelForCausalLM

from fest_fast.cli import main
from fest_fast.methods import Rollout
from fest_fast.rollout.loop import SamplingLoop
from tests.commands import in_use
from tests.rewards import coin
from tests.tiny import EOS, WORDS, tiny_tokenizer
from tests.trainer.runs import json_lines, launch

FLAGS = "--samples 4 --max-tokens 6 --engine transformers --reward.function tests.rewards:coin"
FLAGS += " --reward.workers 1"


def write(path, numbers, **more):
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        "".join(json.dumps({"problem": f"say {n}", "answer": str(n), **more}) + "\n" for n in numbers)
    )
    return path


def words(*arguments):
    return ["eval", *(word for argument in arguments for word in str(argument).split())]


def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    monkeypatch.chdir(tmp_path)


def test_scores_follow_from_the_saved_responses_and_repeats_count_once(tiny_folder, tmp_path, capsys):
    files = write(tmp_path / "a/test.jsonl", [1, 2, 1, 1, 3]), write(tmp_path / "b/test.jsonl", range(7))
    assert main(words(tiny_folder, *files, FLAGS)) == 0
    (folder,) = (tmp_path / "evals").iterdir()
    rows, scores, shown = json_lines(folder / "responses.jsonl"), results(folder), capsys.readouterr().out
    assert len(rows) == 4 * (3 + 7) and "left out 2 repeats" in shown
    assert all(row["correct"] == coin(row["response"], row["answer"]) and row["tokens"] <= 6 for row in rows)
    averages = []
    for name, count in (("a/test", 3), ("b/test", 7)):
        own, ours = [row for row in rows if row["benchmark"] == name], scores["benchmarks"][name]
        averages.append(fmean(row["correct"] for row in own))
        solved = len({row["problem"] for row in own if row["correct"]})
        assert (ours["problems"], ours["avg"], ours["pass"]) == pytest.approx(
            (count, averages[-1], solved / count)
        )
        assert ours["avg_interval"][0] <= ours["avg"] <= ours["avg_interval"][1]
    assert scores["mean"]["avg"] == pytest.approx(fmean(averages)) and scores["temperature"] == 0.6
    assert f"{100 * fmean(averages):.1f} (" in shown.splitlines()[-1]


def test_an_interrupted_evaluation_resumes_to_the_same_responses(tiny_folder, tmp_path, capsys, monkeypatch):
    command = words(tiny_folder, write(tmp_path / "a.jsonl", range(9)), FLAGS, "--rollout.batch_size 8")
    assert main([*command, "--out", "whole"]) == 0
    real, asked = SamplingLoop.sample, []

    def counted(engine, prompts, *rest):
        asked.append(len(prompts))
        if len(asked) == 3:
            signal.raise_signal(signal.SIGTERM)
        return real(engine, prompts, *rest)

    monkeypatch.setattr(SamplingLoop, "sample", counted)
    assert main([*command, "--out", "cut"]) == 143
    whole, cut = (tmp_path / name / "responses.jsonl" for name in ("whole", "cut"))
    cut.write_bytes(whole.read_bytes()[: cut.stat().st_size + 1000])  # and part of a piece, as a kill leaves
    for _ in range(2):  # the second time there is nothing left to do
        assert main([*command, "--out", "cut"]) == 0
        assert asked == [2, 2, 2, 2, 2, 1]
    assert "resuming after 4 problems" in capsys.readouterr().out
    assert cut.read_text() == whole.read_text() and results(cut.parent) == results(whole.parent)


def test_a_model_that_cannot_be_trained_is_evaluated_within_its_positions(tmp_path, capsys):
    config = AutoConfig.for_model(
        "gpt2", vocab_size=len(WORDS), n_embd=8, n_layer=1, n_head=2, n_positions=16
    )
    config.bos_token_id = config.eos_token_id = EOS
    AutoModelForCausalLM.from_config(config).save_pretrained("gpt2")
    tiny_tokenizer().save_pretrained("gpt2")
    command = words("gpt2", write(tmp_path / "a.jsonl", range(3)), "--engine transformers")
    assert main([*command, "--out", "out"]) == 0
    assert max(row["tokens"] for row in json_lines(tmp_path / "out/responses.jsonl")) == 16 - 5
    assert main([*command, "--max-tokens", "12"]) == 2
    assert "past the model's 16 positions" in capsys.readouterr().err


def test_a_run_is_evaluated_with_its_own_settings_into_its_folder(workshop, tmp_path):
    run = workshop.train("--method grpo --steps 2 --data.system_prompt so")
    for model in (run, run / "final"):
        assert main(words(model, write(tmp_path / "a.jsonl", range(3)), "--engine transformers")) == 0
    (folder,) = (run / "evals").iterdir()
    used = [results(folder)[key] for key in ("step", "system_prompt", "max_tokens", "reward", "samples")]
    assert used == [2, "so", 9, "tests.rewards:coin", 8]


def test_a_model_from_before_an_extension_is_still_the_runs(workshop, tmp_path):
    workshop.train("--method grpo --steps 1")
    run = workshop.train("--method grpo --steps 2")
    assert main(words(run / "final-1", write(tmp_path / "a.jsonl", [1]), "--engine transformers")) == 0
    (folder,) = (run / "evals").iterdir()
    assert [results(folder)[key] for key in ("step", "reward")] == [1, "tests.rewards:coin"]


@pytest.mark.parametrize(("numbers", "status", "share"), [([1, 2, 3, 9], 0, "25.0%"), ([9], 1, "100.0%")])
def test_a_problem_that_cannot_be_graded_counts_as_wrong(
    tiny_folder, tmp_path, capsys, numbers, status, share
):
    flags = "--reward.function tests.rewards:fails_on_9 --rollout.batch_size 4 --out out"
    assert main(words(tiny_folder, write(tmp_path / "a.jsonl", numbers), FLAGS, flags)) == status
    assert f"grading failed for {share}" in capsys.readouterr().out
    assert "ZeroDivisionError" in json_lines(tmp_path / "out/responses.jsonl")[-1]["failure"]


def test_two_ranks_share_the_problems(tiny_folder, tmp_path):
    command = words(
        tiny_folder, write(tmp_path / "a.jsonl", range(5)), FLAGS, "--rollout.batch_size 8 --out out"
    )
    result = launch(command, ranks=2, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("avg@4") == 1
    assert [row["answer"] for row in json_lines(tmp_path / "out/responses.jsonl")] == sorted("01234" * 4)


def test_bad_input_is_named_and_harms_no_earlier_evaluation(tiny_folder, tmp_path, capsys):
    def refusal(*arguments):
        capsys.readouterr()
        assert main(words(*arguments)) == 2
        (message,) = capsys.readouterr().err.splitlines()
        return message

    file = write(tmp_path / "a.jsonl", range(3))
    command = (tiny_folder, file, FLAGS, "--reward.function math --out out")
    assert main(words(*command)) == 0
    before = results(tmp_path / "out")
    assert "with samples = 4" in refusal(*command, "--samples 2")
    assert "eval.samples must be a whole number" in refusal(*command, "--samples 0")
    assert "optim.lr has no effect" in refusal(*command, "--optim.lr 1")
    assert "not an evaluation's" in refusal(*command, "--out .")
    assert "cannot be written to" in refusal(*command, "--out a.jsonl")
    assert "no such column" in refusal(*command, "--data.answer_column anser")
    assert "no such file" in refusal(tiny_folder, "absent.jsonl")
    assert "not a folder with a config.json" in refusal(tmp_path, file)
    with in_use(tmp_path / "out"):
        assert "in use by another evaluation" in refusal(*command)
    write(file, range(4))
    assert "other problems" in refusal(*command)
    assert results(tmp_path / "out") == before


def test_a_benchmarks_name_stays_text_in_the_terminal(tiny_folder, tmp_path, capsys):
    assert (
        main(
            words(
                tiny_folder,
                write(tmp_path / "a.jsonl", [1], data_source="\x1b[2Jx"),
                FLAGS,
                "--reward.function math",
            )
        )
        == 0
    )
    shown = capsys.readouterr().out
    assert "\x1b" not in shown and r"\x1b[2Jx" in shown


def test_the_papers_benchmarks_have_1590_problems(tiny_folder, tmp_path, shared):
    (tmp_path / "brief.jinja").write_text("say {{ messages | length }}")  # the model need not read them
    flags = "--samples 1 --max-tokens 1 --engine transformers --data.template brief.jinja --out out"
    assert main(words(tiny_folder, shared / "data/eval/six-benchmarks.parquet", flags)) == 0
    sizes = sorted(scores["problems"] for scores in results(tmp_path / "out")["benchmarks"].values())
    assert sizes == [30, 30, 83, 272, 500, 675]


def test_no_problem_is_left_out_for_its_length(tiny_folder, tmp_path):
    file = write(tmp_path / "a.jsonl", [1], problem="say " * 1500)
    assert main(words(tiny_folder, file, "--samples 1 --max-tokens 1 --engine transformers --out out")) == 0
    assert results(tmp_path / "out")["benchmarks"]["a"]["problems"] == 1


def test_mmlu_pro_is_graded_by_letter(tiny_folder, tmp_path, shared, monkeypatch):
    """No tiny model picks letters, so each problem is answered once with each of them."""
    file, letters = shared / "data/eval/mmlu-pro.jsonl", "ABCDEFGHIJ"

    def sample(_, asked, *__):
        return [[Rollout(x.prompt, [n, EOS], cut_off=False) for n in range(10)] for x in asked]

    monkeypatch.setattr(SamplingLoop, "sample", sample)
    monkeypatch.setattr(
        "fest_fast.data.tokens.Codec.response_text",
        lambda _, ids, __: rf"\boxed{{\text{{({letters[ids[0]]})}}}}",
    )
    assert main(words(tiny_folder, file, "--samples 10 --engine transformers --out out")) == 0
    right = [row for row in json_lines(tmp_path / "out/responses.jsonl") if row["correct"]]
    assert all(letters[row["sample"]] == row["answer"] for row in right)
    golds = {(row["question"], *row["options"]): row["answer"] for row in json_lines(file)}
    assert [row["answer"] for row in right] == list(golds.values())
