"""Log-probs, the GRPO loss and DPO log-ratios from hidden states, without the full logits.

Public: the names below and `fest_kernels.reference`. Modules with a leading underscore are private.
"""

from . import reference
from ._api import grpo_loss, sequence_logratios, token_logprobs
from ._records import GRPOOutput

__all__ = ["GRPOOutput", "grpo_loss", "reference", "sequence_logratios", "token_logprobs"]
