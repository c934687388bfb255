"""Which hooks a change in how a module runs would disturb. The tables are torch's private ones."""

from typing import Any

from torch import nn


def comes_from(hook: Any, package: str) -> bool:
    function = getattr(hook, "func", hook)  # It may be a partial.
    return str(getattr(function, "__module__", "")).startswith(f"{package}.")


def _any_foreign(*tables: dict[int, Any]) -> bool:
    """Stepscope's own hooks only measure, and must not change how the model runs."""
    return any(not comes_from(hook, "stepscope") for table in tables for hook in table.values())


def has_backward_hooks(module: nn.Module) -> bool:
    return _any_foreign(module._backward_hooks, module._backward_pre_hooks)


def has_hooks_inside(block: nn.Module) -> bool:
    """Such a hook would see single chunks, and might be gone when they are recomputed."""
    return any(
        has_backward_hooks(module) or _any_foreign(module._forward_hooks, module._forward_pre_hooks)
        for module in list(block.modules())[1:]
    )
