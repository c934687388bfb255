"""Events for an attached NVTX tool, such as Nsight. Only this module imports nvtx."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from stepscope.core import get_logger
from stepscope.profiling._payloads import plain
from stepscope.profiling._style import CACHED, Style, portable

Action = Callable[[], object]


@functools.cache
def _package() -> Any:
    try:
        import nvtx  # type: ignore[import-untyped]
    except ImportError as error:
        get_logger("profiling").warning(
            "An NVTX tool is attached, but it will see no annotations: %s. Run `pip install nvtx`.",
            error,
        )
        return None
    return nvtx


@functools.cache
def _domain(name: str) -> Any:
    """nvtx's domain, or None if the tool has turned it off or did not load."""
    if (nvtx := _package()) is None:
        return None
    domain = nvtx.get_domain(portable(name) or None)
    return domain if isinstance(domain, nvtx.Domain) else None


def _attributes(domain: Any, style: Style, payload: object) -> Any:
    category = portable(style.category) if isinstance(style.category, str) else style.category
    attributes = domain.get_event_attributes(portable(style.name) or None, style.color, category)
    if payload is not None:
        # A payload that NVTX cannot hold, such as a ragged list, costs only itself.
        with contextlib.suppress(Exception):
            attributes.payload = _to_payload(payload)
    return attributes


def _to_payload(payload: object) -> object:
    """`payload` as a type that nvtx takes without a warning, or None."""
    if type(payload) in (int, float):
        return payload
    numpy = sys.modules.get("numpy")  # nvtx has imported it, if it is installed.
    if numpy is None or not isinstance(payload, numpy.ndarray):
        payload = plain(payload)
    for number in (int, float):
        if isinstance(payload, number):
            return number(payload)
    if numpy is not None and isinstance(payload, numpy.ndarray | list | tuple | bytes | str):
        array = numpy.asarray(payload)
        return None if array.dtype.hasobject else array
    return None


def _nothing() -> None:
    pass


def push_and_pop(style: Style, payload: object = None) -> tuple[Action, Action]:
    """The two calls of a range that nests on its thread. They can be made any number of times."""
    if (domain := _domain(style.domain)) is None:
        return _nothing, _nothing
    attributes = _attributes(domain, style, payload)
    return functools.partial(domain.push_range, attributes), domain.pop_range


def start(style: Style, payload: object = None) -> Action:
    """Start a range that may overlap others, and return the call that ends it."""
    if (domain := _domain(style.domain)) is None:
        return _nothing
    range_id = domain.start_range(_attributes(domain, style, payload))
    return functools.partial(domain.end_range, range_id)


def mark(style: Style, payload: object) -> None:
    if domain := _domain(style.domain):
        domain.mark(_attributes(domain, style, payload))


def sample(style: Style, value: float) -> None:
    if counter := _counter(style):
        counter.sample(value)


@functools.lru_cache(CACHED)
def _counter(style: Style) -> Any:
    domain = _domain(style.domain)
    return domain and domain.get_counter(portable(style.name), float)
