"""The benchmarks compare like with like, and say when they cannot. No time is asserted."""

import json
import sys
from pathlib import Path

import pytest
import torch

from bench import grad_vocab, kernels, overnight, peers, report, runs, step, sweep
from bench.kernel_tasks import Job, real_lengths
from bench.record import Record
from bench.timing import default_device
from bench.workload import Workload
from fest_kernels._backend import Pass
from fest_kernels._triton import tiles


@pytest.mark.slow
def test_a_wrong_or_broken_peer_is_listed_and_not_timed(tmp_path, monkeypatch):
    plain = peers.PEERS["torch"].scores
    monkeypatch.setitem(peers.PEERS, "wrong", peers.Peer(lambda hidden, *rest: plain(hidden * 1.5, *rest)))
    monkeypatch.setitem(peers.PEERS, "broken", peers.Peer(lambda *inputs: __import__("no_such_peer")))
    kernels.main(f"--out {tmp_path} --shape 32 16 100 --rounds 1 --peers torch wrong broken".split())
    (path,) = tmp_path.glob("*.json")
    record = json.loads(path.read_text())
    assert record["hardware"] and record["versions"]["torch"] and path.with_suffix(".png").exists()
    assert len(record["rows"]) == 6 * 5
    for row in record["rows"]:
        cause = {"wrong": "differs from ours", "broken": "no_such_peer"}.get(row["name"])
        assert row["seconds"] > 0 if cause is None else cause in row["not_run"] and "seconds" not in row


@pytest.mark.parametrize("task", ["DPO", "GSPO", "SFT"])
def test_peers_do_the_same_job_on_sequences_of_uneven_lengths(task):
    pytest.importorskip("liger_kernel")
    job = Job(task, [5, 9, 2, 7, 3, 4], 16, 50, torch.float32, default_device())
    with torch.compiler.set_stance("force_eager"):
        rows = kernels.measure(job, 1, ["torch", "Liger's loss"])
    assert [row.get("not_run") for row in rows] == [None] * (3 if task == "SFT" else 4)


def test_the_benchmark_of_grad_vocab_says_when_its_states_are_made_up(tmp_path, capsys):
    shape = ["--shape", "256", "64", "8000", "--rounds", "1", "--peers", "torch"]
    grad_vocab.main(["--out", str(tmp_path), "--models", *shape])
    (path,) = tmp_path.glob("grad_vocab-*.json")
    rows = {row["name"]: row["error_of_weight"] for row in json.loads(path.read_text())["rows"][1:]}
    assert rows["grad_vocab 0.2"] < rows["grad_vocab 0.05"] < 0.01 and rows["torch"] < 0.03
    assert "made-up" in capsys.readouterr().out and path.with_suffix(".png").exists()


def test_the_real_lengths_fill_the_tokens_in_pairs():
    for tokens in (4, 2048, 8192, 16_384, 32_768):
        lengths = real_lengths(tokens)
        assert sum(lengths) == tokens and len(lengths) % 2 == 0 and min(lengths) > 0
    assert max(lengths) == 8192


def test_without_its_hopper_kernel_ligers_fallback_runs_under_its_own_label(monkeypatch):
    liger = pytest.importorskip("liger_kernel.ops.fused_linear_scaled_cross_entropy")
    monkeypatch.setitem(sys.modules, "liger_kernel.ops.cutedsl.ops.fused_scaled_cross_entropy_sm90", None)
    monkeypatch.setattr(liger, "_resolve_implementation", lambda *_, **__: liger._load_sm90_function())
    job = Job("grpo_loss", [4, 4], 16, 50, torch.float32, default_device())
    rows = {row["name"]: row for row in kernels.measure(job, 1, ["Liger"])}
    assert "cutedsl" in rows["Liger"]["not_run"] and rows["Liger's fallback"]["seconds"] > 0


def test_the_sweep_launches_each_candidate(tmp_path, monkeypatch):
    import fest_kernels
    from fest_kernels._triton.backend import TritonBackend

    monkeypatch.setattr(fest_kernels._call, "_resolve", lambda backend, hidden: "triton")
    used, multiply = set(), TritonBackend._multiply
    monkeypatch.setattr(
        TritonBackend, "_multiply", lambda self, *x, **k: used.add(x[2]) or multiply(self, *x, **k)
    )
    device, candidates = default_device(), [tiles.SMALL, tiles.SMALL._replace(rows=64)]
    job = Job("grpo_loss", [16], 16, 40, torch.bfloat16, device)
    assert sweep.fastest(candidates, Pass.KEEP, job, Record(tmp_path, "sweep", device)) in candidates
    assert used >= set(candidates)


def test_the_workload_has_the_papers_shape():
    for groups in Workload(shrink=1).sampled(with_demos=True).values():
        lengths = [len(rollout.response) for group in groups for rollout in group.rollouts]
        assert (len(lengths), round(sum(lengths) / 64, -2), max(lengths)) == (64, 2500, 8192)


def test_the_authors_schedule_gives_our_gradient(monkeypatch):
    config = Workload.config

    def two_layers(workload):
        made = config(workload)
        made.num_hidden_layers, made.layer_types = 2, made.layer_types[:2]
        return made

    monkeypatch.setattr(Workload, "config", two_layers)
    for method in ("fest-grpo", "fest-dpo"):
        both = [
            step.gradients_of(name, method, Workload(48), default_device())
            for name in list(step.TRAINERS)[:2]
        ]
        for ours, theirs in zip(*both, strict=True):
            assert (ours - theirs).norm() < (0.1 if torch.cuda.is_available() else 1e-4) * ours.norm()


def test_the_made_up_model_stops_and_loops_as_the_plan_assumes():
    config = runs._as_llama(Workload(48).config())
    overnight.behave_as_planned(model := Workload.model_of(config, torch.device("cpu")), mean=100)
    *others, looping = model(torch.tensor([[7, 2, 900, 1]])).logits[0].softmax(-1)
    assert looping[1] == 1
    for chances in others:
        assert chances[:2].tolist() == pytest.approx([1 / 100, 0.03 / 100], rel=0.01)
        assert chances[len(chances) // 10 :].norm() < 0.005 * chances.norm()


@pytest.mark.slow
def test_a_lever_is_timed_beside_the_papers_recipe_and_says_if_it_could_not_act(tmp_path, monkeypatch):
    monkeypatch.setattr(Workload, "limit", 40)
    overnight.main(f"--out {tmp_path} --shrink 48 --steps 1 --beside w_baseline cut_loops".split())
    (path,) = tmp_path.glob("overnight-*.json")
    paper, fewer, cutting = json.loads(path.read_text())["rows"]
    assert [row["demo_prompts"] for row in (paper, fewer, cutting)] == [16, 2, 16]
    assert fewer["tokens"] < 0.7 * paper["tokens"] and fewer["speed"] == paper["seconds"] / fewer["seconds"]
    assert 0.35 < paper["problems/tied"] < 0.45 and not fewer["could_not_act"]
    assert "cut_loops, with no loop long enough" in report.overnight_tables(path)


def test_the_manual_shows_the_saved_results():
    assert (Path(__file__).parents[1] / "bench/results/README.md").read_text() == report.page_with_results()
