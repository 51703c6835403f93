from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM

from fest_fast import InputError, RunError, evaluate
from fest_fast.recipe.schema import RolloutSettings
from fest_fast.rollout.engine import Request
from fest_fast.rollout.loop import GroupRequest, SamplingLoop
from fest_fast.rollout.transformers_engine import ROUNDS_PER_LOOK, TransformersEngine
from tests.tiny import EOS, OTHER_EOS, save_tiny, tiny_model, tiny_tokenizer

from .replay import assert_replays
from .runs import json_lines
from .sampling import assert_stop_strings_only_shorten, sample

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STOPS = [EOS, OTHER_EOS, 20, 21]
PROMPTS = [[0, 3, 4, 5, 6, 7, 8], [0, 7, 12], [0, 9], [5, 5, 5, 6], [9] * 12]
REQUESTS = [GroupRequest(prompt, logprob_tokens=14) for prompt in PROMPTS]
SETTINGS = RolloutSettings(group_size=3, batch_size=7, max_tokens=14, temperature=0.7)
QUICK = "--steps 2 --checkpoint.every 0 --log.tensorboard false"
FAMILIES = {
    "llama": {},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 16},
    "gpt2": {},
    "bloom": {},  # ALiBi
    "gemma2": {"sliding_window": 4},
    "mamba": {},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "minimax": {"num_local_experts": 2},  # a cache of its own
    "openai-gpt": {},  # no cache
}
# These mishandle padding, and RWKV also decodes several rows wrongly.
UNPADDED = {
    "rwkv": {"attention_hidden_size": 32},
    "xlstm": {"hidden_size": 128, "num_heads": 2, "num_blocks": 2, "chunk_size": 8},
    "recurrent_gemma": {"num_hidden_layers": 3, "lru_width": 32, "attention_window_size": 4},
    "bart": {"decoder_layers": 2, "decoder_attention_heads": 4, "decoder_ffn_dim": 32, "init_std": 0.1},
    "roberta": {"is_decoder": True, "pad_token_id": EOS},  # its positions start after that id
}


def sampled_ids(model, settings=SETTINGS, seed=0):
    groups = sample(TransformersEngine(model), REQUESTS, settings, STOPS, seed)
    return [[ids for ids, _ in group] for group in groups]


def shapes_run(model):
    shapes = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: shapes.append(ids[0].shape))
    return shapes


def slow_but(quick, cases):
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]


@pytest.mark.parametrize("rounds", slow_but([4], [1, 4]))
@pytest.mark.parametrize("family", FAMILIES | UNPADDED)
def test_logprobs_are_those_of_the_models_own_forward(family, rounds, monkeypatch):
    monkeypatch.setitem(ROUNDS_PER_LOOK, DEVICE, rounds)
    monkeypatch.setattr("fest_fast.rollout.decoding._SPARE_POSITIONS", 2)
    model = tiny_model(family, **(FAMILIES | UNPADDED)[family]).to(DEVICE)
    engine = TransformersEngine(model)
    assert bool(engine.summary) == (family in UNPADDED)
    assert_own_logprobs(model, engine)


def assert_own_logprobs(model, engine):
    groups = sample(engine, REQUESTS, SETTINGS, STOPS)
    assert len({len(ids) for group in groups for ids, _ in group}) > 2
    for prompt, group in zip(PROMPTS, groups, strict=True):
        assert len(group) == 3
        for ids, logprobs in group:
            assert not set(ids[:-1]) & set(STOPS) and (ids[-1] in STOPS or len(ids) == 14)
            sequence = torch.tensor([prompt + ids], device=DEVICE)
            logits = model(sequence, use_cache=False).logits[0, len(prompt) - 1 : -1]
            expected = (logits / 0.7).log_softmax(-1)[range(len(ids)), ids]
            assert logprobs == pytest.approx(expected.tolist(), abs=1e-5)


def test_a_model_with_no_miniature_gets_its_own_forward_pass_for_each_token(monkeypatch):
    monkeypatch.setattr("fest_fast.model.miniature._MOST_PARAMETERS", 0)
    engine = TransformersEngine(model := tiny_model(intermediate_size=17).to(DEVICE))
    assert "one response at a time, and the whole sequence for each token" in engine.summary[0]
    assert_own_logprobs(model, engine)


@pytest.mark.parametrize("family", slow_but(["bart"], UNPADDED))
def test_eval_gives_the_models_own_tokens_beside_longer_prompts(workshop, tmp_path, capsys, family):
    folder = save_tiny(tmp_path / "model", family, **UNPADDED[family])
    flags = {"engine": "transformers", "temperature": 0, "max_tokens": 6, "model.dtype": "float32"}
    evaluate(folder, tmp_path / "data.jsonl", flags, out=tmp_path / "out")
    assert "no faster way gave this model's own logits" in capsys.readouterr().out
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), tiny_tokenizer()
    rows = json_lines(tmp_path / "out/responses.jsonl")
    assert len(rows) == 10
    for row in rows:
        prompt, ids = tokenizer(f"user {row['problem']} bot").input_ids, []
        while len(ids) < 6 and not {EOS, OTHER_EOS} & set(ids):
            ids.append(int(model(torch.tensor([prompt + ids]), use_cache=False).logits[0, -1].argmax()))
        text = tokenizer.decode([x for x in ids if x != OTHER_EOS], skip_special_tokens=True)
        assert (row["response"], row["tokens"]) == (text, len(ids))


def test_eval_refuses_lengths_at_which_one_sequence_changes_the_rope_of_all(workshop, tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 70.0, "short_factor": [1.0] * 4, "long_factor": [5.0] * 4}
    folder = save_tiny(tmp_path / "model", "phi3", rope_parameters=rope, original_max_position_embeddings=16)
    flags, data = {"engine": "transformers", "samples": 1}, tmp_path / "data.jsonl"
    with pytest.raises(InputError, match=r"is 17, past the model's first 16 positions"):
        evaluate(folder, data, flags | {"max_tokens": 10}, out=tmp_path / "out")
    assert evaluate(folder, data, flags | {"max_tokens": 9}, out=tmp_path / "out")["benchmarks"]


def test_no_round_runs_past_the_models_positions(monkeypatch):
    monkeypatch.setitem(ROUNDS_PER_LOOK, "cpu", 4)
    engine = TransformersEngine(tiny_model("gpt2", max_position_embeddings=12 + 14))
    (group,) = sample(engine, REQUESTS[-1:], SETTINGS)
    assert [len(ids) for ids, _ in group] == [14] * 3


def test_a_prompt_runs_once_and_a_finished_row_makes_room():
    model = tiny_model()
    shapes = shapes_run(model)
    lengths = [len(ids) for group in sampled_ids(model) for ids in group]
    decoded = [rows for rows, width in shapes if width == 1]
    assert sum(decoded) == sum(lengths) - len(lengths)
    assert [rows for rows, width in shapes if width > 1] == [2, 1, 1, 1]  # later groups join one by one


@pytest.mark.parametrize("size", [2, 100])
def test_the_seed_decides_the_tokens_and_the_batch_size_does_not(size):
    model, before = tiny_model(), torch.get_rng_state()
    expected, shapes = sampled_ids(model), shapes_run(model)
    assert sampled_ids(model, replace(SETTINGS, batch_size=size)) == expected
    assert max(rows for rows, _ in shapes) <= size
    assert sampled_ids(model, seed=1) != expected and torch.equal(torch.get_rng_state(), before)


def test_a_group_comes_as_it_ends_and_the_callers_state_is_its_own():
    model = tiny_model()
    shapes = shapes_run(model)
    requests = [GroupRequest(prompt, logprob_tokens=int(n == 2)) for n, prompt in enumerate(PROMPTS)]
    passes = []

    def note(place, rollouts):
        assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
        assert all((rollout.engine_logprobs is not None) == (place == 2) for rollout in rollouts)
        passes.append(len(shapes))

    sample(TransformersEngine(model), requests, SETTINGS, STOPS, on_group=note)
    assert len(passes) == len(PROMPTS) and passes[0] < passes[-1]


def test_an_abandoned_call_leaves_nothing_to_the_next():
    engine = TransformersEngine(tiny_model())
    expected = sample(engine, REQUESTS, SETTINGS, STOPS)
    with pytest.raises(ZeroDivisionError):
        sample(engine, REQUESTS[::-1], SETTINGS, STOPS, on_group=lambda *_: 1 / 0)
    assert sample(engine, REQUESTS, SETTINGS, STOPS) == expected


@pytest.mark.parametrize("rounds", [1, 4])
def test_a_response_ends_at_its_first_stop_string(rounds, monkeypatch):
    monkeypatch.setitem(ROUNDS_PER_LOOK, "cpu", rounds)
    settings = RolloutSettings(group_size=6, batch_size=4, max_tokens=8)
    assert_stop_strings_only_shorten(TransformersEngine(tiny_model()), REQUESTS[1], settings)


def test_broken_weights_get_one_message():
    model = tiny_model()
    model.model.norm.weight.data[0] = torch.nan
    with pytest.raises(RunError, match="not finite"):
        sampled_ids(model)


def test_the_recipe_alone_decides_sampling():
    model, prompt = tiny_model(vocab_size=120, initializer_range=0.05), [0, 7, 12]
    model.generation_config.update(
        do_sample=True, top_k=2, top_p=0.3, repetition_penalty=9.0, suppress_tokens=[5]
    )
    settings = RolloutSettings(group_size=20_000, batch_size=20_000, max_tokens=1, temperature=0.6)
    (samples,) = sample(TransformersEngine(model), [GroupRequest(prompt)], settings)
    expected = 20_000 * (model(torch.tensor([prompt])).logits[0, -1] / 0.6).softmax(-1)
    counts = torch.tensor([ids[0] for ids, _ in samples]).bincount(minlength=120)
    assert ((counts - expected) ** 2 / expected).sum() < 180  # chi-squared on 119 degrees of freedom
    assert model.generation_config.top_k == 2


def test_engine_and_trainer_agree_at_a_low_temperature_with_padded_batches(workshop):
    metrics = json_lines(
        workshop.train(QUICK, "--rollout.temperature 0.6 --rollout.batch_size 7") / "metrics.jsonl"
    )
    assert all(0 <= line["logprob_gap"] < 1e-5 for line in metrics)


def test_seeds_steps_and_groups_get_different_rollouts(workshop):
    (workshop.folder / "data.jsonl").write_text('{"problem": "say", "answer": "1"}')
    groups = []
    for seed in (0, 1):
        rows = (
            workshop.train(
                QUICK, f"--method grpo --optim.lr 0 --optim.final_lr 0 --seed {seed}", out=f"{seed}"
            )
            / "rollouts"
        )
        responses = [tuple(row["response_ids"]) for path in rows.iterdir() for row in json_lines(path)]
        groups += [tuple(responses[start : start + 3]) for start in range(0, len(responses), 3)]
    assert len(set(groups)) == len(groups) == 16


def test_an_engine_with_stale_weights_stops_the_run(workshop, capsys, monkeypatch):
    start = TransformersEngine.__init__
    monkeypatch.setattr(
        TransformersEngine,
        "__init__",
        lambda self, model, *rest: start(self, tiny_model().to(model.device), *rest),
    )
    assert "stale or broken weights" in workshop.refusal(capsys, status=1)
    assert len(json_lines(workshop.folder / "run/metrics.jsonl")) == 1


@pytest.mark.parametrize("method", slow_but(["fest-grpo"], ["fest-grpo", "luffy"]))
def test_importance_weights_correct_for_an_engine_that_differs(workshop, monkeypatch, method):
    real = SamplingLoop.sample

    def hotter(loop, requests, seed, settings, **more):
        return real(loop, requests, seed, replace(settings, temperature=2.0), **more)

    monkeypatch.setattr(SamplingLoop, "sample", hotter)
    run = workshop.train(QUICK, f"--method {method} --loss.importance_cap 1.1 --rollout.max_logprob_gap inf")
    assert all(line["logprob_gap"] > 0.1 for line in assert_replays(run))


@pytest.mark.parametrize(("limit", "has_room"), [(99, True), (4, False)])
def test_a_later_turn_runs_on_the_cache_of_the_earlier_ones(limit, has_room, monkeypatch):
    monkeypatch.setitem(ROUNDS_PER_LOOK, DEVICE, 4)  # so each turn is cut short of what the cache holds
    model, ran = tiny_model().to(DEVICE), []
    engine, prompts = TransformersEngine(model), [prompt * 8 for prompt in PROMPTS]

    def turn(name, prompt, earlier):
        return Request(name, prompt, limit, 0, (len(prompt),), [], conversation=name[0], earlier=earlier)

    def four_tokens_each(requests):
        for request in requests:
            engine.add([request])
        while not all(request.ids for request in requests):
            for output in engine.step():
                engine.abort(output.request_id)
        return requests

    with engine.awake(replace(SETTINGS, batch_size=5 if has_room else 1), 1.0, ()):
        first = four_tokens_each([turn(f"{n}", prompt, 0) for n, prompt in enumerate(prompts)])
        later = [
            turn(f"{x.name}+", x.prompt + x.ids[:2] + [8] * reply, len(x.prompt) + 2)
            for x, reply in zip(first, (1, 1, 9, 40, 41), strict=True)
        ]
        with model.get_input_embeddings().register_forward_hook(lambda _, ids, __: ran.append(ids[0].shape)):
            four_tokens_each(later)
    if has_room:
        assert [tuple(shape) for shape in ran if shape[1] > 1] == [(3, 9), (2, 41)]
    else:
        assert max(length for _, length in ran) == max(len(request.prompt) for request in later)
    for request in later:
        sequence = torch.tensor([request.prompt + request.ids], device=DEVICE)
        logprobs = (model(sequence).logits[0, len(request.prompt) - 1 : -1] / 0.7).log_softmax(-1)
        assert request.logprobs == pytest.approx(logprobs[range(4), request.ids].tolist(), abs=1e-5)
