"""Private. One short file a method. None sees logits, micro-batches or ranks."""

from .base import Method
from .fest_dpo import FestDPO
from .fest_grpo import FestGRPO
from .grpo import GRPO

METHODS: dict[str, type[Method]] = {"fest-grpo": FestGRPO, "fest-dpo": FestDPO, "grpo": GRPO}
