import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from stepscope.options import OptionsScope
from stepscope.options.nn import linear_cross_entropy


@pytest.fixture(params=["this torch", "older torch"])
def _either_torch(request, monkeypatch):
    if request.param == "older torch":
        monkeypatch.delattr(functional, "linear_cross_entropy", raising=False)


pytestmark = pytest.mark.usefixtures("_either_torch")


def problem(dtype=torch.float32, tokens=(3, 7), features=5, classes=11):
    shapes = [(*tokens, features), (classes, features), (classes,)]
    target = torch.randint(classes, tokens)
    target.view(-1)[1:9] = -100
    return *(torch.randn(shape, dtype=dtype).requires_grad_() for shape in shapes), target


def plain(x, head, target, linear_bias=None, **keywords):
    logits = functional.linear(x, head, linear_bias).flatten(0, -2)
    loss = functional.cross_entropy(logits, target.flatten(0, x.dim() - 2), **keywords)
    return loss.view(x.shape[:-1]) if loss.dim() else loss


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("variant", ["plain", "weighted", "smoothed", "soft"])
def test_loss_and_gradients_match_torch(outcome, reduction, variant):
    x, head, bias, target = problem()
    keywords = {"linear_bias": bias, "reduction": reduction}
    if variant != "plain":
        keywords["weight"] = torch.rand(11)
    if variant == "smoothed":
        keywords["label_smoothing"] = 0.1
    if variant == "soft":
        target = torch.randn(3, 7, 11).softmax(-1)
    theirs = outcome(plain(x, head, target, **keywords), x, head, bias)
    for scope in (OptionsScope(), OptionsScope(serial_factor=4), OptionsScope(memory_budget=400)):
        with scope:
            ours = linear_cross_entropy(x, head, target, **keywords)
        for a, b in zip(outcome(ours, x, head, bias), theirs, strict=True):
            assert a.shape == b.shape
            assert (a - b).norm() <= 1e-5 * b.norm()


def test_it_passes_gradcheck():
    x, head, bias, target = problem(torch.float64, tokens=(12,), features=3, classes=4)

    def loss(x, head, bias):
        return linear_cross_entropy(x, head, target, linear_bias=bias)

    assert torch.autograd.gradcheck(loss, (x, head, bias))


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_full_logits_are_never_held(peak_bytes, smoothing):
    x, head, _, target = problem(tokens=(1024,), features=8, classes=1000)
    peak = peak_bytes(
        lambda: linear_cross_entropy(x, head, target, label_smoothing=smoothing).backward()
    )
    assert peak < 1024 * 1000 * 4 / 3


def test_a_retained_graph_gives_the_same_gradients_again():
    x, head, _, target = problem()
    loss = linear_cross_entropy(x, head, target)
    first = torch.autograd.grad(3 * loss, (x, head), retain_graph=True)
    assert_close(torch.autograd.grad(3 * loss, (x, head)), first)


def test_torchs_own_is_used_where_it_exists():
    x, head, _, target = problem()
    with torch.autograd.profiler.profile() as profile:
        linear_cross_entropy(x, head, target)
    used = any("linear_cross_entropy" in event.name for event in profile.function_events)
    assert used == hasattr(functional, "linear_cross_entropy")


@pytest.mark.parametrize("partialtype", [None, "float", "half"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, "autocast"])
def test_low_precision_matches_torch(outcome, dtype, partialtype):
    x, head, _, target = problem(torch.float32 if dtype == "autocast" else dtype)
    with torch.autocast("cpu", enabled=dtype == "autocast"), OptionsScope(partialtype=partialtype):
        ours, theirs = linear_cross_entropy(x, head, target), plain(x, head, target)
    assert_close(outcome(ours, x, head), outcome(theirs, x, head), rtol=0.03, atol=0.01)


def test_a_bfloat16_heads_gradient_is_summed_in_float32_under_autocast(outcome):
    x, head, _, target = problem(torch.bfloat16, tokens=(1024,))
    with OptionsScope(serial_factor=512), torch.autocast("cpu"):
        ours = outcome(linear_cross_entropy(x, head, target), head)[1]
    exact = outcome(plain(x.float(), head.float(), target), head)[1].float()
    assert (ours - exact).norm() < 0.01 * exact.norm()


def test_a_frozen_int8_head_works_also_in_inference_mode(outcome):
    x, _, _, target = problem()
    head = torch.randint(-3, 3, (11, 5), dtype=torch.int8)
    theirs = plain(x, head.float(), target)
    with torch.inference_mode():
        assert_close(linear_cross_entropy(x, head, target), theirs)
    assert_close(outcome(linear_cross_entropy(x, head, target), x), outcome(theirs, x))


@pytest.mark.parametrize("tokens", [0, 1, 5])
def test_a_batch_with_nothing_to_count_matches_torch(outcome, tokens):
    x, head, _, _ = problem(tokens=(tokens,))
    target = torch.full((tokens,), -100)
    ours, theirs = linear_cross_entropy(x, head, target), plain(x, head, target)
    assert_close(outcome(ours, x, head), outcome(theirs, x, head), equal_nan=True)


def test_bad_input_is_named():
    x, head, _, target = problem()
    with pytest.raises(ValueError, match=r"shape \(3, 7\), not \(7, 3\)"):
        linear_cross_entropy(x, head, target.t())
    with pytest.raises(ValueError, match=r"\(classes, features\)"):
        linear_cross_entropy(x, head.t(), target)
    with pytest.raises(ValueError, match=r"linear_bias .* \(11,\), not \(12,\)"):
        linear_cross_entropy(x, head.bfloat16(), target, linear_bias=torch.ones(12))
    with pytest.raises(ValueError, match="reduction"):
        linear_cross_entropy(x, head, target, reduction="avg")
    for wrong in (11, -1):
        with pytest.raises((IndexError, RuntimeError), match="out of"):
            linear_cross_entropy(x, head, torch.full_like(target, wrong))
