"""Values as people type them, turned into the values that options hold.

A converter returns the clean value, or raises ValueError with what is allowed. Scopes are also
made inside compiled code, so these keep to what torch.compile traces: no regular expressions.
"""

import enum
import math
import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any

Converter = Callable[[Any], Any]

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_UNITS = {"": 1} | {
    prefix + binary: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for binary, base in (("", 1000), ("i", 1024))
}


def _number(value: object) -> float:
    """`value` as a float, or NaN, which fails every comparison, if it is no number."""
    if isinstance(value, bool) or not isinstance(value, (float, int, str, numbers.Real)):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


def _word(text: str) -> str:
    return text.strip().lower().replace("-", "_").replace(" ", "_")


def _boolean(value: object) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and _word(value) in _TRUTH:
        return _TRUTH[_word(value)]
    raise ValueError("it must be true or false")


def _integer(value: object) -> int:
    if type(value) is int:
        return value
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, str) and value.strip().removeprefix("-").replace("_", "").isdecimal():
        return int(value)
    raise ValueError("it must be an integer")


def _real(value: object) -> float:
    number = _number(value)
    if math.isnan(number):
        raise ValueError("it must be a number")
    return number


def count(value: object) -> int:
    if type(value) is int and value > 0:
        return value
    if not isinstance(value, float) and _number(value) >= 1 and _number(value) % 1 == 0:
        return int(_number(value))
    raise ValueError("it must be a positive integer")


def proportion(value: object) -> float:
    if type(value) is float and 0 < value <= 1:
        return value
    if isinstance(value, str) and value.strip().endswith("%"):
        number = _number(value.strip().removesuffix("%")) / 100
    else:
        number = _number(value)
    if 0 < number <= 1:
        return number
    allowed = "it must be a number in (0, 1]"
    if isinstance(value, bool) or (isinstance(value, str) and _word(value) in _TRUTH):
        allowed += (
            ". amp is the available memory proportion, not automatic mixed precision;"
            " for that, use torch.autocast"
        )
    raise ValueError(allowed)


def size(value: object) -> int:
    if isinstance(value, str):
        text = value.strip().lower().removesuffix("bytes").removesuffix("b")
        digits = text.rstrip("kmgti")
        number = _number(digits) * _UNITS.get(text[len(digits) :], math.nan)
    else:
        number = _number(value)
    if 1 <= number < math.inf:
        return round(number)
    raise ValueError("it must be a positive number of bytes, or a size such as '256MiB' or '1.5GB'")


def one_of(choices: Iterable[Any]) -> Converter:
    """A converter to one of `choices`, which text names in any case."""
    allowed = tuple(choices)
    names = [choice.name if isinstance(choice, enum.Enum) else choice for choice in allowed]
    spellings = {_word(str(name)): choice for name, choice in zip(names, allowed, strict=True)}
    message = f"it must be one of {', '.join(map(repr, names))}"

    def choose(value: object) -> Any:
        if value in allowed:
            return allowed[allowed.index(value)]
        if isinstance(value, str) and _word(value) in spellings:
            return spellings[_word(value)]
        raise ValueError(message)

    return choose


def of_type(kind: type | Converter) -> Converter:
    """The converter for a class. Any other callable is a converter already."""
    if not isinstance(kind, type):
        return kind
    scalars: dict[type, Converter] = {bool: _boolean, int: _integer, float: _real}
    if kind in scalars:
        return scalars[kind]
    if issubclass(kind, enum.Enum):
        return one_of(kind)

    def check(value: object) -> object:
        if isinstance(value, kind):
            return value
        if isinstance(value, str) and issubclass(kind, os.PathLike):
            return kind(value)  # type: ignore[call-arg]
        raise ValueError(f"it must be of type {kind.__name__}")

    return check


def _function(value: object) -> object:
    if callable(value):
        return value
    raise ValueError("it must be callable")


def declared(default: object, kind: Converter | None, choices: Iterable[Any] | None) -> Converter:
    """The converter for an option's type and choices. With neither, its default sets the type."""
    if choices is not None:
        convert, choose = of_type(kind or object), one_of(choices)
        return lambda value: choose(convert(value))
    if kind is not None:
        return of_type(kind)
    if callable(default):
        return _function
    return of_type(object if default is None else type(default))


def validated(convert: Converter, validator: Callable[[Any], object], rule: str) -> Converter:
    """`convert`, followed by a validator that raises or returns false. `rule` words its demand."""

    def check(value: object) -> object:
        value = convert(value)
        verdict = validator(value)
        if verdict is not None and not verdict:
            raise ValueError(f"its validator refuses that{f' ({rule})' if rule else ''}")
        return value

    return check
