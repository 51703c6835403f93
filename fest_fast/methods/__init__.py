"""One short file a method. None sees logits, micro-batches or ranks.

Public, for writing your own (docs/method.md): the names in `__all__`.
"""

from ..metrics import Tally
from ..records import Group, Part, Prompt, Rollout, Step, Trace
from .base import Method, centred_rewards

__all__ = ["Group", "Method", "Part", "Prompt", "Rollout", "Step", "Tally", "Trace", "centred_rewards"]
