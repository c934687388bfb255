"""What is in force right now, published by one package and read by any other."""

from collections.abc import Callable

_providers: dict[str, Callable[[], object]] = {}


def provide_context(name: str, provider: Callable[[], object]) -> Callable[[], None]:
    """Publish `provider()` under `name`, and return a function that withdraws it.

    The provider is called on the reader's thread and task, so it may answer for either. It must
    be quick, and must not log. It returns None when it has nothing to say.
    """
    _providers[name] = provider

    def withdraw() -> None:
        if _providers.get(name) is provider:
            del _providers[name]

    return withdraw


def context() -> dict[str, object]:
    """All that is published now, such as ``{"step": 12, "options": {"amp": 0.3}}``."""
    answers = ((name, provider()) for name, provider in list(_providers.items()))
    return {name: value for name, value in answers if value is not None}
