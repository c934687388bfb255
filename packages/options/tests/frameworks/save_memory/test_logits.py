"""Code that reads the logits gets right values or a clear error."""

import copy
import gc
import io
import pickle
import weakref

import numpy
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from stepscope.core import StepscopeError


def saved_and_loaded(logits):
    torch.save(logits, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def assigned(logits):
    target = torch.zeros(3, 11, 101)
    target[:] = logits
    return target


READS = {
    "index": lambda x: x[:, -1],
    "argmax": lambda x: x.argmax(-1),
    "keyword": lambda x: torch.sum(input=x),
    "in a list": lambda x: torch.cat([x, x]),
    "reflected": lambda x: torch.ones(101) - x,
    "cast": lambda x: x.to(torch.float64).float() + 0,
    "data": lambda x: x.data,
    "transposed": lambda x: x.mT,
    "tolist": lambda x: x.tolist(),
    "iteration": list,
    "numpy": lambda x: x.numpy(),
    "asarray": numpy.asarray,
    "dlpack": torch.from_dlpack,
    "tensor": torch.tensor,
    "as_tensor": lambda x: torch.as_tensor(x, dtype=torch.float64),
    "assigned": assigned,
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "save": saved_and_loaded,
    "text": lambda x: list(repr(x).encode()),
    "strides": lambda x: x.stride(),
    "in place": lambda x: (x[0].zero_(), x.mul_(2), x + 0)[-1],
    "a cast, then in place": lambda x: (x.to(torch.float64), x.zero_())[0] + 0,
}


@pytest.fixture(scope="module")
def models(pair):
    return [model.eval() for model in pair("gemma2", final_logit_softcapping=2.0)]


@pytest.mark.parametrize("read", READS)
@pytest.mark.filterwarnings("ignore:To copy construct from a tensor")
def test_any_read_gives_the_real_values(models, batch, read):
    with torch.no_grad():
        actual, expected = (model(**batch).logits for model in models)
    assert_close(READS[read](actual), READS[read](expected), rtol=0, atol=0)


def test_their_description_needs_no_values(models, is_deferred, batch):
    logits = models[0](**batch).logits
    assert torch.is_tensor(logits)
    assert logits.requires_grad
    assert (logits.shape, logits.size(-1), logits.ndim, len(logits)) == ((3, 11, 101), 101, 3, 3)
    assert (logits.dtype, logits.device.type, logits.is_cuda) == (torch.float32, "cpu", False)
    assert is_deferred(logits)


@pytest.mark.parametrize(
    "first_read",
    [
        lambda logits: None,
        torch.no_grad()(torch.sum),
        torch.inference_mode()(torch.sum),
        torch.tensor,
    ],
)
@pytest.mark.filterwarnings("ignore:To copy construct from a tensor")
def test_a_second_loss_on_them_has_its_gradient(pair, same_gradients, batch, first_read):
    ours, plain = pair("gemma2")
    for model in (ours, plain):
        output = model(**batch)
        first_read(output.logits)
        (output.loss + output.logits.float().logsumexp(-1).square().mean()).backward()
    same_gradients(ours, plain)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: torch.optim.SGD(model.parameters(), 1e-3).step(),
        lambda model: torch.optim.AdamW(model.parameters(), 1e-6, fused=True).step(),
        lambda model: model.lm_head.weight.data[5].mul_(1.01),
        lambda model: model.to(torch.float64),
    ],
)
def test_a_read_after_the_head_changed_is_refused(pair, batch, change):
    ours, plain = pair()
    early, late = ours(**batch), ours(**batch)
    kept = early.logits.detach()
    late.loss.backward()
    change(ours)
    with pytest.raises(StepscopeError, match="straight after the forward pass"):
        late.logits.argmax(-1)
    assert_close((kept, early.logits), (plain(**batch).logits,) * 2)


def test_they_outlast_backward_eval_and_a_change_of_the_hidden_states(pair, batch):
    ours, plain = pair()
    output = ours(**batch, output_hidden_states=True)
    output.loss.backward()
    output.hidden_states[-1].detach().zero_()
    ours.eval()
    assert_close(output.logits, plain(**batch).logits)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return -grad


@pytest.mark.parametrize("use", [Reverse.apply, lambda x: torch.as_tensor(x, dtype=torch.float64)])
def test_a_use_that_would_lose_the_gradient_is_refused(pair, same_gradients, batch, use):
    """This also fails if torch stops turning forward-mode gradients off in a custom function."""
    ours, plain = pair()
    with pytest.raises(StepscopeError, match=r"logits\[\.\.\.\]"):
        use(ours(**batch).logits)
    for model in (ours, plain):
        use(model(**batch).logits[...]).square().sum().backward()
    same_gradients(ours, plain)


@pytest.mark.parametrize("watch", [lambda x: x.retain_grad(), lambda x: x.register_hook(print)])
def test_watching_the_losss_gradient_for_them_is_refused(models, batch, watch):
    with pytest.raises(StepscopeError, match="cannot be hooked or retained"):
        watch(models[0](**batch).logits)


def test_without_labels_they_are_ordinary(models, batch):
    logits = models[0](batch["input_ids"]).logits
    assert type(logits) is torch.Tensor
    assert_close(logits, models[1](batch["input_ids"]).logits)


@pytest.mark.parametrize(
    ("hook", "deferred"),
    [
        (lambda head, args, logits: None, True),
        (lambda head, args, logits: logits * 0.5, True),
        (lambda head, args, logits: functional.normalize(logits, dim=1), False),
        (lambda head, args, logits: (logits.register_hook(torch.neg), None)[1], False),
    ],
)
def test_a_hook_on_the_head_works_as_before(pair, same_step, batch, hook, deferred):
    ours, plain = pair()
    for model in (ours, plain):
        model.lm_head.register_forward_hook(hook)
    same_step(ours, plain, batch, deferred=deferred)


def test_logits_that_a_hook_kept_are_independent_of_the_final_ones(pair, batch):
    ours, plain = pair("gemma2")
    kept = []
    ours.lm_head.register_forward_hook(lambda head, args, logits: kept.append(logits))
    first, second = ours(**batch).logits, ours(**batch).logits
    kept[0].detach().zero_()
    assert_close((first, second), (plain(**batch).logits,) * 2)
    ours.lm_head.weight.data *= 2
    with pytest.raises(StepscopeError, match="have changed"):
        kept[1].sum()


def test_a_backward_hook_on_the_head_works_as_before(pair, same_step, batch):
    ours, plain = pair()
    for model in (ours, plain):
        model.lm_head.register_full_backward_pre_hook(lambda head, grads: (-grads[0],))
    same_step(ours, plain, batch, deferred=False)


def test_an_output_is_freed_without_the_garbage_collector(models, batch):
    gc.disable()
    try:
        output = models[0](**batch)
        output.loss.backward()
        hidden = weakref.ref(output.logits._call.hidden)
        del output
        assert hidden() is None
    finally:
        gc.enable()
