import logging

import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from stepscope.options import OptionsScope
from stepscope.options.nn import linear, matmul

MODES = ["input_channels", "reducing_dim", "output_channels"]
TOLERANCE = {
    torch.float64: 1e-12,
    torch.float32: 1e-5,
    torch.complex64: 1e-5,
    torch.float16: 5e-3,
    torch.bfloat16: 4e-2,
}

sizes = st.integers(0, 7)
dtypes = st.sampled_from(list(TOLERANCE))
scopes = st.builds(
    OptionsScope,
    partialtype=st.sampled_from([None, "float"]),
    serial_factor=st.none() | st.integers(1, 9),
    serial_mode=st.sampled_from([None, "none", *MODES]),
    memory_budget=st.none() | st.integers(400, 2000),
)


@st.composite
def matmul_shapes(draw):
    rows, depth, columns = draw(sizes), draw(sizes), draw(sizes)
    batch = draw(st.lists(st.integers(1, 3), max_size=2))

    def shape(*matrix):
        if draw(st.integers(0, 4)) == 0:
            return (depth,)
        kept = batch[draw(st.integers(0, len(batch))) :]
        return (*(draw(st.sampled_from([size, 1])) for size in kept), *matrix)

    return shape(rows, depth), shape(depth, columns)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype).requires_grad_()


def assert_same(ours, theirs, dtype):
    tolerance = TOLERANCE[dtype]
    assert_close(ours, theirs, rtol=tolerance, atol=4 * tolerance)


@settings(max_examples=400)
@given(shapes=matmul_shapes(), dtype=dtypes, scope=scopes)
def test_matmul_and_its_gradients_match_torch(outcome, shapes, dtype, scope):
    a, b = (leaf(*shape, dtype=dtype) for shape in shapes)
    with scope:
        ours = matmul(a, b)
    assert_same(outcome(ours, a, b), outcome(a @ b, a, b), dtype)


@settings(max_examples=250)
@given(
    leading=st.lists(st.integers(0, 4), max_size=2),
    features=st.tuples(sizes, sizes),
    bias=st.booleans(),
    frozen=st.booleans(),
    dtype=dtypes,
    scope=scopes,
)
def test_linear_and_its_gradients_match_torch(
    outcome, leading, features, bias, frozen, dtype, scope
):
    inputs = (
        leaf(*leading, features[1], dtype=dtype),
        leaf(*features, dtype=dtype).requires_grad_(not frozen),
        leaf(features[0], dtype=dtype) if bias else None,
    )
    with scope:
        ours = linear(*inputs)
    assert_same(outcome(ours, *inputs), outcome(functional.linear(*inputs), *inputs), dtype)


@pytest.mark.parametrize("mode", [None, *MODES])
def test_first_and_second_derivatives_pass_gradcheck(mode):
    scope = OptionsScope(serial_factor=2, serial_mode=mode, partialtype="float")
    for operation, shapes in [
        (linear, [(3, 4), (5, 4), (5,)]),
        (matmul, [(2, 1, 3, 3), (2, 3, 2)]),
    ]:
        inputs = [leaf(*shape, dtype=torch.float64) for shape in shapes]
        assert torch.autograd.gradcheck(scope(operation), inputs)
        assert torch.autograd.gradgradcheck(scope(operation), inputs, fast_mode=True)


@pytest.mark.parametrize("mode", MODES)
def test_the_relative_gradient_error_in_float32_is_at_most_1e_5(outcome, mode):
    inputs = leaf(200, 700), leaf(300, 700), leaf(300)
    with OptionsScope(serial_factor=13, serial_mode=mode):
        ours = outcome(linear(*inputs), *inputs)
    exact = outcome(functional.linear(*(tensor.double() for tensor in inputs)), *inputs)
    assert all((a - b).norm() <= 1e-5 * b.norm() for a, b in zip(ours, exact, strict=True))


@pytest.mark.parametrize(
    ("mode", "chunks"),
    [
        ("input_channels", [(3, 20, 31), (3, 20, 31), (4, 20, 31)]),
        ("reducing_dim", [(10, 6, 31), (10, 7, 31), (10, 7, 31)]),
        ("output_channels", [(10, 20, 10), (10, 20, 10), (10, 20, 11)]),
        ("none", [(10, 20, 31)]),
    ],
)
def test_the_named_dimension_is_cut_in_forward_and_in_backward(products, mode, chunks):
    with OptionsScope(serial_factor=3, serial_mode=mode), products() as forward:
        output = linear(leaf(2, 5, 20), leaf(31, 20))
    with products() as backward:
        output.sum().backward()
    assert forward.sizes == chunks
    assert sorted(map(sorted, backward.sizes)) == sorted(map(sorted, chunks * 2))


def test_with_no_options_they_are_torchs_own():
    x, weight = leaf(3, 4), leaf(5, 4)
    for ours, theirs in [(linear(x, weight), x @ weight.t()), (matmul(x, x.t()), x @ x.t())]:
        assert torch.equal(ours, theirs)
        assert type(ours.grad_fn) is type(theirs.grad_fn)
    with pytest.raises(RuntimeError, match="same dtype"):
        linear(x, weight.bfloat16())


def test_a_shape_error_is_torchs_own():
    with OptionsScope(serial_factor=2), pytest.raises(RuntimeError, match="3x4 and 5x6"):
        matmul(leaf(3, 4), leaf(5, 6))


def test_partialtype_is_the_type_of_the_running_sum():
    ones = torch.ones(1, 600, dtype=torch.bfloat16)
    sums = {}
    for partialtype in (None, "float", "half"):
        with OptionsScope(None, partialtype, 600, "reducing_dim"):
            sums[partialtype] = linear(ones, ones).item()
    assert sums == {None: 600, "float": 600, "half": 256}


@pytest.mark.parametrize("mode", [None, *MODES])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int8, torch.float8_e4m3fn])
def test_a_low_precision_weight_is_never_converted_whole(outcome, peak_bytes, mode, dtype):
    x, weight = leaf(8, 512), (torch.randn(512, 512) * 9).to(dtype)
    with OptionsScope(partialtype="float", serial_factor=8, serial_mode=mode):
        assert peak_bytes(lambda: outcome(linear(x, weight), x)) < 4 * weight.numel() / 4
        ours = outcome(linear(x, weight), x)
    assert_close(ours, outcome(x @ weight.float().t(), x), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("mode", [None, *MODES])
def test_a_budget_bounds_the_temporaries(peak_bytes, mode):
    x, weight = torch.randn(64, 512), torch.randn(1024, 512).bfloat16()
    budget, output = 100_000, 64 * 1024 * 4
    with OptionsScope(memory_budget=budget, serial_mode=mode):
        assert budget / 4 < peak_bytes(lambda: linear(x, weight)) - output <= budget


def test_amp_is_a_share_of_total_memory(products):
    x, weight = torch.randn(8, 256), torch.randn(256, 256).bfloat16()
    with OptionsScope(amp=50_000 / psutil.virtual_memory().total), products() as by_share:
        linear(x, weight)
    with OptionsScope(amp=1, memory_budget=50_000), products() as by_bytes:
        linear(x, weight)
    assert len(by_share.sizes) == 8
    assert by_share.sizes == by_bytes.sizes


def test_a_hopeless_budget_warns_and_still_finishes(products, caplog):
    x = torch.randn(100, 100)
    with OptionsScope(memory_budget=3, logger=logging.getLogger(__name__)), products() as seen:
        output = matmul(x, x)
    assert_close(output, x @ x, rtol=1e-4, atol=1e-4)
    assert len(seen.sizes) <= 4096
    assert "3 bytes is too small" in caplog.text


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("partialtype", "used"), [(None, torch.bfloat16), ("float", torch.float32)]
)
def test_autocast_sets_the_result_and_partialtype_the_sums(
    outcome, products, mode, partialtype, used
):
    inputs = leaf(6, 8), leaf(7, 8), leaf(7)
    with products() as seen:
        with torch.autocast("cpu"), OptionsScope(None, partialtype, 3, mode):
            output = linear(*inputs)
        ours = outcome(output, *inputs)
    with torch.autocast("cpu"):
        theirs = functional.linear(*inputs)
    assert_same(ours, outcome(theirs, *inputs), torch.bfloat16)
    assert seen.dtypes == {used}


@pytest.mark.parametrize("mode", MODES)
def test_inference_mode_integers_and_changes_in_place(mode):
    x, weight, whole = leaf(2, 3, 4), leaf(5, 4), torch.arange(16).view(4, 4)
    with OptionsScope(serial_factor=2, serial_mode=mode, partialtype="float"):
        with torch.inference_mode():
            assert_close(linear(x + 0, weight), x @ weight.t())
        assert torch.equal(matmul(whole, whole), whole @ whole)
        linear(x, weight).relu_().sum().backward()
    assert_close(x.grad, torch.autograd.grad((x @ weight.t()).relu().sum(), x)[0])


def test_vmap_and_grad_compose_in_either_order():
    x, weights = torch.randn(3, 4), torch.randn(2, 5, 4)

    def both(operation):
        def loss(weight):
            return operation(x, weight).square().sum()

        inner = torch.vmap(torch.func.grad(loss))(weights)
        return inner, torch.func.grad(lambda w: torch.vmap(loss)(w).sum())(weights)

    with OptionsScope(serial_factor=2):
        assert_close(both(linear), both(functional.linear))


def test_sparse_tensors_are_left_to_torch():
    x = torch.randn(4, 4)
    with OptionsScope(serial_factor=2):
        assert_close(matmul(x.to_sparse(), x), x @ x)


@pytest.mark.gpu
def test_amp_and_autocast_work_on_cuda():
    x = torch.randn(256, 256, device="cuda")
    with torch.autocast("cuda"), OptionsScope(amp=1e-6, partialtype="float"):
        assert_close(matmul(x, x), x @ x, rtol=1e-2, atol=1e-1)
