"""What may be packed, shared and fused in a model. `family_check` finds it out."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Traits:
    # "packed" is ours, over sequences end to end with shared prompts. The others are the model's own, over
    # sequences side by side and padded on the right.
    attention: Literal["packed", "sdpa", "eager"] = "packed"
    why_padded: str = ""
    head_sizes: frozenset[tuple[int, int]] = frozenset()  # of keys and values, in packed attention
    windowed: bool = False
    logit_scale: float = 1.0  # logits are softcap * tanh(logit_scale * z / softcap), of the head's output z
    softcap: float | None = None
    liger: bool = False
    unused: tuple[str, ...] = ()  # modules that text never goes through
    router_coef: float = 0.0  # the weight of the routers' auxiliary loss in the model's own

    @property
    def padded(self) -> bool:
        return self.attention != "packed"

    @property
    def suits_flash(self) -> bool:
        sizes_fit = all(key == value <= 256 and key % 8 == 0 for key, value in self.head_sizes)
        return sizes_fit and not self.padded

    @property
    def summary(self) -> list[str]:
        padded = (
            f"packing and shared prompts are off, since {self.why_padded}: sequences are padded, "
            f"and go through the model's own {self.attention} attention"
        )
        frozen = f"frozen, since text does not use them: {', '.join(self.unused)}"
        router = f"the routers' auxiliary loss is added with weight {self.router_coef:g}, as the config asks"
        return [padded] * self.padded + [frozen] * bool(self.unused) + [router] * bool(self.router_coef)
