"""Random inputs, and the comparison of a backend with the reference in fp64."""

from dataclasses import dataclass, field
from itertools import product

import pytest
import torch

import fest_kernels
from fest_kernels import reference

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FUNCTIONS = ["token_logprobs", "grpo_loss", "sequence_logratios", "sequence_loss"]
DTYPES = [torch.float32, torch.bfloat16, torch.float16]
SLOW_ON_A_CPU = [pytest.mark.slow] if DEVICE == "cpu" else []


def on_both_backends(dtypes, **choices):
    """Every combination, by name. Triton's interpreter is slow, so under it `make test` gives each
    combination of the other choices one of the types in turn, and `make test-slow` has the rest."""
    cases = []
    for turn, others in enumerate(product(*choices.values())):
        for backend, dtype in product(["torch", "triton"], dtypes):
            waits = backend == "triton" and dtype != dtypes[turn % len(dtypes)]
            cases.append(pytest.param(backend, dtype, *others, marks=SLOW_ON_A_CPU if waits else []))
    return pytest.mark.parametrize(("backend", "dtype", *choices), cases, ids=str)


@dataclass
class Case:
    hidden: torch.Tensor
    weight: torch.Tensor
    targets: torch.Tensor
    bias: torch.Tensor | None = None
    options: dict = field(default_factory=dict)  # softcap, temperature
    frozen: tuple = ()

    def __post_init__(self):
        tokens, random = len(self.targets), torch.Generator().manual_seed(1)
        self.advantages = torch.randn(tokens, generator=random).to(DEVICE)
        self.upstream = torch.randn(2, tokens + 4, generator=random).to(DEVICE)
        cuts = torch.randint(tokens + 1, (3,), generator=random).sort().values.tolist()
        self.bounds = [0, *cuts, tokens]
        self.cu_seqlens = torch.tensor(self.bounds, dtype=torch.int32, device=DEVICE)
        # Ratios fall on both sides of both bounds, but never so near one that rounding picks the side.
        moved = torch.tensor([-0.6, -0.15, 0.0, 0.24, 0.6])[torch.randint(5, (tokens,), generator=random)]
        with torch.no_grad():
            hidden, weight, bias = self.leaves(torch.float64)
            logprobs, _ = reference.token_logprobs(hidden, weight, self.targets, bias=bias, **self.options)
        self.old = logprobs.float() - moved.to(DEVICE)

    def leaves(self, dtype=None):
        named = {"hidden": self.hidden, "weight": self.weight, "bias": self.bias}
        return [
            None if x is None else x.detach().to(dtype or x.dtype).requires_grad_(name not in self.frozen)
            for name, x in named.items()
        ]

    def loss(self, logprobs, entropy, sequences):
        """Each token's weight depends on its whole sequence."""
        rows = slice(self.bounds[sequences.start], self.bounds[sequences.stop])
        lengths = [self.bounds[index + 1] - self.bounds[index] for index in sequences]
        gains = logprobs * self.advantages[rows].nan_to_num(posinf=0) + 0.3 * entropy
        return sum(x.sum() * (1 + torch.sin(0.1 * x.sum() / max(len(x), 1))) for x in gains.split(lengths))

    def forward(self, module, function, hidden, weight, bias, **keywords):
        """The outputs, and a scalar that depends on each of them in its own way."""
        inputs, keywords = (hidden, weight, self.targets), {"bias": bias, **self.options, **keywords}
        if function == "grpo_loss":
            outputs = module.grpo_loss(*inputs, self.old, self.advantages, 0.2, 0.3, 0.7, 0.2, **keywords)
            return outputs, 1.5 * outputs.loss
        if function == "sequence_loss":
            outputs = module.sequence_loss(*inputs, self.bounds, self.loss, **keywords)
            return outputs, 1.5 * outputs.loss
        if function == "token_logprobs":
            outputs = module.token_logprobs(*inputs, **keywords)
        else:
            outputs = module.sequence_logratios(*inputs, self.old, self.cu_seqlens, True, **keywords)
        return outputs, sum((x * self.upstream[i, : len(x)]).sum() for i, x in enumerate(outputs))

    def run(self, module, function, dtype=None, **keywords):
        """Outputs and gradients."""
        leaves = self.leaves(dtype)
        outputs, scalar = self.forward(module, function, *leaves, **keywords)
        gradients = torch.autograd.grad(scalar, [x for x in leaves if x is not None and x.requires_grad])
        return [x.detach() for x in outputs], list(gradients)


def make_case(tokens=37, width=48, vocab=333, dtype=torch.float32, seed=0, bias=False, spread=3.0, **options):
    random = torch.Generator().manual_seed(seed)
    hidden = torch.randn(tokens, width, generator=random)
    weight = torch.randn(vocab, width, generator=random) * spread / width**0.5
    targets = torch.randint(vocab, (tokens,), generator=random)
    # Sampled tokens are mostly likely ones, whose gradient is a small difference of large terms.
    targets[::3] = (hidden[::3] @ weight.T).argmax(1)
    targets[1::7], targets[2::11], targets[4::5] = 0, vocab - 1, -100
    offsets = torch.randn(vocab, generator=random).to(DEVICE, dtype) if bias else None
    return Case(hidden.to(DEVICE, dtype), weight.to(DEVICE, dtype), targets.to(DEVICE), offsets, options)


def assert_right(case, function, backend, **keywords):
    """Outputs are within 1e-4 for any input type. Gradients are within 1e-4 of the largest one in fp32,
    and within twice plain torch's own error in 16 bits."""
    outputs, gradients = case.run(fest_kernels, function, backend=backend, **keywords)
    true_outputs, true_gradients = case.run(reference, function, torch.float64)
    for ours, true in zip(outputs, true_outputs, strict=True):
        assert ours.dtype == torch.float32
        # A sum's rounding error grows as the root of the number of terms.
        terms = 1 if ours.shape == case.targets.shape else max(len(case.targets), 1)
        allowed = max(1e-4, 1e-5 * terms**0.5)
        if DEVICE == "cuda" and case.hidden.dtype != torch.float32:
            allowed = 1e-4 * terms  # tensor cores truncate, so there the terms' errors share a sign
        torch.testing.assert_close(ours.double(), true, rtol=1e-4, atol=allowed)
    assert {gradient.dtype for gradient in gradients} == {case.hidden.dtype}
    if case.hidden.dtype == torch.float32:
        for ours, true in zip(gradients, true_gradients, strict=True):
            largest = float(true.abs().max()) if true.numel() else 0
            torch.testing.assert_close(ours.double(), true, rtol=0, atol=1e-4 * max(largest, 0.1))
    else:
        _, plain_gradients = case.run(reference, function)
        for ours, plain, true in zip(gradients, plain_gradients, true_gradients, strict=True):
            assert (ours - true).norm() <= 2 * (plain - true).norm()
    return outputs, gradients
