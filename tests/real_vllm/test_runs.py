"""Whole runs that sample with vLLM."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM

import fest_fast
from tests.agents import save_agent
from tests.families import save_family
from tests.forks import PRELOADED
from tests.tiny import BOS, EOS, OTHER_EOS, WORDS, save_tiny, save_with_own_head
from tests.trainer.replay import assert_replays
from tests.trainer.runs import assert_same_run, json_lines, launch
from tests.trainer.test_bringing_ones_own import adapted
from tests.trainer.test_trouble import with_a_nan
from tests.turns.runs import TURNS, assert_ids_are_the_conversation, workshop_in

pytestmark = pytest.mark.vllm
COMMAND = "tests.real_vllm.command"


@pytest.fixture(scope="module", autouse=True)
def vllm_in_the_fork_server():
    PRELOADED.extend(["tests.real_vllm.vllm_on_cpu", "vllm.entrypoints.llm", "vllm.v1.worker.cpu_worker"])


@pytest.mark.parametrize(("method", "ranks"), [("fest-grpo", 1), ("fest-dpo", 2)])
def test_a_run_replays_and_samples_from_the_new_weights(workshop, method, ranks):
    if 0 < torch.cuda.device_count() < ranks:
        pytest.skip("needs two GPUs")
    # One long prompt everywhere: its prefix is cached from step to step, and only seeds tell groups apart.
    row = {"problem": "say so " * 140, "answer": "1", "demo": "1 so"}
    (workshop.folder / "data.jsonl").write_text(json.dumps(row))
    result = workshop.launch(
        f"--method {method} --rollout.engine auto --rollout.temperature 0.6 --model.rope_theta 50",
        "--data.max_prompt_tokens 300 --data.shots 1",
        "--loss.importance_cap 2" * (method == "fest-grpo"),
        "--optim.lr 3e-4 --optim.final_lr 3e-4",
        ranks=ranks,
        module=COMMAND,
    )
    assert result.returncode == 0, result.stderr
    assert "engine: vllm" in result.stdout
    run = workshop.folder / "run"
    assert max(line["logprob_gap"] for line in assert_replays(run)) < (
        5e-3 if torch.cuda.is_available() else 1e-4
    )

    rows = [row for path in (run / "rollouts").iterdir() for row in json_lines(path)]
    assert all(row["prompt_ids"].count(BOS) == 1 for row in rows)
    responses = [tuple(row["response_ids"]) for row in rows]
    for ids in responses:
        assert not {EOS, OTHER_EOS} & set(ids[:-1])
        assert ids[-1] in (EOS, OTHER_EOS) or len(ids) == 9
    assert {EOS, OTHER_EOS} < {ids[-1] for ids in responses}
    assert max(map(max, responses)) >= len(WORDS)
    full = [ids for ids in responses if len(ids) > 5]  # too long to repeat by chance
    assert len(set(full)) == len(full) > 20


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_process_trains_twice_and_is_left_as_it_was(workshop, ranks):
    if 0 < torch.cuda.device_count() < ranks:
        pytest.skip("needs two GPUs")
    first, second = workshop.folder / "first", workshop.folder / "second"
    result = launch([workshop.recipe, first, second], ranks, "tests.real_vllm.two_runs")
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("engine: vllm") == 2
    assert_same_run(second, first)
    assert_replays(second)


def test_stale_weights_stop_the_run(workshop, tmp_path):
    model = save_tiny(tmp_path / "untied", "qwen3", head_dim=32)
    result = workshop.launch(f"--rollout.engine vllm --model.path {model}", module=COMMAND, FAULT="stale")
    assert result.returncode == 1
    assert "stale or broken weights" in result.stderr
    (first,) = json_lines(workshop.folder / "run/metrics.jsonl")
    assert first["logprob_gap"] < 5e-3


@pytest.mark.parametrize(
    ("weight", "in_vllm"),
    [
        ("model.norm.weight", "model.norm.weight"),
        ("model.layers.1.self_attn.k_proj.weight", "qkv_proj.weight.k"),
    ],
)
def test_a_weight_that_vllm_does_not_get_stops_the_run(workshop, weight, in_vllm):
    result = workshop.launch("--rollout.engine vllm", module=COMMAND, FAULT=weight)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "did not get 1 of its weights" in result.stderr and in_vllm in result.stderr


def test_evaluating_while_training_and_alone_agree(workshop):
    """One has the trainer's weights handed to it, and the other loads the saved ones."""
    data, run = workshop.held_out, workshop.folder / "run"
    result = workshop.launch(
        f"--rollout.engine vllm --steps 2 --eval.files {data} --eval.every 1 --eval.max_tokens 40",
        module=COMMAND,
    )
    assert result.returncode == 0, result.stderr
    assert_replays(run)
    result = launch(["eval", run, data, "--model.dtype", "float32", "--out", run / "alone"], module=COMMAND)
    assert result.returncode == 0, result.stderr
    assert "engine: vllm" in result.stdout
    before, during, alone = (
        json_lines(run / name / "responses.jsonl") for name in ("evals/0", "evals/2", "alone")
    )
    assert len(alone) == 80 and 9 < max(row["tokens"] for row in before) <= 40
    assert sum(a == b for a, b in zip(alone, during, strict=True)) > 75
    assert sum(a == b for a, b in zip(alone, before, strict=True)) < 60


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [
        ("--model.lora_rank 4 --optim.offload_frozen true", 1),
        ("--optim.shard true --rollout.tensor_parallel 2", 2),
        (
            "--optim.shard true --model.lora_rank 4 --method grpo "
            "--rollout.prompts 1 --optim.updates_per_step 1",
            2,
        ),
    ],
    ids=["LoRA", "sharded and tensor-parallel", "sharded LoRA with an idle rank"],
)
def test_vllm_samples_from_merged_and_gathered_weights(workshop, flags, ranks):
    if 0 < torch.cuda.device_count() < ranks:
        pytest.skip("needs two GPUs")
    result = workshop.launch("--rollout.engine vllm --steps 2", flags, ranks=ranks, module=COMMAND)
    assert result.returncode == 0, result.stderr
    gaps = [line["logprob_gap"] for line in assert_replays(workshop.folder / "run")]
    assert max(gaps) < (5e-3 if torch.cuda.is_available() else 1e-4)


@pytest.mark.parametrize("family", ["mistral", "qwen3_moe", "glm4_moe"])
def test_other_families_replay_and_vllm_reads_their_checkpoints_as_transformers_does(
    workshop, tmp_path, family
):
    wide_enough = {"head_dim": 32, "moe_intermediate_size": 32}  # for vLLM's CPU backend
    model = save_family(tmp_path / "model", family, **wide_enough, tie_word_embeddings=False)
    flags = f"--rollout.engine vllm --steps 2 --model.path {model} --model.rope_theta 50"
    result = workshop.launch(flags, module=COMMAND)
    assert result.returncode == 0, result.stderr
    run, data = workshop.folder / "run", workshop.folder / "data.jsonl"
    assert max(line["logprob_gap"] for line in assert_replays(run)) < (
        5e-3 if torch.cuda.is_available() else 1e-4
    )

    common = [data, "--model.dtype", "float32", "--samples", 1, "--max-tokens", 30]
    ways = {
        "transformers": [run, *common, "--temperature", 0, "--engine", "transformers"],
        "final": [run / "final", *common, "--top-p", 1e-6],
        "checkpoint": [run / "checkpoints/2", *common, "--temperature", 0],
    }
    for name, arguments in ways.items():
        result = launch(["eval", *arguments, "--out", tmp_path / name], module=COMMAND)
        assert result.returncode == 0, result.stderr
    expected, *found = (json_lines(tmp_path / name / "responses.jsonl") for name in ways)
    assert found == [expected, expected]


def test_a_head_of_its_own_under_a_config_that_says_tied_is_sampled_from(workshop, tmp_path):
    model = save_with_own_head(tmp_path / "model", head_dim=32)
    result = workshop.launch(f"--rollout.engine vllm --steps 2 --model.path {model}", module=COMMAND)
    assert result.returncode == 0, result.stderr
    assert max(line["logprob_gap"] for line in assert_replays(workshop.folder / "run")) < 5e-3


def test_vllm_alone_gives_an_exports_log_probs_and_stops_where_training_did(workshop, tmp_path):
    model = save_tiny(tmp_path / "model", eos_token_id=OTHER_EOS, head_dim=32)
    run = workshop.train(f"--model.path {model} --model.rope_theta 50 --model.lora_rank 2 --steps 1")
    out = fest_fast.export(run / "checkpoints/1", tmp_path / "out")
    result = launch([out], module="tests.real_vllm.as_a_user")
    assert result.returncode == 0, result.stderr
    prompt, responses = json.loads(result.stdout.splitlines()[-1])
    theirs = AutoModelForCausalLM.from_pretrained(run / "final")
    for ids, logprobs in responses:
        every = theirs(torch.tensor([prompt + ids[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        expected = every[range(len(ids)), ids].tolist()
        assert logprobs == pytest.approx(expected, abs=5e-3 if torch.cuda.is_available() else 1e-4)
        assert not {EOS, OTHER_EOS} & set(ids[:-1])
    assert {EOS, OTHER_EOS} <= {ids[-1] for ids, _ in responses}


def test_a_broken_weight_gets_one_message(workshop, tmp_path):
    model = with_a_nan(save_tiny(tmp_path / "model", head_dim=32))
    result = workshop.launch(f"--rollout.engine vllm --model.path {model}", module=COMMAND)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.count("logits are not finite") == 1


@pytest.mark.parametrize(
    ("flags", "ranks"),
    [("--loss.importance_cap 2", 1), ("--optim.shard true --rollout.tensor_parallel 2", 2)],
    ids=["one rank", "tensor-parallel"],
)
def test_a_run_of_many_turns_replays_and_calls_each_tool_once(tmp_path, flags, ranks):
    if 0 < torch.cuda.device_count() < ranks:
        pytest.skip("needs two GPUs")
    model, calls = save_agent(tmp_path / "model", head_dim=32, hidden_size=128), tmp_path / "calls"
    flags = f"{TURNS} {flags} --rollout.engine vllm --steps 1 --rollout.max_reply_chars 9"
    result = workshop_in(tmp_path, model).launch(flags, ranks=ranks, module=COMMAND, CALLS_FILE=str(calls))
    assert result.returncode == 0, result.stderr
    (line,), _ = assert_replays(tmp_path / "run"), assert_ids_are_the_conversation(tmp_path / "run")
    assert line["logprob_gap"] < (5e-3 if torch.cuda.is_available() else 1e-4)
    worked = sum(line[f"{x}/tool_calls"] - line[f"{x}/tool_failures"] for x in ("problems", "demos"))
    assert len(calls.read_text()) == round(12 * worked) > 0


def test_an_adapter_is_distilled_and_evaluated(workshop, tiny_folder):
    adapted(tiny_folder).save_pretrained(adapter := workshop.folder / "adapter")
    flags = f"--method distill --model.path {adapter} --rollout.engine vllm --steps 2"
    result = workshop.launch(flags, module=COMMAND)  # which stops if the engine's weights are others
    assert result.returncode == 0, result.stderr
    responses = []
    for engine in ("vllm", "transformers"):
        out = workshop.folder / engine
        flags = f"--engine {engine} --temperature 0 --max-tokens 5 --model.dtype float32 --out {out}"
        result = launch(["eval", str(adapter), str(workshop.held_out), *flags.split()], module=COMMAND)
        assert result.returncode == 0, result.stderr
        responses.append([row["response"] for row in json_lines(out / "responses.jsonl")])
    assert responses[0] == responses[1]
