import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from stepscope.tracker import track

NAN, INF = math.nan, math.inf


@pytest.fixture(params=["synchronous", "asynchronous"])
def either_device(request):
    if request.param == "asynchronous":
        request.getfixturevalue("asynchronous")


class Log(nn.Module):
    def forward(self, x):
        return torch.log(x)


def search(function, *values, backward=False):
    inputs = [torch.as_tensor(each).requires_grad_(backward) for each in values]
    with track() as graph:
        loss = function(*inputs).sum()
        if backward:
            loss.backward()
    return graph.find_nan(loss, *(each.grad for each in inputs))


def test_the_story_gives_operation_module_line_ranges_and_spread(line, options):
    model = nn.Sequential(nn.Identity(), Log(), nn.Linear(2, 2))
    options["amp"] = 0.3
    origin = search(lambda x: model(x * 2), [[-1.0, 1.5]])
    assert (origin.op, origin.module, origin.phase) == ("log", "1", "forward")
    assert (line(origin), origin.options) == ("return torch.log(x)", {"amp": 0.3})
    assert [each.op for each in origin.chain] == ["log", "addmm", "sum"]
    assert str(origin).splitlines() == [
        "NaN made by log",
        "  why      log of a negative number",
        "  module   1 (Log)",
        f"  line     {origin.location}",
        "           return torch.log(x)",
        "  phase    forward",
        "  options  amp=0.3",
        "  read     1×2 float32, from -2 to 3 (result of mul)",
        "  made     1×2 float32, holds NaN",
        "  spread   Linear 2 → sum",
    ]


@pytest.mark.parametrize(
    ("function", "values", "op", "words"),
    [
        (lambda x: x.exp() / x.exp().sum(), [1.0, 100.0], "exp", "became NaN through div"),
        (lambda x: (x.half() * 300).float(), [300.0], "mul", "float16 ends at 65504"),
        (lambda x: x.half() + 1, [1e5], "to", "overflow"),
        (lambda x: x / x.sum(), [0.0, 0.0], "div", "0 divided by 0"),
        (lambda x: x.sum() / (x > 5).sum(), [1.0], "div", "division by 0\n"),
        (lambda x: x * x.log(), [0.0, 1.0], "log", "log of 0"),
        (lambda x: x.acos(), [1.5], "acos", "outside -1 to 1"),
        (lambda x: x**0.5, [-1.0], "pow", "a negative number to a fractional power"),
        (lambda x: x[x > 5].mean(), [1.0], "mean", "the mean of no elements"),
        (lambda x: functional.cross_entropy(x, torch.tensor(-100)), [1.0], "nll_loss", "ignored"),
        (lambda x: x * NAN, [1.0], "mul", "Python number nan"),
        (lambda x: (x.to_sparse() * 1e38).to_dense(), [1e3], "mul", "overflow"),
        (lambda x: (x * 1j / 0).abs(), [0.0], "div", "complex64"),
        (lambda x: x.log() + x.sqrt(), [-1.0], "log", "a second origin is sqrt"),
        (lambda x: x.log().nan_to_num() + x.sqrt(), [-1.0], "sqrt", "negative"),
        (lambda x: torch._foreach_sqrt([x.log(), x])[1], [-1.0], "foreach_sqrt", "(input)"),
    ],
)
def test_blames_the_operation_that_made_it(function, values, op, words, either_device):
    origin = search(function, values)
    assert origin.op == op
    assert words in str(origin)


def test_an_operation_that_hands_back_its_input_only_passes_it_on():
    with torch.inference_mode():
        assert search(lambda x: torch.dropout(x.log(), 0.5, False), [-1.0]).op == "log"


def test_large_finite_halves_are_healthy():
    with track() as graph:
        x = torch.full((100,), 60000.0).half()
    assert graph.find_nan(x, None) is None


def outer(x):
    return x[:, None] @ x[None]


def test_a_large_product_of_small_factors_is_not_read_unless_it_matters(either_device):
    assert search(lambda x: outer(x.half()).float(), [100.0] * 20) is None
    assert search(lambda x: outer(x.half()).float(), [1.0] * 19 + [-300.0]).op == "mm"
    assert search(lambda x: outer(x.log()), [1.0] * 19 + [-1.0]).op == "log"
    for use in torch.Tensor.log, torch.Tensor.log_:
        origin = search(lambda x, use=use: use(outer(x).t()), [2.0] * 19 + [-1.0])
        assert "20×20 float32, from -2 to 4 (result of mm)" in str(origin)


def test_only_the_factors_of_a_large_product_are_measured():
    x = torch.ones(20)
    with torch.profiler.profile(record_shapes=True, acc_events=True) as profile, track():
        outer(x)
    measured = [event.input_shapes[0] for event in profile.events() if "aminmax" in event.name]
    assert measured == [[20, 1], [1, 20]]


@pytest.mark.parametrize("written", ["factor", "product"])
def test_a_product_that_was_not_read_takes_no_blame_for_an_untracked_write(written):
    def function(x):
        x = x + 1
        if written == "factor":
            x.numpy()[0] = NAN
        y = outer(x)
        y.numpy()[0, 0] = NAN
        return y * 2

    assert search(function, [1.0] * 20).op == "changed"


def test_a_write_through_a_view(line):
    def function(x):
        y = x.clone()
        y.view(2, 2)[1].log_()
        return y * 2

    origin = search(function, [1.0, 1.0, -1.0, 1.0])
    assert (origin.op, line(origin)) == ("log_", "y.view(2, 2)[1].log_()")


def test_an_earlier_view_sees_a_write_to_its_base():
    def function(x):
        row = x[0]
        x.sqrt_()
        return row

    assert search(function, [[-1.0], [1.0]]).op == "sqrt_"


def test_item_assignment_by_index_tensor():
    def function(x):
        y = torch.empty(2).zero_()
        y[torch.tensor([1])] = x.log()
        return y

    assert [each.op for each in search(function, [-1.0]).chain] == ["log", "index_put_", "sum"]


SLICES = st.tuples(*[st.builds(slice, st.integers(0, 1), st.integers(2, 4), st.integers(1, 2))] * 2)


@given(st.lists(st.tuples(SLICES, st.booleans()), max_size=4), SLICES)
def test_a_slice_blames_the_earliest_bad_write_that_it_still_holds(writes, read):
    makers, negative = ["log", "sqrt", "rsqrt", "acosh"], torch.tensor(-1.0)
    author = torch.full((4, 4), 9)
    with track() as graph:
        x = torch.zeros(4, 4)
        for number, (place, bad) in enumerate(writes):
            x[place] = getattr(torch, makers[number])(negative) if bad else 1.0
            author[place] = number if bad else 9
        origin = graph.find_nan(x[read] + 1)
    earliest = author[read].min().item()
    assert (origin and origin.op) == (None if earliest == 9 else makers[earliest])


def test_garbage_in_empty_memory_takes_no_blame():
    def function(x):
        y = torch.empty(2)
        y.numpy()[:] = NAN
        y[0], y[1] = 1.0, x.log()
        return y

    assert search(function, -1.0).op == "log"


def test_sqrt_at_zero_in_backward_gives_the_forward_line(line):
    def function(x):
        root = x.sqrt()
        return root * 2

    origin = search(function, [0.0, 1.0], backward=True)
    assert (origin.op, origin.phase, line(origin)) == ("sqrt", "backward", "root = x.sqrt()")
    assert str(origin).startswith("Inf made by the backward of sqrt\n")


@pytest.mark.parametrize(
    ("op", "value", "phase", "words"),
    [("log", 0.0, "backward", "0 divided by 0"), ("sqrt", -1.0, "forward", "`where`")],
)
def test_the_branch_that_where_left_out(op, value, phase, words, line):
    def function(x):
        risky = getattr(x, op)()
        return torch.where(x > 0, risky, 0.0)

    origin = search(function, [value, 1.0], backward=True)
    assert (origin.op, origin.phase, line(origin)) == (op, phase, "risky = getattr(x, op)()")
    assert words in str(origin)


@pytest.mark.parametrize("reentrant", [True, False])
def test_backward_under_checkpointing(reentrant, line):
    def block(x):
        root = x.sqrt()
        return root + 1

    origin = search(lambda x: checkpoint(block, x, use_reentrant=reentrant), [0.0], backward=True)
    assert (origin.op, origin.phase, line(origin)) == ("sqrt", "backward", "root = x.sqrt()")


def test_backward_of_a_write_through_a_view(line):
    def function(x):
        y = x.clone()
        y[0].sqrt_()
        return torch.ones(2) * y

    assert line(search(function, [0.0, 1.0], backward=True)) == "y[0].sqrt_()"


def test_a_custom_backward_is_named():
    class Blunt(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, gradient: gradient / 0)

    origin = search(lambda x: Blunt.apply(x.sin()), [1.0], backward=True)
    assert (origin.op, origin.phase) == ("BluntBackward", "backward")


def test_a_gradient_hook_takes_its_own_blame(line):
    def function(x):
        y = x.sin()
        y.register_hook(lambda gradient: gradient / 0)
        return y

    origin = search(function, [1.0], backward=True)
    assert (origin.op, origin.phase) == ("div", "backward")
    assert "register_hook" in line(origin)


def test_a_forward_from_before_tracking_is_named_by_its_autograd_node():
    x = torch.zeros(1, requires_grad=True)
    loss = x.sqrt().sum()
    with track() as graph:
        (loss * 2).backward()
    assert graph.find_nan(x.grad).op == "SqrtBackward0"


@pytest.mark.parametrize("bad", [NAN, INF, -INF])
def test_a_bad_input_is_named_as_such(bad, either_device):
    origin = search(nn.Sequential(nn.Linear(2, 2), nn.LayerNorm(2)), [[bad, 0.0]])
    assert (origin.op, origin.module) == ("input", "0")
    assert "was already in an input" in str(origin)


@pytest.mark.parametrize("when", ["before", "loaded", "assigned"])
def test_a_bad_weight_is_named_as_such(when, either_device):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    state = model.state_dict() | {"1.weight": torch.full((2, 2), NAN)}
    if when == "before":
        model.load_state_dict(state)
    with track() as graph:
        if when == "loaded":
            model.load_state_dict(state)
        if when == "assigned":
            model[1].weight.data[0, 0] = NAN
        loss = model(torch.ones(1, 2)).sum()
    origin = graph.find_nan(loss)
    assert (origin.op, origin.module) == ("weight", "1")
    assert str(origin).startswith("NaN was already in the weight 1.weight\n")


def test_batch_norm_carries_it_through_its_statistics():
    norm = nn.BatchNorm1d(1)
    with track(norm) as graph:
        norm(torch.tensor([[-1.0], [1.0]]).log())
        later = norm.eval()(torch.ones(2, 1))
    origin = graph.find_nan(later)
    assert origin.op == "log"
    assert "written into the buffer running_" in str(origin)


@pytest.mark.parametrize("use", [lambda x: x, lambda x: x * 2])
def test_an_untracked_write_is_not_blamed_on_an_operation(use):
    def function(x):
        y = x + 1
        y.numpy()[0] = NAN
        return use(y)

    assert search(function, [1.0]).op == "changed"


MASKINGS = {
    "fill": lambda scores, hide: scores.masked_fill(hide, -INF),
    "add": lambda scores, hide: scores + torch.zeros(2, 2).masked_fill_(hide, -INF),
    "where": lambda scores, hide: torch.where(hide, -INF, scores),
    "assign": lambda scores, hide: scores.clone().index_put_((hide,), torch.tensor(-INF)),
    "log": lambda scores, hide: scores + (~hide).float().log(),
    "half": lambda scores, hide: (scores - 100).half() + hide.half() * torch.finfo(torch.half).min,
}


@pytest.mark.parametrize("masking", MASKINGS.values(), ids=MASKINGS)
def test_a_mask_is_harmless_until_it_covers_a_row(masking, either_device):
    def attend(hide):
        return lambda x: masking(x, torch.tensor(hide)).softmax(-1)

    causal, ones = attend([[False, True], [False, False]]), torch.ones(2, 2)
    assert search(causal, ones, backward=True) is None
    assert search(lambda x: (causal(x) - 2).sqrt(), ones).op == "sqrt"
    assert search(lambda x: causal((x - 2).sqrt()), ones).op == "sqrt"
    origin = search(attend([[True, True], [False, False]]), ones)
    assert origin.op == "softmax"
    assert "a row is fully masked" in str(origin)
    assert "  mask     its -Inf is from " in str(origin)


def test_an_overflow_beside_a_mask_takes_the_blame():
    mask = [[0.0, -INF]]
    assert search(lambda x, m: (x.exp() + m).softmax(-1), [[100.0, 1.0]], mask).op == "exp"
    assert search(lambda x, m: (x + m).exp(), [[100.0, 1.0]], mask).op == "exp"


@pytest.mark.parametrize("overflows_at", [[300.0, 1.0], [1.0, 300.0]])
@pytest.mark.parametrize("masking", [torch.log, lambda keep: (1 - keep) * -1e9])
def test_a_mask_made_by_arithmetic_takes_no_blame_for_an_overflow(masking, overflows_at):
    def attend(x):
        mask = masking(torch.tensor([1.0, 0.0])).half()
        return (x.half().square() + mask).softmax(0)

    origin = search(attend, overflows_at)
    assert origin.op == "pow"
    assert "second origin" not in str(origin)


@pytest.mark.parametrize("swapped", [False, True])
def test_missing_labels_that_where_leaves_out_take_no_blame(swapped):
    def loss(labels, x):
        known, error, fallback = ~labels.isnan(), labels - x, x.log()
        return fallback.where(~known, error) if swapped else error.where(known, fallback)

    origin = search(loss, [1.0, NAN], [1.0, -1.0])
    assert origin.op == "log"
    assert "second origin" not in str(origin)


def test_a_target_on_a_masked_class_blames_the_loss():
    def function(x):
        return functional.cross_entropy(x.masked_fill(x > 1, -INF), torch.tensor([1]))

    origin = search(function, [[1.0, 2.0]])
    assert origin.op == "nll_loss"
    assert "is from masked_fill" in str(origin)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_padded_gpt2_is_healthy_and_a_fault_in_it_is_found(attention, gpt2):
    model, ids = gpt2(attn_implementation=attention), torch.randint(50, (2, 6))
    padding = torch.tensor([[1] * 6, [0, 0, 1, 1, 1, 1]])

    def run():
        with track(model) as graph:
            loss = model(ids, attention_mask=padding, labels=ids).loss
            loss.backward()
        return graph.find_nan(loss, *(weight.grad for weight in model.parameters()))

    assert run() is None
    model.transformer.h[1].mlp.act = Log()
    origin = run()
    assert (origin.op, origin.module) == ("log", "transformer.h.1.mlp.act")
