"""Peeling wrappers off a function, layer by layer, without importing their frameworks."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from sphinx.errors import ConfigError
from sphinx.util import logging

from stepscope.docs._ufuncs import function_behind_ufunc

logger = logging.getLogger(__name__)

Rule = str | Callable[[Any], object]


def _inside_custom_op(op: Any) -> object:
    function = op._init_fn
    if getattr(function, "__module__", None) == "torch._library.triton":
        return inspect.getclosurevars(function).nonlocals["fn"]  # `triton_op` adds a bare closure.
    return function


# The wrappers that do not set `__wrapped__`. Those of numba, jax and functools do.
BUILT_IN_RULES: Mapping[str, Rule] = {
    "triton.runtime.jit.KernelInterface": "fn",
    "triton.runtime.jit.ConstexprFunction": "fn",
    "torch.jit.ScriptFunction": "_torchdynamo_inline",
    "torch._library.custom_ops.CustomOpDef": _inside_custom_op,
}
_JITCLASS = "numba.experimental.jitclass.base.JitClassType"
MOST_LAYERS = 64  # Ends a cycle, and a proxy that answers every name with another proxy.


def is_mock(value: object) -> bool:
    """Whether `autodoc_mock_imports` made `value`."""
    return hasattr(type(value), "__sphinx_mock__")


def class_as_written(value: Any) -> Any:
    """The class under numba's `jitclass`, which makes a subclass of it. Any other value stays."""
    is_compiled = isinstance(value, type) and dotted_name(type(value)) == _JITCLASS
    return value.__bases__[0] if is_compiled else value


def dotted_name(named: Any) -> str:
    return f"{named.__module__}.{named.__qualname__}"


class Peeler:
    """Finds what a wrapper wraps, by the built-in rules and those of `stepscope_wrappers`."""

    def __init__(self, rules: Mapping[str | type, Rule]) -> None:
        self._rules = dict(BUILT_IN_RULES)
        for kind, rule in rules.items():
            named = isinstance(kind, type) or (isinstance(kind, str) and "." in kind)
            if not named or not (isinstance(rule, str) or callable(rule)):
                raise ConfigError(
                    f"stepscope_wrappers has the entry {kind!r}: {rule!r}. It must map a class, "
                    "or its dotted name, to the attribute that holds the function: "
                    '{"mylib.Kernel": "fn"}.'
                )
            self._rules[kind if isinstance(kind, str) else dotted_name(kind)] = rule
        self._rule_for: Callable[[type], Rule | None] = functools.cache(self._find_rule)

    def layers(self, value: object, owner: object = None) -> list[Any]:
        """`value` and all that it wraps, outermost first. Empty unless a function is innermost.

        `owner` is the module or class in which `value` was found.
        """
        layers: list[Any] = []
        while callable(value) or self._rule_for(type(value)):
            if isinstance(value, type) or len(layers) == MOST_LAYERS:
                break
            layers.append(value)
            value = self._inside(value, owner)
            if value is None:
                return layers if isinstance(layers[-1], FunctionType | BuiltinFunctionType) else []
        return []

    def _inside(self, layer: Any, owner: object) -> object:
        if isinstance(layer, FunctionType):
            return vars(layer).get("__wrapped__")
        if isinstance(layer, MethodType):
            return layer.__func__
        if is_mock(layer):
            return next(iter(getattr(layer, "__sphinx_decorator_args__", ())), None)
        if rule := self._rule_for(type(layer)):
            return _apply(rule, layer)
        if isinstance(layer, functools.partial):
            return layer.func
        if type(layer).__name__ == "ufunc" and isinstance(owner, ModuleType):
            return function_behind_ufunc(layer, owner)
        try:
            return layer.__wrapped__
        except Exception:  # A proxy's `__getattr__` may raise anything.
            return None

    def _find_rule(self, kind: type) -> Rule | None:
        for base in kind.__mro__:
            for name, rule in reversed(self._rules.items()):
                if name == dotted_name(base) or _already_imported(name) is base:
                    return rule
        return None


def _already_imported(name: str) -> object:
    """What a dotted name stands for, so that a rule can name a class as it is exported."""
    module, _, attribute = name.rpartition(".")
    return getattr(sys.modules.get(module), "__dict__", {}).get(attribute)


def _apply(rule: Rule, layer: object) -> object:
    try:
        return operator.attrgetter(rule)(layer) if isinstance(rule, str) else rule(layer)
    except Exception as error:
        logger.warning(
            f"cannot find the function inside a {dotted_name(type(layer))}: {error!r}. "
            "Name the attribute that holds it in stepscope_wrappers.",
            type="stepscope",
            subtype="wrapper",
            once=True,
        )
        return None
