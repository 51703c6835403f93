"""Drives an engine through the sampling loop, for what a whole run cannot show."""

import pytest

from fest_fast.data.stops import Stops
from fest_fast.distributed.ranks import Ranks
from fest_fast.rollout.loop import SamplingLoop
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
