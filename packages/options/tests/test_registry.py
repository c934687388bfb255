import enum
import inspect
import logging
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from stepscope.core import StepscopeError, get_logger
from stepscope.options import REGISTRY, OptionError, OptionsScope

BUILT_IN = ["amp", "partialtype", "serial_factor", "serial_mode", "memory_budget"]


def python(code, **variables):
    command = [sys.executable, "-c", f"from stepscope.options import *\n{code}"]
    return subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, check=False
    )


def test_built_in_options_default_to_none():
    assert [REGISTRY.get(name) for name in BUILT_IN] == [None] * 5
    assert REGISTRY.get("logger") is get_logger("options")


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("amp", 1, 1.0),
        ("amp", " 0.25 ", 0.25),
        ("amp", "25 %", 0.25),
        ("partialtype", "Float", "float"),
        ("serial_factor", "6\r", 6),
        ("serial_mode", "Output-Channels", "output_channels"),
        ("serial_mode", "None", "none"),
        ("memory_budget", "256MiB", 256 << 20),
        ("memory_budget", "256 MiB", 256 << 20),
        ("memory_budget", "256\N{NO-BREAK SPACE}mib", 256 << 20),
        ("memory_budget", "256mb", 256_000_000),
        ("memory_budget", "1.5G", 1_500_000_000),
        ("memory_budget", "4096 bytes", 4096),
        ("memory_budget", 1e9, 10**9),
    ],
)
def test_values_work_as_people_type_them(name, typed, value):
    REGISTRY.update(name, typed)
    assert repr(REGISTRY.get(name)) == repr(value)


@pytest.mark.parametrize(
    ("name", "values", "allowed"),
    [
        ("amp", [0, 1.5, float("nan"), "0,3", [0.3], 10**400], r"\(0, 1\]"),
        ("amp", [True, False, "true"], "not automatic mixed precision"),
        ("partialtype", ["double", 16], "'half', 'float'"),
        ("serial_factor", [0, -1, 2.5, True, "six", "inf"], "positive integer"),
        ("serial_mode", ["rows"], "'none', 'input_channels', 'reducing_dim', 'output_channels'"),
        ("memory_budget", [0, 0.5, True, "MiB", "1,5GB", "2 parsecs", "inf", "1ii"], "256MiB"),
        ("logger", ["stepscope"], "Logger"),
    ],
)
def test_a_bad_value_names_what_is_allowed_and_changes_nothing(name, values, allowed):
    before = REGISTRY.explain(name)
    for value in values:
        with pytest.raises(OptionError, match=f"{name} cannot be .*{allowed}"):
            REGISTRY.update(name, value)
        with pytest.raises(OptionError, match=allowed):
            OptionsScope(**{name: value})
    assert REGISTRY.explain(name) == before


@pytest.mark.parametrize(
    "use",
    [
        REGISTRY.get,
        REGISTRY.explain,
        lambda name: REGISTRY.update(name, 2),
        lambda name: OptionsScope(**{name: None}),
    ],
)
def test_an_unknown_name_suggests_the_nearest(use):
    with pytest.raises(StepscopeError, match="Did you mean 'serial_factor'"):
        use("serial_factr")
    with pytest.raises(ValueError, match="The options are amp, logger"):
        use("zzz")


def test_explain_gives_each_layer_and_its_place(monkeypatch):
    monkeypatch.setenv("STEPSCOPE_OPTION_DROPOUT", "0.2")
    line = inspect.currentframe().f_lineno
    dropout = REGISTRY.register("dropout", 0.1, description="Share of units dropped")
    REGISTRY.update("dropout", 0.3)
    with OptionsScope(dropout=0.4), OptionsScope(amp=0.5):
        explanation = REGISTRY.explain("dropout")
        assert dropout.get() == explanation.value == 0.4
    assert explanation.description == "Share of units dropped"
    assert str(explanation).splitlines() == [
        f"dropout = 0.4 (scope, {__file__}:{line + 3})",
        f"  overrides 0.3 (update, {__file__}:{line + 2})",
        "  overrides 0.2 (environment, STEPSCOPE_OPTION_DROPOUT)",
        f"  overrides 0.1 (default, {__file__}:{line + 1})",
    ]
    REGISTRY.update("dropout", None)
    assert dropout.get() == 0.2


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@pytest.mark.parametrize(
    ("default", "keywords", "text", "value"),
    [
        (True, {}, "Off", False),
        (1, {}, " -3\r", -3),
        (1, {}, "", 1),
        (1.0, {}, '"2e-1"', 0.2),
        ("a", {}, "b c", "b c"),
        (Colour.RED, {}, "blue", Colour.BLUE),
        (None, {"type": Path}, "out", Path("out")),
        (None, {"type": lambda text: text.split(",")}, "a,b", ["a", "b"]),
        (8, {"choices": [8, 16]}, "16", 16),
        (0.5, {"type": float, "choices": [0.5, 1.0]}, "1", 1.0),
    ],
)
def test_a_variable_is_read_as_the_options_type(monkeypatch, default, keywords, text, value):
    monkeypatch.setenv("STEPSCOPE_OPTION_MINE", text)
    assert REGISTRY.register("mine", default, **keywords).get() == value


def test_a_wrong_variable_is_named_and_registers_nothing(monkeypatch):
    monkeypatch.setenv("STEPSCOPE_OPTION_LAYERS", "many")
    with pytest.raises(OptionError, match=r"STEPSCOPE_OPTION_LAYERS cannot be 'many'.*integer"):
        REGISTRY.register("layers", 2)
    with pytest.raises(OptionError, match="no option 'layers'"):
        REGISTRY.get("layers")


def test_built_in_options_read_their_variables_without_a_framework():
    code = "import sys; print(REGISTRY.get('memory_budget'), 'torch' in sys.modules)"
    done = python(
        code, STEPSCOPE_OPTION_MEMORY_BUDGET="1 KiB", STEPSCOPE_OPTION_PARTIAL_TYPE="half"
    )
    assert done.stdout == "1024 False\n"
    assert "Did you mean STEPSCOPE_OPTION_PARTIALTYPE?" in done.stderr
    assert "STEPSCOPE_OPTION_AMP cannot be '2'" in python("", STEPSCOPE_OPTION_AMP="2").stderr


def test_a_validator_refuses_by_returning_false_or_raising():
    def even(value):
        if value % 2:
            raise ValueError("it must be even")

    REGISTRY.register("heads", 2, validator=even)
    rate = REGISTRY.register("rate", 0.1, validator=lambda p: p < 1, description="below 1")
    with pytest.raises(OptionError, match="heads cannot be 3: it must be even"):
        OptionsScope(heads=3)
    with pytest.raises(OptionError, match="below 1"):
        REGISTRY.update("rate", 2)
    with pytest.raises(OptionError, match="The default of odd"):
        REGISTRY.register("odd", 1, validator=even)
    with OptionsScope(rate=0):
        assert repr(rate.get()) == "0.0"


def test_a_function_default_allows_any_callable():
    activation = REGISTRY.register("activation", abs)
    with OptionsScope(activation=lambda x: 2 * x):
        assert activation.get()(-1) == -2
    with pytest.raises(OptionError, match="must be callable"):
        OptionsScope(activation="relu")


def test_only_the_same_option_can_be_registered_twice():
    REGISTRY.register("dropout", 0.1)
    REGISTRY.update("dropout", 0.5)
    assert REGISTRY.register("dropout", 0.1).get() == 0.5
    for name, default in [("dropout", 0.2), ("amp", None), ("logger", logging.root)]:
        with pytest.raises(OptionError, match="already an option"):
            REGISTRY.register(name, default)
    with pytest.raises(OptionError, match="lower-case identifier"):
        REGISTRY.register("drop-out", 0.1)


def test_a_type_checker_understands_handles_and_decorators(tmp_path, monkeypatch):
    api = pytest.importorskip("mypy.api")
    sample = """
from typing import assert_type
from stepscope.options import REGISTRY, OptionsScope, bind

assert_type(REGISTRY.register("a", 0.1).get(), float)
assert_type(REGISTRY.register("b", None, type=int).get(), int | None)
assert_type(REGISTRY.register("c", "x", choices=["x", "y"]).get(), str)

@OptionsScope(amp=0.5)
def double(x: int) -> int:
    return 2 * x

assert_type(bind(double)(1), int)
"""
    packages = Path(__file__).parents[2]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(
        "MYPYPATH", os.pathsep.join(str(packages / p / "src") for p in ("core", "options"))
    )
    report, _, status = api.run(
        ["--strict", "--follow-imports=silent", "--no-site-packages", "-c", sample]
    )
    assert status == 0, report


def test_a_handle_pickles_whatever_its_validator():
    handle = REGISTRY.register("depth", 1, validator=lambda depth: depth > 0)
    assert pickle.loads(pickle.dumps(handle)) is handle
