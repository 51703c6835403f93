"""FSDP2 on CPU ranks over Gloo."""

import json
import os
import signal
import subprocess
import sys

import pytest
import torch

from fest_fast.model.fused_model import FusedModel
from fest_fast.model.optimizer import Optimizer
from tests.tiny import save_tiny

from . import several_runs
from .parts import sweep
from .replay import assert_replays
from .runs import ENVIRONMENT, forked, free_port, json_lines, launch, wait_for_a_step, weights
from .test_methods import CASES, FLAGS

needs_sharding = pytest.mark.skipif(
    torch.__version__ < "2.13", reason="optim.shard needs torch 2.13 or later"
)
pytestmark = needs_sharding
SHARDED = "--optim.shard true --log.tensorboard false"
# Ranks with a GPU each use them.
PLACE = {} if torch.cuda.device_count() > 1 else {"CUDA_VISIBLE_DEVICES": ""}


def train_all(workshop, runs, ranks=2, module="tests.trainer.several_runs", **environment):
    commands = [workshop.arguments(SHARDED, flags, out=out) for out, flags in runs]
    place = PLACE if ranks <= 2 else {"CUDA_VISIBLE_DEVICES": ""}
    result = launch([json.dumps(commands)], ranks=ranks, module=module, **place, **environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_all_replay(workshop, runs, **how):
    output = train_all(workshop, runs.items(), **how)
    assert output.count("ranks by FSDP2") == len(runs)
    return [assert_replays(workshop.folder / name) for name in runs]


@pytest.mark.slow
def test_every_method_follows_its_formula(workshop):
    assert_all_replay(
        workshop, {name: f"{FLAGS} {x} --optim.micro_batch_tokens 30 --steps 2" for name, x in CASES.items()}
    )


def test_uneven_and_empty_shares_with_lora_offloading_and_recomputing(workshop):
    runs = {
        "uneven": "--rollout.demo_prompts 2 --optim.micro_batch_tokens 12 --log.term_grad_norms true",
        "idle": "--method grpo --rollout.prompts 1 --optim.updates_per_step 1 --loss.kl_coef 0.3",
        "lora": "--model.lora_rank 1 --rollout.demo_prompts 2 --optim.micro_batch_tokens 12",
    }
    runs["uneven"] += (
        " --optim.offload_optimizer true --optim.offload_reference true --optim.recompute_above 0"
    )
    assert_all_replay(
        workshop, {name: f"{flags} --steps 1 --model.preflight true" for name, flags in runs.items()}
    )


@pytest.mark.parametrize(
    "where", sweep(["forward", "backward", "scoring", "between passes"], quick=["backward"])
)
def test_running_out_of_memory_on_one_rank_is_retried_by_all(workshop, where):
    runs = {"run": "--optim.micro_batch_tokens 600 --steps 2 --model.preflight false"}
    (metrics,) = assert_all_replay(workshop, runs, module=__name__, FAIL=where)
    assert [line["micro_batch_tokens"] for line in metrics] == [300, 300]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    ["--method mifo --loss.queue_size 3", "--method spin --loss.refresh_every 1", "--model.lora_rank 2"],
)
def test_a_checkpoint_resumes_with_any_ranks_sharded_or_not(workshop, flags):
    flags += f" --checkpoint.every 1 --eval.files {workshop.held_out} --eval.samples 1"
    train_all(
        workshop,
        [("whole", f"{flags} --steps 2"), ("run", f"{flags} --steps 1"), ("run", f"{flags} --steps 2")],
    )
    run = workshop.folder / "run"
    torch.testing.assert_close(
        weights(run), weights(workshop.folder / "whole"), rtol=0, atol=0 if PLACE else 1e-3
    )
    workshop.train(SHARDED, flags, "--steps 3")
    train_all(workshop, [("run", f"{flags} --steps 4")], ranks=3)
    assert_replays(run)


def test_a_signal_to_one_rank_saves_a_sharded_run(workshop):
    with forked(workshop.arguments(SHARDED, "--steps 5000 --checkpoint.every 0"), 2, **PLACE) as (
        ranks,
        output,
    ):
        wait_for_a_step(ranks, output)
        os.kill(ranks[1].pid, signal.SIGTERM)
        assert [rank.join(120) or rank.exitcode for rank in ranks] == [143, 143], output("stderr")
    (checkpoint,) = (workshop.folder / "run/checkpoints").iterdir()
    assert int(checkpoint.name) == len(json_lines(workshop.folder / "run/metrics.jsonl"))


@pytest.mark.slow
def test_two_nodes_of_one_rank_each(workshop):
    job = f"--nnodes 2 --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = [sys.executable, "-m", "torch.distributed.run", *job.split()]
    train = ["-m", "fest_fast", *workshop.arguments(SHARDED, "--steps 2")]
    how = {"env": ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": ""}, "stderr": subprocess.PIPE, "text": True}
    nodes = [subprocess.Popen([*command, "--node-rank", rank, *train], **how) for rank in "01"]
    try:
        errors = [node.communicate(timeout=600)[1] for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0, 0], errors
    assert_replays(workshop.folder / "run")


def test_the_plan_estimates_the_state_that_a_rank_holds(tmp_path):
    model = save_tiny(tmp_path, hidden_size=256, intermediate_size=1024, head_dim=64)
    result = launch([model], ranks=2, module="bench.state", CUDA_VISIBLE_DEVICES="")
    assert result.returncode == 0, result.stderr
    rows = json.loads(result.stdout.splitlines()[-1])
    assert all(row["planned"] == pytest.approx(row["measured"], rel=0.02) for row in rows.values())
    assert rows["sharded"]["measured"] < 0.5 * rows["full"]["measured"]


def fail_once_on_the_second_rank(where):
    left, forward, zero_gradient = [2], FusedModel.forward, Optimizer.zero_gradient

    def fail(*_):
        left[0] -= 1
        if left[0] == 0 and os.environ["RANK"] == "1":
            raise torch.OutOfMemoryError("CUDA out of memory")

    def fail_later(module, inputs, output):
        output.register_hook(fail)

    def run(model, *arguments):
        wanted = (where == "scoring") != torch.is_grad_enabled()
        with model.causal_lm.model.layers[1].mlp.register_forward_hook(
            (fail_later if where == "backward" else fail) if wanted else lambda *_: None
        ):
            return forward(model, *arguments)

    if where == "between passes":
        Optimizer.zero_gradient = lambda optimizer: fail() or zero_gradient(optimizer)
    else:
        FusedModel.forward = run


if __name__ == "__main__":
    fail_once_on_the_second_rank(os.environ["FAIL"])
    several_runs.main()
