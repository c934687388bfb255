"""Reading metrics: from tensors and nested containers to named numbers, text and counters."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from numbers import Number, Real
from pathlib import PurePath
from typing import Any

from tqdm import tqdm

from stepscope.core.plugin import Label, counter, is_recording

MOST_ELEMENTS = 100  # Of one vector or sequence. No line has room for more.

Reading = tuple[str, Number | str]


def is_array(value: object) -> bool:
    """Whether this is a tensor or array of any framework."""
    return hasattr(value, "ndim") and hasattr(value, "tolist")


def is_plain(value: object) -> bool:
    """Whether any thread may show this value at any time: it cannot change, and is on no device."""
    if type(value) in (tuple, list):  # A list that changes meanwhile does no harm.
        return all(map(is_plain, islice(value, MOST_ELEMENTS)))  # type: ignore[call-overload]
    return value is None or isinstance(value, int | float | str | bytes | PurePath | Number)


def flatten(
    name: str,
    value: Any,
    is_tensor: Callable[[object], bool],
    describe: Callable[[Any], str | None],
) -> Iterator[Reading]:
    """Each number and string within `value`, under ignite's names: `loss`, `loss_0`, `loss_kl`.

    A tensor is fetched from its device in one transfer. Any other kind of value is shown as
    `describe(value)`, unless that is None.
    """
    if isinstance(value, Number | str):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from flatten(f"{name}_{key}", item, is_tensor, describe)
    elif isinstance(value, Sequence):
        for index, item in enumerate(islice(value, MOST_ELEMENTS)):
            yield from flatten(f"{name}_{index}", item, is_tensor, describe)
        if len(value) > MOST_ELEMENTS:
            yield f"{name}_{MOST_ELEMENTS}", "..."
    elif is_tensor(value) and value.ndim <= 1:
        plain = (value[: MOST_ELEMENTS + 1] if value.ndim else value).tolist()
        yield from flatten(name, plain, is_tensor, describe)
    elif (text := describe(value)) is not None:
        yield name, text


def as_postfix(readings: Iterable[Reading]) -> str:
    """The text that tqdm's `set_postfix` makes of these."""
    return ", ".join(f"{name}={_as_text(value)}" for name, value in readings)


def _as_text(value: Any) -> str:
    try:
        return value.strip() if isinstance(value, str) else str(tqdm.format_num(value))
    except (TypeError, OverflowError):  # A fraction, or an integer beyond any float.
        return str(value)


def record(readings: Iterable[Reading], category: str) -> None:
    """Write the numbers among these to the recording, if there is one."""
    if is_recording():
        for name, value in readings:
            if isinstance(value, Real):
                with contextlib.suppress(OverflowError):
                    counter(_label(name, category), float(value))


@functools.lru_cache(maxsize=4096)
def _label(name: str, category: str) -> Label:
    return Label(name, domain="progress", category=category or None)
