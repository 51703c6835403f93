"""Stop strings, on a byte-level tokenizer, whose tokens split and overshoot them."""

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from fest_fast import InputError, evaluate
from tests.data.families import codec_of
from tests.data.reading import demo_trace


def codec_for(*stop):
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=["<eos>", "<done>"])
    pieces.train_from_iterator(["3</a>. so"] * 9, trainer)
    return codec_of(PreTrainedTokenizerFast(tokenizer_object=pieces), [0], stop=stop)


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
    ids = demo_trace(codec, {"problem": "p", "answer": 3, "demo": demo}).response
    assert codec.tokenizer.decode(ids) == written
    assert codec.response_text(ids, special_tokens=True) == graded
    assert [codec.stop_ids.ended(ids[: n + 1]) for n in range(len(ids))] == [False] * (len(ids) - 1) + [True]


def test_an_empty_stop_string_is_refused(tiny_folder):
    with pytest.raises(InputError, match=r"rollout\.stop has an empty"):
        evaluate(tiny_folder, {"rows": [{"problem": "p", "answer": 3}]}, {"rollout.stop": [""]})
