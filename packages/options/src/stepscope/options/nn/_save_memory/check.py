"""Running a model on a few tokens, to see what can be chunked and that nothing changes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stepscope.options.nn._save_memory.forwards import takes_tokens

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Outcome(NamedTuple):
    """A loss, the logits, and the gradient that has passed through every layer."""

    loss: Tensor
    logits: Tensor
    gradient: Tensor


@contextmanager
def _mode(block: nn.Module, training: bool) -> Iterator[None]:
    """Sets the flags directly, since some layers' `train` also merges weights."""
    before = {module: module.training for module in block.modules()}
    for module in before:
        module.training = training
    try:
        yield
    finally:
        for module, was_training in before.items():
            module.training = was_training


def _same_random_numbers(device: torch.device) -> Any:
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng([device], device_type=device.type)


def sample_batch(model: Any) -> dict[str, Tensor]:
    """Two short sequences, with one label that is ignored."""
    device = model.get_input_embeddings().weight.device
    vocabulary = model.config.get_text_config().vocab_size
    ids = (torch.arange(16, device=device).view(2, 8) * 7 + 5) % min(vocabulary, 97)
    labels = ids.flip(0)
    labels[0, 3] = -100
    return {"input_ids": ids, "labels": labels}


def outcome(model: Any, forward: Callable[[dict[str, Tensor]], Any]) -> Outcome:
    """Calls `forward` in evaluation mode. No weight gets a gradient, and no random state moves."""
    embedded: list[Tensor] = []

    def make_leaf(module: nn.Module, args: object, output: Tensor) -> Tensor:
        embedded.append(output.detach().requires_grad_())
        return embedded[-1].clone()

    with torch.inference_mode(False), torch.enable_grad(), _mode(model, training=False):
        batch = sample_batch(model)
        with (
            _same_random_numbers(batch["labels"].device),
            model.get_input_embeddings().register_forward_hook(make_leaf),
        ):
            loss, logits = forward(batch)[:2]
        if not embedded:
            raise ValueError("it never calls the module that get_input_embeddings returns")
        (gradient,) = torch.autograd.grad(loss, embedded[0])
        return Outcome(loss.detach(), logits.detach(), gradient)


@contextmanager
def recorded_calls(modules: Iterable[nn.Module]) -> Iterator[dict[nn.Module, Arguments]]:
    """The arguments of each module's latest call within the block."""
    calls: dict[nn.Module, Arguments] = {}

    def record(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls[module] = tuple(x.detach() if isinstance(x, Tensor) else x for x in args), kwargs

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        yield calls


def tolerance(model: nn.Module) -> float:
    """The relative error that rounding can explain, in the model's least precise type."""
    device = next(model.parameters()).device.type
    exact = (torch.float32, torch.float64)
    reduced = (
        any(weight.dtype not in exact for weight in model.parameters())
        or torch.is_autocast_enabled(device)
        or (device == "cuda" and torch.backends.cuda.matmul.allow_tf32)
    )
    return 0.1 if reduced else 1e-3


def difference(ours: Tensor, theirs: Tensor) -> float:
    """The relative error. It is NaN if either has one, so compare it with `<=`."""
    if ours.shape != theirs.shape:
        return torch.inf
    return float((ours.float() - theirs.float()).norm() / theirs.float().norm().clamp(min=1e-30))


def _attributes(block: nn.Module) -> list[object]:
    values = [value for module in block.modules() for value in vars(module).values()]
    return [*values, *block.buffers()]


def _mixes_tokens_in_training(block: nn.Module, args: tuple[Tensor, ...]) -> bool:
    """Whether changing every other token changes the rest. Each run gets the same dropout."""
    shape = args[0].shape[:-1]
    kept = torch.arange(shape.numel(), device=args[0].device).view(shape) % 2 == 0
    outputs = []
    for scale in (1, -3):
        with _same_random_numbers(kept.device), _mode(block, training=True):
            output = block.forward(*[x.where(kept[..., None], x * scale) for x in args])
        outputs.append(output[kept])
    return not difference(*outputs) <= 1e-5


def _depends_on_the_chunks(block: nn.Module, args: tuple[Tensor, ...], whole: Tensor) -> bool:
    ones = (None,) * (args[0].dim() - 2)
    chunks = zip(*[torch.split(x.flatten(0, -2), 3) for x in args], strict=True)
    parts = [block.forward(*[x[ones].clone() for x in chunk]).flatten(0, -2) for chunk in chunks]
    return not difference(torch.cat(parts), whole.flatten(0, -2)) <= tolerance(block)


def why_not_token_wise(block: nn.Module, call: Arguments | None) -> str | None:
    """The reason that `block` cannot run in chunks and be recomputed, or None if it can."""
    if call is None:
        return "did not run on text"
    args, kwargs = call
    if not takes_tokens(args, kwargs):
        return "takes more than a row for each token"
    buffers = {buffer: buffer.clone() for buffer in block.buffers()}
    try:
        with torch.no_grad(), _same_random_numbers(args[0].device), _mode(block, training=False):
            whole = block.forward(*[x.clone() for x in args])
            if not isinstance(whole, Tensor) or whole.shape[:-1] != args[0].shape[:-1]:
                return "returns more than a row for each token"
            before = _attributes(block)
            if _mixes_tokens_in_training(block, args) or _depends_on_the_chunks(block, args, whole):
                return "does not treat each token alone"
            after = _attributes(block)
            if list(map(id, before)) != list(map(id, after)) or not all(
                torch.equal(buffer, saved) for buffer, saved in buffers.items()
            ):
                return "keeps state from call to call"
    except Exception as error:
        return f"fails on a chunk ({error})"
    finally:
        for buffer, saved in buffers.items():
            buffer.data.copy_(saved)
    return None
