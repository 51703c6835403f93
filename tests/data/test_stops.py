"""Stop strings, on a byte-level tokenizer, whose tokens split and overshoot them."""

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from fest_fast import InputError
from fest_fast.data.conversations import Conversation
from fest_fast.data.stops import Stops
from fest_fast.data.tokens import Codec
from fest_fast.recipe.schema import DataSettings, RolloutSettings
from fest_fast.rollout.engine import Request, sample_in_order
from fest_fast.rollout.transformers_engine import ROUNDS_PER_LOOK, TransformersEngine
from tests.tiny import tiny_model, tiny_tokenizer


def codec_for(*stop):
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["<eos>", "<done>"])
    pieces.train_from_iterator(["3</a>. so"] * 9, trainer)
    return Codec(PreTrainedTokenizerFast(tokenizer_object=pieces), [0], DataSettings(), stop)


@pytest.mark.parametrize(
    ("stop", "demo", "written", "graded"),
    [
        ("</a>", "3</a>. so", "3</a>.", "3</a>"),
        ("完。", "3完。 so", "3完。", "3完。"),
        ("<done>", "3<done> so", "3<done>", "3<done>"),
        ("</a>", "3</b>", "3</b><eos>", "3</b>"),
    ],
)
def test_a_demo_ends_where_a_response_would(stop, demo, written, graded):
    codec = codec_for("never", stop)
    ids = codec.demo_ids(Conversation.of("p"), demo)
    assert codec.tokenizer.decode(ids) == written
    assert codec.response_texts([ids], special_tokens=True) == [graded]
    assert [codec.stop_ids.ended(ids[: n + 1]) for n in range(len(ids))] == [False] * (len(ids) - 1) + [True]


def test_an_empty_stop_string_is_refused():
    with pytest.raises(InputError, match=r"rollout\.stop"):
        codec_for("")


def assert_stops_only_shorten(sample, settings, requests):
    """`sample(stops, requests, settings)` gives groups. The same seed must give the same tokens."""
    decode = tiny_tokenizer().decode
    free = [x for group in sample(Stops([]), requests, settings) for x in group]
    texts = (decode(x.ids[n : n + 2]) for x in free for n in (1, 3))
    strings = [text for text in texts if " " in text][:3]
    stopped = [x for group in sample(Stops([], strings, decode), requests, settings) for x in group]
    for whole, short in zip(free, stopped, strict=True):
        ends = (n for n in range(1, len(whole.ids)) if any(s in decode(whole.ids[:n]) for s in strings))
        length = next(ends, len(whole.ids))
        assert short.ids == whole.ids[:length]
        assert short.logprobs == pytest.approx(whole.logprobs[:length], abs=1e-3)
    assert len({len(x.ids) for x in stopped}) > 1


@pytest.mark.parametrize("rounds", [1, 4])
def test_the_transformers_engine_ends_at_the_first_stop_string(rounds, monkeypatch):
    def sample(stops, requests, settings):
        return sample_in_order(TransformersEngine(tiny_model(), stops), requests, 0, settings)

    monkeypatch.setitem(ROUNDS_PER_LOOK, "cpu", rounds)
    settings = RolloutSettings(group_size=6, batch_size=4, max_tokens=8)
    assert_stops_only_shorten(sample, settings, [Request([0, 7, 12], logprobs=True)])
