"""Making the linear layers of an unmodified model obey scopes."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn

from stepscope.options._errors import OptionError, suggestion
from stepscope.options._scope import OptionsScope
from stepscope.options.nn._applied import Applied
from stepscope.options.nn._chunked import Chunked
from stepscope.options.nn._matmul import linear


def _is_conv1d(layer: nn.Module) -> bool:
    """Whether this is GPT-2's linear layer, whose weight is stored transposed."""
    kind = type(layer)
    return kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")


def _forward(layer: Any, transposed: bool, scopes: list[OptionsScope], input: Tensor) -> Tensor:
    if scopes:
        with scopes[0]._enterable():
            return _forward(layer, transposed, scopes[1:], input)
    return linear(input, layer.weight.t() if transposed else layer.weight, layer.bias)


def _scopes_of(layer: nn.Module) -> list[OptionsScope] | None:
    """The scopes that were applied to `layer`, outermost first."""
    forward = vars(layer).get("forward")
    if isinstance(forward, functools.partial) and forward.func is _forward:
        scopes: list[OptionsScope] = forward.args[2]
        return scopes
    return None


def _no_fast_path(layer: nn.Module, arguments: object) -> None:
    """Any hook stops a TransformerEncoderLayer from bypassing its layers with a fused kernel."""


def _block_fast_paths(model: nn.Module, changed: set[nn.Module], undo: ExitStack) -> None:
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer) and changed & set(module.children()):
            undo.enter_context(module.register_forward_pre_hook(_no_fast_path))


def _linear_layers(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    # Attention reads this layer's weight, and never calls it.
    uncalled = {m.out_proj for m in model.modules() if isinstance(m, nn.MultiheadAttention)}
    for name, module in model.named_modules(remove_duplicate=False):
        layer = module._whole if isinstance(module, Chunked) else module
        if layer not in uncalled and (isinstance(layer, nn.Linear) or _is_conv1d(layer)):
            yield name, layer


def _lineage(name: str) -> list[str]:
    """The name of a module, and of each module around it."""
    parts = name.split(".")
    return [".".join(parts[:length]) for length in range(len(parts) + 1)]


def _match(pattern: str, layers: dict[str, nn.Module]) -> list[str]:
    names = [name for name in layers if any(fnmatchcase(each, pattern) for each in _lineage(name))]
    if not names:
        hint = suggestion(pattern, {each for name in layers for each in _lineage(name)})
        some = ", ".join(map(repr, list(layers)[:5])) + (", ..." if len(layers) > 5 else "")
        raise OptionError(
            f"The pattern {pattern!r} matches no linear layer.{hint} "
            f"The model has {some or 'none'}."
        )
    for name in names:
        layer = layers[name]
        inherited = type(layer).forward is nn.Linear.forward or _is_conv1d(layer)
        if not inherited or ("forward" in vars(layer) and _scopes_of(layer) is None):
            raise OptionError(
                f"The pattern {pattern!r} matches {name!r}, a {type(layer).__name__} with its own "
                "forward, which would be lost. Narrow the pattern, or call "
                "stepscope.options.nn.linear in that forward."
            )
    return names


def _attach(layer: nn.Module, scope: OptionsScope, undo: ExitStack) -> None:
    scopes = _scopes_of(layer)
    if scopes is None:
        scopes = []
        # Not a closure: a partial follows the layer through deepcopy and pickle.
        layer.forward = functools.partial(_forward, layer, _is_conv1d(layer), scopes)
    scopes.append(scope)
    undo.callback(_detach, scopes, layer, scope)


def _detach(scopes: list[OptionsScope], layer: nn.Module, scope: OptionsScope) -> None:
    del scopes[len(scopes) - 1 - scopes[::-1].index(scope)]
    # If a library has since wrapped our forward, it stays, and acts as an ordinary layer's.
    if not scopes and _scopes_of(layer) is scopes:
        del layer.forward


def apply(model: nn.Module, scopes: Mapping[str, OptionsScope]) -> Applied:
    """Make linear layers of `model` run through `linear`, each inside its scopes::

        apply(model, {"lm_head": OptionsScope(serial_factor=8), "*.mlp": OptionsScope(amp=0.1)})

    A key is a shell-style pattern for names in `model.named_modules()`. It takes in each
    `nn.Linear` and Hugging Face `Conv1D` at or below a match. Where patterns overlap, the later
    scope nests inside the earlier.

    Raises `OptionError`, and changes nothing, if a pattern matches no linear layer, or matches one
    that has its own `forward`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"apply takes a torch.nn.Module, not {model!r}")
    if not isinstance(scopes, Mapping):
        raise TypeError(f"apply takes a dict such as {{'*': scope}}, not {scopes!r}")
    for pattern, scope in scopes.items():
        if not isinstance(pattern, str) or not isinstance(scope, OptionsScope):
            raise TypeError(f"apply maps patterns to OptionsScopes, not {pattern!r} to {scope!r}")
    layers = dict(_linear_layers(model))
    matches = {pattern: _match(pattern, layers) for pattern in scopes}

    undo = ExitStack()
    for pattern, names in matches.items():
        for layer in {layers[name] for name in names}:
            _attach(layer, scopes[pattern], undo)
    changed = {name: layers[name] for names in matches.values() for name in names}
    _block_fast_paths(model, set(changed.values()), undo)
    summary = f"<Applied to {len(changed)} layer{'' if len(changed) == 1 else 's'}>"
    return Applied(_layers=tuple(changed), _undo=undo.close, _summary=summary)
