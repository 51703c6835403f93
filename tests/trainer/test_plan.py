import re
import runpy
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoConfig

from fest_fast.cli import main
from fest_fast.model.loading import paper_config, random_model
from fest_fast.plan.hours import response_lengths
from fest_fast.plan.shape import Shape
from fest_fast.training.measure import measure

from .parts import tiny_learner


def plan(capsys, *arguments):
    """With no device named, `plan` would take a GPU that is here, and build the real model on it."""
    assert main(["plan", "fest-grpo", "--device", "gh200", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def model_of_shape(folder, width, mlp, layers, heads, key_heads):
    """A config with no weights beside it."""
    sizes = {
        "hidden_size": width,
        "intermediate_size": mlp,
        "num_hidden_layers": layers,
        "vocab_size": 152_064,
    }
    config = paper_config(
        **sizes, num_attention_heads=heads, num_key_value_heads=key_heads, tie_word_embeddings=False
    )
    config.save_pretrained(folder)
    return f"--model.path={folder}"


def test_a_teachers_memory_and_pass_are_counted(capsys, tmp_path):
    teacher = model_of_shape(tmp_path, 3584, 18944, 28, 28, 4).replace("path=", "teacher=", 1)
    shown = plan(capsys, "--method=distill", teacher)
    assert re.search(r"always +teacher +14\.2\n", shown)  # 7.6B parameters in bf16
    hours = {part: float(re.search(rf"{part} +([\d.]+)", shown)[1]) for part in ("pass", "and attention")}
    assert (
        1 < hours["pass"] / hours["and attention"] < 2
    )  # five times the size, at under a third of the passes
    assert re.search(
        "on the host +teacher", plan(capsys, "--method=distill", teacher, "--optim.offload_reference=true")
    )


@pytest.mark.parametrize("device", ["gh200", "h100", "h200"])
def test_the_papers_recipe_fits_with_nothing_offloaded_or_recomputed(capsys, device):
    text = plan(capsys, "--device", device, "--mean-tokens", 2500)
    assert "1.54B parameters" in text and "It fits" in text and "on the host" not in text
    assert "micro_batch_tokens = 12288" in text and "recompute_above = 12288" in text
    assert float(re.search(r"peak of an update +([\d.]+)", text)[1]) < 70
    assert "2,048 responses, 5,120,000 tokens" in text and "an estimate and not a measurement" in text


def test_a_machine_with_no_gpu_plans_for_a_gh200(capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert main(["plan", "fest-grpo"]) == 0
    assert capsys.readouterr().out == plan(capsys)


def hours(text):
    return float(re.search(r"([\d.]+) hours for", text)[1])


def test_the_papers_run_takes_about_a_day_and_is_the_sum_of_its_phases(capsys):
    text = plan(capsys, "--gpus", 2, "--rollout.speculation", 2)
    phases = re.findall(r"^  (sampling|update|host) .* ([\d.]+)$", text, re.MULTILINE)
    assert {phase for phase, _ in phases} == {"sampling", "update", "host"}
    assert sum(float(each) for _, each in phases) == pytest.approx(hours(text), abs=0.3)
    assert hours(text) == pytest.approx(23, rel=0.1)  # by a separate roofline, on published lengths


def test_each_lever_that_is_named_saves_what_it_says(capsys):
    flags, named = ["--gpus=2", "--rollout.engine=transformers"], []
    text = plan(capsys, *flags)
    while lever := re.search(r'off: (\S+) = "?([\w.]+)"? would save about ([\d.]+)', text):
        named.append(lever[1])
        flags = [flag for flag in flags if lever[1] not in flag] + [f"--{lever[1]}={lever[2]}"]
        before, text = hours(text), plan(capsys, *flags)
        assert before - hours(text) == pytest.approx(float(lever[3]), abs=0.15)
    assert named[0] == "rollout.engine" and set(named[1:]) == {
        "rollout.speculation", "loss.keep_tied", "model.compile", "model.grad_vocab", "rollout.cut_loops",
    }  # fmt: skip


def test_the_overnight_recipe_fits_a_night_and_a_short_run_is_given_in_minutes(capsys):
    estimates = []
    for flags in (["paper"], ["overnight"], ["overnight", "--steps=6"]):
        assert main(["plan", *flags, "--device=gh200", "--gpus=2"]) == 0
        estimates += re.findall(r"not a measurement: ([\d.]+) (\w+)", capsys.readouterr().out)
    assert estimates == [("25.0", "hours"), ("9.6", "hours"), ("5.7", "minutes")]


@pytest.mark.parametrize("mean", [1, 50, 2500, 8192])
def test_lengths_have_the_mean_that_was_asked_for(mean):
    lengths = response_lengths(mean, 8192)
    assert lengths.mean() == pytest.approx(mean, rel=0.01) and lengths.max() <= 8192


def test_a_kl_term_needs_the_reference_model(capsys):
    assert "reference  " not in plan(capsys, "--method=grpo")
    assert re.search(r"always +reference +2.9", plan(capsys, "--method=grpo", "--loss.kl_coef=0.1"))


def test_a_7b_model_fits_one_gh200_by_using_the_host(capsys, tmp_path):
    model = model_of_shape(tmp_path, 3584, 18_944, 28, 28, 4)
    text = plan(capsys, "--device", "gh200", model)
    assert "7.62B" in text and "It fits" in text and "offload_optimizer = true" in text
    text = plan(capsys, "--device", "gh200", model, "--optim.offload_optimizer", "false")
    assert "does not fit" in text and "It would with\n  optim.offload_optimizer = true\n" in text


def test_a_model_with_eager_attention_is_told_that_long_sequences_do_not_fit(capsys, tmp_path):
    AutoConfig.for_model("gemma2", num_hidden_layers=2, max_position_embeddings=2**16).save_pretrained(
        tmp_path
    )
    assert "It fits" in plan(capsys, "--model.path", tmp_path)
    assert "does not fit" in plan(capsys, "--model.path", tmp_path, "--rollout.max_tokens", 40_000)


def test_a_14b_model_does_not_fit_one_h100(capsys, tmp_path):
    text = plan(capsys, "--device", "h100", model_of_shape(tmp_path, 5120, 13_824, 48, 40, 8))
    assert "does not fit" in text and "a smaller model" in text and "hours" not in text


@pytest.mark.parametrize("flags", ["--device tpu", "--gpus 0", "--mean-tokens 9000", "--devic h100"])
def test_bad_options(capsys, flags):
    assert main(["plan", "grpo", "--device", "gh200", *flags.split()]) == 2
    assert flags.split()[0][2:] in capsys.readouterr().err


def test_the_count_of_arithmetic_is_torchs():
    model, length = random_model(paper_config(num_hidden_layers=2), "meta"), 4000
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, length, dtype=torch.int64, device="meta"), use_cache=True)
    attention = 2 * 2 * 1536 * length**2  # torch counts the masked half too
    assert Shape.of(model.config).forward_flop(1, length) + attention == pytest.approx(
        counter.get_total_flops(), rel=1e-3
    )


def test_measuring_runs_the_worst_case():
    learner = tiny_learner(optim__micro_batch_tokens=50)
    assert "the worst micro-batch (50 tokens) took" in measure(
        learner.method.recipe, learner.policy.model.config
    )


@pytest.fixture
def what_fits():
    return runpy.run_path(Path(__file__).parents[2] / "scripts/what_fits.py")


def test_two_gh200_hold_7b_in_full(what_fits):
    assert what_fits["verdict"]("7B", 0, "gh200", 2) == "sharded"


@pytest.mark.slow
def test_the_manuals_table_of_what_fits_is_the_plans_and_holds_the_sizes_that_we_promise(what_fits):
    assert what_fits["PAGE"].read_text() == what_fits["page_with_table"]()
    assert what_fits["verdict"]("32B", 16, "gh200", 1) == "frozen weights on the host"
    assert what_fits["verdict"]("32B", 0, "h200", 8) == "sharded, TP 2"


def test_the_nodes_host_memory_and_the_runs_disk_are_totalled(capsys, tmp_path):
    flags = ["--device", "h200", "--gpus", 8, model_of_shape(tmp_path, 5120, 13_824, 48, 40, 8)]
    text = plan(capsys, *flags, "--optim.shard", "false")
    # 14.77B parameters: 18 bytes each on every rank, and 3 checkpoints of 12 bytes.
    assert "Host memory for all 8 ranks: 1,981 GiB of 2,048" in text and "checkpoints 495," in text
    assert "the host has not" in plan(capsys, *flags, "--optim.shard", "false", "--method", "relift")
    assert "It fits" in (text := plan(capsys, *flags)) and "optim.shard = true" in text
