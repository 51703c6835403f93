"""What a host trainer may wrap around the kernels."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import fest_kernels

from .cases import DEVICE, FUNCTIONS, SLOW_ON_A_CPU, make_case

every_function = pytest.mark.parametrize("function", FUNCTIONS)


@every_function
def test_autocast_multiplies_in_its_type_and_returns_fp32(backend, function):
    case = make_case()
    outputs, gradients = case.run(fest_kernels, function, torch.bfloat16, backend=backend)
    with torch.autocast(DEVICE, torch.bfloat16):
        actual = case.run(fest_kernels, function, backend=backend)
    torch.testing.assert_close(actual, (outputs, [x.float() for x in gradients]), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("function", FUNCTIONS[:3])
def test_compiles_into_one_graph_for_every_length(backend, function):
    torch.compiler.reset()
    compiled = None
    for tokens in (37, 53):
        case = make_case(tokens, bias=True, softcap=9.0)
        compiled = compiled or torch.compile(type(case).forward, fullgraph=True, dynamic=True)
        leaves = case.leaves()
        with torch.compiler.set_stance("default" if tokens == 37 else "fail_on_recompile"):
            outputs, scalar = compiled(case, fest_kernels, function, *leaves, backend=backend)
        actual = list(outputs), list(torch.autograd.grad(scalar, leaves))
        torch.testing.assert_close(actual, case.run(fest_kernels, function, backend=backend))


@pytest.mark.parametrize(
    "function", [FUNCTIONS[0], *(pytest.param(name, marks=SLOW_ON_A_CPU) for name in FUNCTIONS[1:])]
)
def test_a_second_derivative_is_an_error_when_compiled(function):
    torch.compiler.reset()
    case = make_case()
    leaves = case.leaves()
    _, scalar = torch.compile(type(case).forward, backend="aot_eager")(case, fest_kernels, function, *leaves)
    # `sequence_loss` runs outside the graph, so its error is ours and not the compiler's.
    cause = "no second derivative" if function == "sequence_loss" else r"double backward|create_graph"
    with pytest.raises(RuntimeError, match=cause):
        (gradient,) = torch.autograd.grad(scalar, leaves[0], create_graph=True)
        (scalar + gradient.square().sum()).backward()


@every_function
def test_works_under_activation_checkpointing(backend, function):
    case = make_case()
    leaves = case.leaves()
    _, scalar = checkpoint(
        case.forward, fest_kernels, function, *leaves, backend=backend, use_reentrant=False
    )
    _, expected = case.run(fest_kernels, function, backend=backend)
    torch.testing.assert_close(list(torch.autograd.grad(scalar, leaves[:2])), expected)


@pytest.mark.gpu
@every_function
def test_the_host_never_waits_for_the_gpu(function):
    case = make_case(5000, 64, 1000, torch.bfloat16)
    expected = case.run(fest_kernels, function)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = case.run(fest_kernels, function)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(actual, expected)
