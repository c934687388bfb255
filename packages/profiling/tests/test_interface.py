import copy
import gc
import inspect
import pickle
import subprocess
import sys
import weakref
from pathlib import Path

import nvtx as nvidia
import pytest

from stepscope.core import record

PACKAGE = Path(__file__).parents[1]
TYPED_SAMPLE = """
from typing import assert_type
from stepscope.profiling import annotate

@annotate
@annotate("named", color="red")
def twice(number: int) -> int:
    with annotate("block"):
        return 2 * number

assert_type(twice(1), int)
twice("1")  # type: ignore[arg-type]
"""
BAD_CALLS = [
    ("annotate(3)", TypeError, "message must be a string, not 3"),
    ("annotate('m', 'reddish')", ValueError, "color must be a CSS name.*not 'reddish'"),
    ("annotate('m', ['red'])", TypeError, "color must be"),
    ("annotate('m', colour='red')", TypeError, "unexpected keyword argument 'colour'"),
    ("annotate('m', message='m')", TypeError, "multiple values for argument 'message'"),
    ("annotate('m')(3)", TypeError, "decorates functions, methods and classes, not 3"),
    ("mark('m', -1)", ValueError, "color must be"),
    ("mark(*'abcdef')", TypeError, "from 0 to 5 positional arguments but 6"),
    ("push_range('m', domain=3)", TypeError, "domain must be a string"),
    ("push_range('m', category=1.0)", TypeError, "category must be a string or an integer"),
    ("pop_range(3)", TypeError, "domain must be a string"),
    ("start_range('m', category=2**32)", ValueError, "category must be from 0"),
    ("end_range('m')", TypeError, "what start_range"),
    ("counter('c', '3')", TypeError, "'c' must be one real number, not '3'"),
    ("counter(None, 3)", TypeError, "name must be a string"),
    ("get_domain('d').mark('m')", TypeError, "message="),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS)
def test_bad_arguments_fail_alike_whoever_listens(nvtx, recorded, call, error, message):
    with pytest.raises(error, match=message):
        eval(call, dict(vars(nvtx)))
    with recorded() as events, pytest.raises(error, match=message):
        eval(call, dict(vars(nvtx)))
    assert events == []


@pytest.mark.parametrize(
    "name",
    ["annotate", "mark", "push_range", "pop_range", "start_range", "end_range", "get_domain"],
)
def test_signatures_are_nvtxs(nvtx, name):
    def parameters(module):
        signature = inspect.signature(getattr(module, name))
        return [(each.name, each.kind, each.default) for each in signature.parameters.values()]

    assert parameters(nvtx) == parameters(nvidia)
    function = getattr(nvtx, name)
    assert inspect.isroutine(function)
    assert function.__doc__
    assert pickle.loads(pickle.dumps(function)) is function


def test_an_annotation_pickles_with_all_its_fields(nvtx):
    fields = ("m", "red", "lib", "io", [1])
    annotation = nvtx.annotate.__call__("m", "red", "lib", payload=[1], category="io")
    for twin in (pickle.loads(pickle.dumps(annotation)), copy.deepcopy(annotation)):
        assert repr(twin) == f"annotate{fields}"


def test_nvtx_disable_makes_everything_a_no_op(nvtx, python):
    code = """
        with record("out"), nvtx.annotate("r"):
            nvtx.mark("m"), nvtx.counter("c", 1), nvtx.push_range("p")
            nvtx.pop_range(), nvtx.pop_range(), nvtx.end_range(nvtx.start_range("s"))
        print(nvtx.enabled(), nvtx.annotate(len) is nvtx.annotate("x")(len) is len)
        print([event for each in read("out").processes for event in each.events()])
    """
    assert python(code, NVTX_DISABLE="1").split() == ["False", "True", "[]"]


@pytest.mark.parametrize("value", ["0", ""])
def test_nvtx_disable_of_zero_or_nothing_does_not_disable(python, value):
    assert python("print(nvtx.enabled())", NVTX_DISABLE=value) == "True\n"


def test_using_it_imports_no_framework_and_hooks_nothing(nvtx, python):
    code = """
        import sys
        finders = list(sys.meta_path)
        import stepscope.profiling as nvtx, stepscope.core
        with stepscope.core.record("out"), nvtx.annotate("r", "tomato"):
            nvtx.mark("m", "#102030")
        print({"numpy", "nvtx", "torch", "matplotlib", "asyncio"} & set(sys.modules))
        print(finders == sys.meta_path)
    """
    assert python(code, prelude="").split() == ["set()", "True"]


def test_tasks_are_told_apart_when_asyncio_is_imported_late(nvtx, python):
    code = """
        import stepscope.profiling as nvtx
        from stepscope.core import read, record
        with record("out"), nvtx.annotate("before"):
            import asyncio
            asyncio.run(nvtx.annotate(asyncio.sleep)(0))
        print(*(bool(event.lane.task) for event in read("out").processes[0].events()))
    """
    assert python(code, prelude="") == "True False\n"


@pytest.mark.full
@pytest.mark.needs("mypy")
def test_a_type_checker_sees_through_the_decorators(tmp_path):
    (sample := tmp_path / "sample.py").write_text(TYPED_SAMPLE)
    command = ["mypy", f"--cache-dir={tmp_path}", sample]
    subprocess.run(command, cwd=PACKAGE.parents[1], check=True)


def exercise(nvtx, rounds, name, payload):
    decorated = nvtx.annotate(name)(lambda: None)
    for _ in range(rounds):
        with nvtx.annotate(name), nvtx.annotate(name, domain=name, payload=payload):
            nvtx.push_range(name, payload=payload)
            decorated()
            nvtx.pop_range()
            nvtx.end_range(nvtx.start_range(name))


@pytest.mark.parametrize("rounds", [2_000, pytest.param(2_000_000, marks=pytest.mark.full)])
def test_ranges_leak_no_references_or_memory(nvtx, out, rounds):
    name, payload = "".join(["lea", "k"]), 1234.5

    def census():
        gc.collect()
        counted = (name, payload, nvtx.annotate(name))
        return [sys.getrefcount(each) for each in counted], sys.getallocatedblocks()

    with record(out, max_event_mib=8):
        exercise(nvtx, 100, name, payload)
        references, blocks = census()
        exercise(nvtx, rounds, name, payload)
        assert census()[0] == references
        assert census()[1] - blocks < 500


def test_formatted_names_hold_bounded_memory_and_spare_open_ranges(nvtx, recorded):
    gc.collect()
    before = sys.getallocatedblocks()
    with recorded() as events, nvtx.annotate("outer"):
        for number in range(40_000):
            nvtx.annotate(f"item {number}")
    assert sys.getallocatedblocks() - before < 80_000
    assert events[0].end


def test_a_cycle_through_a_payload_is_collected(nvtx):
    class Owner:
        pass

    owner = Owner()
    owner.annotation = nvtx.annotate("r", payload=owner)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


def test_the_recorders_header_is_cores():
    ours, cores = (
        each / "native" / "stepscope_recorder.h" for each in (PACKAGE, PACKAGE.parent / "core")
    )
    assert ours.read_bytes() == cores.read_bytes()


def test_annotate_serves_as_the_class_that_it_is_in_nvtx(nvtx, recorded):
    class Library(nvtx.annotate):
        def __init__(self, message=None):
            super().__init__(message, domain="lib")

    with recorded() as events, Library("block") as entered:
        Library()(len)("")
    assert [event.label[:2] for event in events] == [("len", "lib"), ("block", "lib")]
    assert type(entered) is Library
    candidates = (entered, nvtx.annotate("x"), nvtx.annotate(payload=1), "x")
    assert [isinstance(each, nvtx.annotate) for each in candidates] == [True, True, True, False]
