"""What earlier steps tell of a prompt: how long its responses are, and for speculation, what they say."""

import hashlib
from array import array
from collections.abc import Sequence
from statistics import fmean

import numpy as np
import torch

from ..records import Group, Prompt, Saved, State

_FILE, _MOST_DRAFTED_PROMPTS = "history.safetensors", 1024


class History:
    """The same on every rank."""

    def __init__(self) -> None:
        self._tokens: dict[int, int] = {}  # of each prompt's last group
        self._drafts: dict[int, list[np.ndarray]] = {}

    def expected_tokens(self, prompts: Sequence[Prompt]) -> list[float]:
        """A prompt that is new counts as the mean of the others."""
        known = [self._tokens.get(_key(prompt)) for prompt in prompts]
        usual = fmean([tokens for tokens in known if tokens] or [1])
        return [tokens or usual for tokens in known]

    def drafts(self, prompt: Prompt) -> list[np.ndarray]:
        return self._drafts.get(_key(prompt), [])

    def note(self, groups: Sequence[Group], as_drafts: bool) -> None:
        for group in (group for group in groups if group.rollouts):
            self._tokens[key := _key(group.prompt)] = sum(rollout.token_count for rollout in group.rollouts)
            if as_drafts:
                self._drafts.pop(key, None)
                self._drafts[key] = [np.array(rollout.response, np.int32) for rollout in group.rollouts]
        for oldest in list(self._drafts)[:-_MOST_DRAFTED_PROMPTS]:
            del self._drafts[oldest]

    def state_dict(self) -> State:
        """The lengths decide which rank samples what, and so the bits. Drafts are not worth their size."""
        tokens = torch.tensor(list(self._tokens.items()), dtype=torch.int64).reshape(-1, 2)
        return State(files={_FILE: {"tokens": tokens}})

    def load_state_dict(self, saved: Saved) -> None:
        self._tokens = dict(saved.file(_FILE).get("tokens", torch.empty(0)).tolist())


def _key(prompt: Prompt) -> int:
    return int.from_bytes(hashlib.blake2b(array("i", prompt.ids).tobytes(), digest_size=7).digest())
