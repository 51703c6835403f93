"""Hidden states and heads of pretrained models. Random ones have no cold columns, so they cannot stand in."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import fest_kernels

from .peers import Scores

ENTROPY_WEIGHT = 1e-3
MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "EleutherAI/pythia-160m", "openai-community/gpt2")
TRACE_TOKENS = 512
_ADVANTAGES = (0.75, -0.25, -0.25, -0.5)


class States(NamedTuple):
    hidden: Tensor
    weight: Tensor
    targets: Tensor  # drawn from the model, as a rollout's are
    advantages: Tensor

    @classmethod
    def of(cls, hidden: Tensor, weight: Tensor) -> "States":
        draw = torch.Generator().manual_seed(0)
        pieces = ((each @ weight.T).softmax(-1).cpu() for each in hidden.split(TRACE_TOKENS))
        targets = torch.cat([torch.multinomial(each, 1, generator=draw)[:, 0] for each in pieces])
        traces = torch.arange(len(hidden)) // TRACE_TOKENS
        advantages = torch.tensor(_ADVANTAGES)[traces % len(_ADVANTAGES)]
        return cls(hidden, weight, targets.to(hidden.device), advantages.to(hidden.device))

    def to(self, dtype: torch.dtype) -> "States":
        return self._replace(hidden=self.hidden.to(dtype), weight=self.weight.to(dtype))

    def gradients(self, **keywords: Any) -> tuple[Tensor, ...]:
        return self.loss_and_gradients(**keywords)[1]

    def loss_and_gradients(self, **keywords: Any) -> tuple[fest_kernels.LossOutput, tuple[Tensor, ...]]:
        leaves = [x.detach().requires_grad_() for x in (self.hidden, self.weight)]
        keywords = {"entropy_scale": ENTROPY_WEIGHT} | keywords
        out = fest_kernels.grpo_loss(leaves[0], leaves[1], self.targets, None, self.advantages, **keywords)
        return out, torch.autograd.grad(out.loss, leaves)

    def gradients_by(self, scores: Callable[[Tensor, Tensor], Scores]) -> tuple[Tensor, ...]:
        """Of the same loss, given a way from hidden states and a head to log-probs and any entropy."""
        leaves = [x.detach().requires_grad_() for x in (self.hidden, self.weight)]
        logprobs, entropy = scores(*leaves)
        gain = logprobs @ self.advantages + (0 if entropy is None else ENTROPY_WEIGHT * entropy.sum())
        return torch.autograd.grad(-gain, leaves)

    def gradients_of_bf16_logits(self) -> tuple[Tensor, ...]:
        """With nothing rounded but the logits, which a plain bf16 head rounds."""

        def scores(hidden: Tensor, weight: Tensor) -> Scores:
            logits = hidden.float() @ weight.float().T
            every = (logits + (logits.bfloat16().float() - logits).detach()).log_softmax(-1)
            return every.gather(1, self.targets[:, None])[:, 0], -(every.exp() * every).sum(-1)

        return self.gradients_by(scores)

    def reshaped(self, tokens: int, width: int, vocab: int) -> "States":
        """The same logits at a larger width, by a rotation, and over the likeliest `vocab` columns.

        A larger vocabulary is filled up with the model's least likely columns, repeated.
        """
        order = (self.hidden[::4] @ self.weight.T).softmax(-1).sum(0).argsort(descending=True)
        coldest = order[len(order) // 2 :]
        columns = torch.cat([order[:vocab].sort().values, coldest.repeat(vocab // len(coldest))])[:vocab]
        noise = torch.randn(width, self.weight.shape[1], generator=torch.Generator().manual_seed(0))
        rotation = torch.linalg.qr(noise).Q.T.to(self.hidden.device)
        rows = torch.arange(tokens) % len(self.hidden)
        return States.of(self.hidden[rows] @ rotation, self.weight[columns] @ rotation)


@torch.no_grad()
def real_states(name: str, traces: Path, tokens: int, device: torch.device) -> States:
    """On the first tokens of each solution in `traces`, a Parquet file with OpenR1's columns."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(device).eval()
    solutions = pq.read_table(traces)["target"].to_pylist()[: -(-tokens // TRACE_TOKENS)]
    ids = [
        tokenizer.encode(turns[0]["content"], truncation=True, max_length=TRACE_TOKENS) for turns in solutions
    ]
    hidden = [model.base_model(torch.tensor([each], device=device)).last_hidden_state[0] for each in ids]
    return States.of(torch.cat(hidden)[:tokens], model.get_output_embeddings().weight.detach())


def made_up_states(device: torch.device) -> States:
    """For timing where no model can be had: a column's chance falls as a power of its rank."""
    draw = torch.Generator().manual_seed(0)
    hidden, weight = (torch.randn(rows, 64, generator=draw) for rows in (2048, 49_152))
    hidden[:, 0], weight = 1, weight / 4
    weight[:, 0] = -1.8 * torch.arange(1, len(weight) + 1).log()
    return States.of(hidden.to(device), weight.to(device))
