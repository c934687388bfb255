import contextlib
import functools
import gc
import subprocess
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint as torch_checkpoint

from stepscope.options import REGISTRY, OptionsScope, _recomputation
from stepscope.options.nn import checkpoint, chunked, linear, linear_cross_entropy, matmul

SCOPE = OptionsScope(serial_factor=3, serial_mode="reducing_dim")


def scaled_square(x):
    return (x * (REGISTRY.get("serial_factor") or 1)).square()


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("run", [checkpoint, torch_checkpoint])
def test_checkpoints_recompute_under_the_options_of_the_forward_pass(run, reentrant):
    """This also fails if torch renames the private attributes that hold the function."""
    scale = REGISTRY.register("scale", 1.0)
    shift = REGISTRY.register("shift", 0.0)
    x = torch.ones(1, requires_grad=True)
    with OptionsScope(scale=3):
        y = run(lambda x: (x * scale.get() + shift.get()) ** 2, x, use_reentrant=reentrant)
    REGISTRY.update("shift", 5)
    y.backward()
    assert x.grad.item() == 18


@pytest.mark.parametrize("reentrant", [False, True])
def test_options_are_kept_when_backward_runs_in_another_thread(reentrant):
    x = torch.ones(1, requires_grad=True)
    with OptionsScope(serial_factor=4):
        y = torch_checkpoint(scaled_square, x, use_reentrant=reentrant)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(y.backward).result()
    assert x.grad.item() == 32


@pytest.mark.parametrize(
    ("before_torch", "before_backward", "gradient"),
    [
        (
            "OptionsScope(serial_factor=4).__enter__()",
            "OptionsScope(serial_factor=3).__enter__()",
            32,
        ),
        pytest.param("", "REGISTRY.update('serial_factor', 3)", 2, marks=pytest.mark.full),
        ("", "OptionsScope(serial_factor=3).__enter__()", 2),
    ],
)
def test_it_does_not_matter_when_an_option_first_changes(before_torch, before_backward, gradient):
    code = f"""if True:
        from stepscope.options import REGISTRY, OptionsScope
        {before_torch}
        import torch
        from torch.utils.checkpoint import checkpoint

        def function(x):
            return (x * (REGISTRY.get("serial_factor") or 1)).square()

        x = torch.ones(2, requires_grad=True)
        y = sum(checkpoint(function, x[i], use_reentrant=bool(i)) for i in range(2))
        {before_backward}
        y.backward()
        print(x.grad.int().tolist())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{[gradient] * 2}\n"


def test_a_torch_without_the_private_names_costs_only_a_warning(caplog):
    _recomputation._install(None, types.ModuleType("checkpoint"))
    assert "Use stepscope.options.nn.checkpoint" in caplog.text


def gradients(wrap, forward_scope, backward_scope):
    """Those of a function that uses every operation, and whose dropout depends on the chunks."""
    torch.manual_seed(0)
    x, weight = (torch.randn(6, 6, requires_grad=True) for _ in range(2))
    block = chunked(nn.Sequential(nn.Linear(6, 6), nn.Dropout()))

    def inner(x):
        with OptionsScope(partialtype="half"):
            return matmul(x, weight).sin()

    def function(x):
        x = linear(wrap(inner)(linear(x, weight).tanh()), weight)
        return linear_cross_entropy(block(x), weight, torch.arange(6)).square()

    with forward_scope:
        loss = wrap(function)(x)
    with backward_scope:
        loss.backward()
    return x.grad, weight.grad, *(parameter.grad for parameter in block.parameters())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("forward", [contextlib.nullcontext(), SCOPE])
@pytest.mark.parametrize(
    "backward", [contextlib.nullcontext(), SCOPE, OptionsScope(serial_factor=5)]
)
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_operations_are_right_under_torchs_own_nested_checkpoints(reentrant, forward, backward):
    def wrap(function):
        return functools.partial(torch_checkpoint, function, use_reentrant=reentrant)

    expected = gradients(lambda function: function, forward, backward)
    assert_close(gradients(wrap, forward, backward), expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("reentrant", [False, True])
def test_each_recomputation_chunks_as_the_forward_pass_did(products, reentrant):
    x, weight = torch.randn(4, 9, requires_grad=True), torch.ones(5, 9, dtype=torch.int8)
    with SCOPE:
        y = torch_checkpoint(lambda x: linear(x, weight).sin(), x, use_reentrant=reentrant)
    for _ in range(2):
        with products() as seen:
            y.sum().backward(retain_graph=True)
        assert seen.sizes == [(4, 3, 5)] * 3 + [(4, 5, 3)] * 3
        assert REGISTRY.get("serial_factor") is None


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoints_input_is_freed_without_the_garbage_collector(reentrant):
    weight = torch.randn(4, 4, requires_grad=True)

    def step():
        x = weight * 2
        with SCOPE:
            y = torch_checkpoint(lambda x: linear(x, weight).sin(), x, use_reentrant=reentrant)
        y.sum().backward()
        return weakref.ref(x)

    step()  # torch's first checkpoint imports modules, and those keep its frames.
    gc.disable()
    try:
        assert step()() is None
    finally:
        gc.enable()
