"""Log-probs, the GRPO loss and any loss of whole sequences from hidden states, without the full logits.

Each function has a file that reads from its arguments down to its loop over chunks of tokens, which calls
a backend. docs/kernels.md describes the keywords that they share.

Public: the names below and `fest_kernels.reference`. Modules with a leading underscore are private.
"""

from . import reference
from ._grpo_loss import grpo_loss
from ._records import GRPOOutput, LossOutput
from ._sequence_logratios import sequence_logratios
from ._sequence_loss import sequence_loss
from ._token_logprobs import token_logprobs

__all__ = [
    "GRPOOutput",
    "LossOutput",
    "grpo_loss",
    "reference",
    "sequence_logratios",
    "sequence_loss",
    "token_logprobs",
]
