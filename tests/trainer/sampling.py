"""Drives an engine through the sampling loop, for what a whole run cannot show."""

from dataclasses import replace

import pytest

from fest_fast.data.stops import Stops
from fest_fast.distributed.ranks import Ranks
from fest_fast.rollout.loop import SamplingLoop
from fest_fast.rollout.repetition import Repetition
from tests.tiny import tiny_tokenizer


def sample(engine, requests, settings, stops=(), seed=0, **more):
    """Each group, as its responses' ids and log-probs."""
    loop = SamplingLoop(engine, stops if isinstance(stops, Stops) else Stops(stops), Ranks())
    return [list(map(ids_and_logprobs, group)) for group in loop.sample(requests, seed, settings, **more)]


def ids_and_logprobs(rollout):
    return rollout.response, None if rollout.engine_logprobs is None else rollout.engine_logprobs.tolist()


def assert_stop_strings_only_shorten(engine, request, settings):
    """The same seed must give the same tokens, up to the first that completes a stop string."""
    decode = tiny_tokenizer().decode
    (free,) = sample(engine, [request], settings)
    texts = (decode(ids[n : n + 2]) for ids, _ in free for n in (1, 3))
    strings = [text for text in texts if " " in text][:3]
    (stopped,) = sample(engine, [request], settings, Stops([], strings, decode))
    for (ids, logprobs), short in zip(free, stopped, strict=True):
        ends = (n for n in range(1, len(ids)) if any(s in decode(ids[:n]) for s in strings))
        length = next(ends, len(ids))
        assert short == (ids[:length], pytest.approx(logprobs[:length], abs=1e-3))
    assert len({len(ids) for ids, _ in stopped}) > 1


def assert_loops_only_shorten(engine, request, settings, stride, looks):
    """With a rule so short that a few tokens meet it. Whenever the loop looks, the cut is the same."""
    (free,) = sample(engine, [request], settings)
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"LEAST_TOKENS": 2 * stride, "LEAST_REPEATS": 2, "STRIDE": stride}.items():
            patch.setattr(f"fest_fast.rollout.repetition.{name}", value)
        cuts = [Repetition().read(ids) for ids, _ in free]
        assert any(cut and cut < settings.max_tokens for cut in cuts) and len(set(cuts)) > 1
        for look in looks:
            patch.setattr("fest_fast.rollout.loop.STRIDE", look)
            (group,) = sample(engine, [request], replace(settings, cut_loops=True))
            for (ids, logprobs), cut, short in zip(free, cuts, group, strict=True):
                assert short == (ids[:cut], pytest.approx(logprobs[:cut], abs=1e-3))
