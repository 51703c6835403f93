"""The engine's GPU path, with vLLM's real config, scheduler and graph dispatcher over a stubbed worker."""

import tempfile
from dataclasses import replace
from functools import cache
from importlib import import_module
from unittest import mock

import pytest
import torch

from fest_fast import InputError, RunError
from fest_fast.model.weights import Weights
from fest_fast.recipe.schema import ModelSettings, Recipe, RolloutSettings
from fest_fast.rollout import vllm_engine
from fest_fast.rollout.loop import GroupRequest
from fest_fast.rollout.vllm_arguments import check_vllm_settings
from tests.trainer.sampling import sample

pytestmark = [pytest.mark.vllm, pytest.mark.usefixtures("own_process")]
H100, GH200, H200 = "NVIDIA H100 80GB HBM3", "NVIDIA GH200 480GB", "NVIDIA H200"
SETTINGS = RolloutSettings(engine="vllm", tensor_parallel=1, group_size=4, max_tokens=150)
STOP_IDS = list(range(2, 7))  # the stub samples one of them in a hundred tokens
REQUESTS = [GroupRequest(list(range(10 + place, 50 + 2 * place))) for place in range(12)]


def prepare():
    import_module("bench.simulated_gpu")


@cache
def model():
    from transformers import Qwen2Config

    config, folder = Qwen2Config(architectures=["Qwen2ForCausalLM"]), tempfile.TemporaryDirectory()
    config.save_pretrained(folder.name)
    return folder, config


def start(card=H100, cache_tokens=100_000, planned=0, **changes):
    from bench import simulated_gpu

    simulated_gpu.simulate(card, cache_tokens, acceptance=0.5)
    (folder, config), rollout = model(), replace(SETTINGS, **changes)
    check_vllm_settings(rollout)
    recipe = Recipe(model=ModelSettings(path=folder.name, dtype="bfloat16"), rollout=rollout)
    policy = Weights(torch.nn.Module(), torch.bfloat16, torch.device("cpu"))
    engine = vllm_engine.VllmEngine(recipe, simulated_gpu.RANKS, config, 256, policy, planned)
    return engine, simulated_gpu.worker_of(engine._llm)


def message_of(kind, function, *arguments, **keywords):
    try:
        function(*arguments, **keywords)
    except kind as error:
        assert "\n" not in str(error)
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


@pytest.mark.parametrize("speculation", [0, 3])
@pytest.mark.parametrize(
    ("card", "own", "most"),
    [
        (H100, {}, 1024),
        (GH200, {}, 1024),
        (H200, {}, 1024),
        (
            H100,
            {"max_num_seqs": 300, "compilation_config": {"max_prefill_cudagraph_capture_tokens": 64}},
            300,
        ),
        (GH200, {"max_num_seqs": 5000}, 5000),
        (H200, {"performance_mode": "throughput"}, 2048),
    ],
)
def test_every_decode_batch_has_a_graph(card, own, most, speculation):
    _, worker = start(card, speculation=speculation, vllm=own)
    assert worker.config.scheduler_config.max_num_seqs == most
    assert all(worker.has_graph(sequences, 1 + speculation) for sequences in range(1, most + 1))


def test_drafts_that_vary_with_the_batch_have_graphs():
    schedule = {"num_speculative_tokens_per_batch_size": [[1, 256, 3], [257, 512, 1]]}
    _, worker = start(speculation=3, vllm={"max_num_seqs": 512, "speculative_config": schedule})
    assert all(worker.has_graph(sequences, 4 if sequences <= 256 else 2) for sequences in range(1, 513))


def test_a_user_can_capture_fewer_graphs():
    _, worker = start(vllm={"compilation_config": {"max_decode_cudagraph_capture_requests": 512}})
    assert worker.has_graph(512, 1) and not worker.has_graph(513, 1)


@pytest.mark.parametrize("speculation", [0, 3])
def test_logprobs_come_only_where_they_are_asked_for(speculation):
    engine, worker = start(speculation=speculation)
    groups = sample(engine, REQUESTS, SETTINGS, STOP_IDS)
    assert {logprobs for group in groups for _, logprobs in group} == {None}
    assert not worker.counts["logprob_rows"]

    for first in (150, 20):
        worker.reset_counts()
        probes = [request._replace(logprob_tokens=first) for request in REQUESTS[:5]]
        groups = sample(engine, probes + REQUESTS[5:], SETTINGS, STOP_IDS)
        for place, group in enumerate(groups):
            for ids, logprobs in group:
                assert logprobs == ([-each for each in ids[:first]] if place < 5 else None)
                assert not set(STOP_IDS) & set(ids[:-1]) and (ids[-1] in STOP_IDS or len(ids) == 150)
        assert (worker.counts["logprob_rows"] <= 21 * 48) == (first == 20)


def test_a_group_comes_as_it_ends():
    engine, _ = start()
    core, ends = engine._llm.llm_engine.engine_core.engine_core, []

    def note(place, rollouts):
        ends.append((core.num_executed_steps, max(len(rollout.response) for rollout in rollouts)))

    sample(engine, REQUESTS, SETTINGS, STOP_IDS, on_group=note)
    assert len(ends) == 12 and ends[0][1] < 140
    assert all(0 <= rounds - longest <= 1 for rounds, longest in ends)


@pytest.mark.parametrize("speculation", [0, 3])
@pytest.mark.parametrize("caching", [True, False])
def test_skipping_the_bookkeeping_changes_no_round(speculation, caching):
    def rounds():
        engine, worker = start(
            cache_tokens=1600, speculation=speculation, vllm={"enable_prefix_caching": caching}
        )
        seen, execute = [], worker.execute_model

        def note(scheduled):
            admitted = [(new.num_computed_tokens, new.block_ids) for new in scheduled.scheduled_new_reqs]
            seen.append(
                (scheduled.num_scheduled_tokens, admitted, scheduled.scheduled_cached_reqs.new_block_ids)
            )
            return execute(scheduled)

        worker.execute_model = note
        groups = sample(engine, REQUESTS, SETTINGS, STOP_IDS)
        assert engine.counts["preemptions"] == worker.counts["preemptions"] > 10
        return seen, groups

    with mock.patch.object(vllm_engine, "skip_bookkeeping_within_blocks"):
        expected = rounds()
    assert rounds() == expected


@pytest.mark.parametrize("when", ["between rounds", "in a round"])
def test_an_abandoned_call_leaves_the_engine_asleep_and_usable(when):
    engine, worker = start()
    asleep, sample_tokens = engine._llm.llm_engine.is_sleeping, worker.sample_tokens

    def interrupt(*_):
        assert not asleep()
        if when == "between rounds":
            raise KeyboardInterrupt("signal")
        worker.sample_tokens = mock.Mock(side_effect=KeyboardInterrupt("signal"))

    message_of(KeyboardInterrupt, sample, engine, REQUESTS, SETTINGS, STOP_IDS, on_group=interrupt)
    assert asleep()
    worker.sample_tokens = sample_tokens
    groups = sample(engine, REQUESTS, replace(SETTINGS, max_tokens=5))
    assert asleep() and {len(ids) for group in groups for ids, _ in group} == {5}


def test_a_model_may_have_more_eos_ids_than_vllm_takes():
    groups = sample(start()[0], REQUESTS, SETTINGS, stops := range(2, 252))
    for ids, _ in (response for group in groups for response in group):
        assert [token in stops for token in ids] == [False] * (len(ids) - 1) + [True]


def test_a_failed_wake_names_its_cause_and_the_setting():
    engine, worker = start(vllm={"gpu_memory_utilization": 0.61})
    worker.wake_up = mock.Mock(side_effect=[None, RuntimeError("CUDA Error: out of memory\nat cumem.cpp")])
    message = message_of(RunError, sample, engine, REQUESTS, SETTINGS)
    assert "kv_cache (CUDA Error: out of memory)" in message and "gpu_memory_utilization from 0.61" in message


@pytest.mark.parametrize("wakes", [True, False])
def test_it_is_never_shut_down_asleep(wakes):
    engine, worker = start()
    calls = mock.Mock(**{"wake_up.side_effect": None if wakes else RuntimeError("out of memory")})
    worker.wake_up, worker.shutdown = calls.wake_up, calls.shutdown
    engine.close()
    assert calls.mock_calls == [mock.call.wake_up(), mock.call.shutdown()][: 1 + wakes]


def test_the_summary_gives_the_cache_and_warns_when_it_is_small():
    (size,) = start(cache_tokens=25_600, planned=30_000)[0].summary
    assert "25,600 tokens: 100 sequences" in size
    _, warning = start(cache_tokens=25_600, planned=51_200)[0].summary
    assert "50% of the plan's 51,200" in warning


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        (
            {"max_num_seq": 8},
            "rollout.vllm.max_num_seq is not an argument of vLLM: did you mean max_num_seqs?",
        ),
        ({"max_num_seqs": "many"}, "rollout.vllm.max_num_seqs is 'many'"),
        ({"enforce_eager": "false"}, "rollout.vllm.enforce_eager is 'false'"),
        ({"compilation_config": {"cudagraph_mod": 0}}, "compilation_config.cudagraph_mod is not an argument"),
        ({"block_size": -1}, "block_size = -1 (block_size: Input should be greater than 0)"),
        ({"gpu_memory_utilization": 2}, "gpu_memory_utilization: Input should be less than or equal to 1"),
        ({"max_num_batched_tokens": 8, "max_num_seqs": 16}, "must be greater than or equal to max_num_seqs"),
        ({"compilation_config": {"cudagraph_mode": "ALL"}}, "rollout.vllm.compilation_config = {"),
        ({"attention_backend": "quick"}, "rollout.vllm.attention_backend = 'quick'"),
    ],
)
def test_a_bad_argument_gets_one_message(own, expected):
    message = message_of(InputError, start, vllm=own)
    assert expected in message, message


def test_every_refused_pattern_names_an_argument_of_vllm():
    from dataclasses import fields
    from fnmatch import filter as matching

    from vllm import EngineArgs

    from fest_fast.rollout.vllm_arguments import _REFUSED

    names = [field.name for field in fields(EngineArgs)]
    unknown = [
        each for each in " ".join(_REFUSED.values()).split() if not matching(names, each.split(".")[0])
    ]
    assert not unknown, unknown
