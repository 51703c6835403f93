"""`model.grad_vocab` in whole runs: checked before step 1, logged, and widened where it is poor."""

import shutil

import pytest
import torch

from fest_kernels._torch_backend import TorchBackend
from tests.tiny import WORDS, tiny_model, tiny_tokenizer

from .runs import assert_same_run, assert_same_weights, interrupted, json_lines

FLAGS = "--steps 2 --checkpoint.every 1 --model.grad_vocab 0.1"


def with_rare_tokens(folder, rarity):
    """Beside the tokenizer's words it has 2,000 ids, whose logits are lower by `rarity`."""
    model = tiny_model("phi", vocab_size=2048, tie_word_embeddings=False)
    with torch.no_grad():
        model.lm_head.bias[len(WORDS) :] = -rarity
    model.save_pretrained(folder / "model")
    tiny_tokenizer().save_pretrained(folder / "model")
    return f"--model.path {folder / 'model'}"


@pytest.mark.parametrize("more", ["", pytest.param("--optim.shard true", marks=pytest.mark.slow)])
def test_a_peaked_model_keeps_its_share_and_gets_the_exact_gradients_norm(workshop, capsys, more):
    model = with_rare_tokens(workshop.folder, 9)
    result = workshop.launch(FLAGS, model, more, ranks=2 if more else 1, CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    assert "which is off by 0.0" in result.stdout and "made again" not in result.stdout
    lines = json_lines(workshop.folder / "run/metrics.jsonl")
    assert all(x["grad_vocab"] == 0.1 and 0 < min(x["left_out"]) < 1e-3 for x in lines)
    if not more:
        (exact,) = json_lines(workshop.train(model, "--steps 1", out="exact") / "metrics.jsonl")
        assert lines[0]["grad_norms"] == pytest.approx(exact["grad_norms"], rel=1e-3)
        assert "left_out" not in exact


def test_a_flat_model_widens_until_it_is_exact_and_a_resume_goes_on_from_there(workshop, capsys):
    model = with_rare_tokens(workshop.folder, 0)
    whole = workshop.train(FLAGS, model, out="whole")
    said = [line.rpartition(" ")[2] for line in capsys.readouterr().out.splitlines() if "made again" in line]
    assert said == ["0.2", "0.4", "1"]
    assert_same_weights(whole, workshop.train(model, "--steps 2", out="exact"))
    interrupted(shutil.copytree(whole, workshop.folder / "run"), 1)
    assert_same_run(workshop.train(FLAGS, model), whole)
    assert "made again" not in capsys.readouterr().out


@pytest.mark.parametrize(("rarity", "factor"), [(9, 0.9), (0, 0.3), (9, float("nan"))])
def test_a_wrong_kernel_stops_the_run_before_step_1(workshop, capsys, monkeypatch, rarity, factor):
    split = TorchBackend.split
    monkeypatch.setattr(TorchBackend, "split", lambda *given: [factor * part for part in split(*given)])
    flags = FLAGS, with_rare_tokens(workshop.folder, rarity), "--model.kernels torch"
    assert "set model.grad_vocab = 1" in workshop.refusal(capsys, *flags, status=1)
