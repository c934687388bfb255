"""Acting as the NVTX tool."""

import collections
import os
import subprocess

import pytest

from stepscope.core import read
from stepscope.profiling.plugin import capture_environment, phase_mirror


@pytest.fixture
def captured(python, out):
    def run(code):
        python(code, **capture_environment())
        return [event for process in read(out).processes for event in process.events()]

    return run


def test_nvtxs_ranges_and_ours_are_each_recorded_once(captured):
    events = captured("""
        from stepscope.profiling.plugin import phase_mirror
        import nvtx as nvidia
        assert phase_mirror() is None
        nvidia.push_range("before the recording")
        with record("out"), nvtx.annotate("ours"):
            with nvidia.annotate("theirs", "red", "lib", "io", 7):
                nvidia.mark("moment", payload=0.5)
            nvidia.end_range(nvidia.start_range("started"))
            nvidia.pop_range()
    """)
    assert [(*event.label, event.value) for event in events] == [
        ("moment", "", None, 0xFF0000FF, 0.5),
        ("theirs", "lib", "io", 0xFFFF0000, 7),
        ("started", "", None, 0xFF0000FF, None),
        ("ours", "", None, None, None),
    ]
    assert all(event.end for event in events[1:])


def test_a_range_ends_although_its_thread_got_its_python_name_meanwhile(captured):
    events = captured("""
        import nvtx as nvidia, threading
        with record("out"):
            work = nvidia.annotate("theirs")(nvtx.mark)
            (thread := threading.Thread(target=work, name="loader")).start()
            thread.join()
    """)
    assert (events[1].lane.thread_name, bool(events[1].end)) == ("loader", True)


@pytest.mark.needs("cc")
def test_a_native_library_is_recorded_from_its_own_threads(captured, build):
    events = captured(f"""
        import ctypes
        library = ctypes.CDLL({build("nvtx_caller", "-shared")!r})
        with record("out"):
            assert library.use_every_call() == 11
            library.use_threads()
    """)
    assert [event.label.name for event in events[:4]] == ["mark", "wide é中🚀", "narrow", "started"]
    assert (*events[4].label, events[4].value) == ("registered", "lib", "io", 0xFF112233, 0.5)
    assert all(event.end for event in events[1:])
    by_thread = collections.defaultdict(list)
    for event in events[5:]:
        by_thread[event.lane].append(event.label.name)
    assert list(by_thread.values()) == [[*(f"item {i}" for i in range(2000)), "outer"]] * 4


@pytest.mark.needs("cc")
def test_a_program_that_is_not_python_is_unharmed(build):
    env = os.environ | capture_environment()
    done = subprocess.run([build("nvtx_caller")], env=env, capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"unharmed\n", b"")


def test_a_python_that_never_imports_stepscope_is_unharmed(python):
    code = """
        import nvtx
        with nvtx.annotate("r", domain="lib", category="io"):
            nvtx.end_range(nvtx.start_range("s"))
        print("unharmed")
    """
    assert python(code, prelude="", **capture_environment()) == "unharmed\n"


def test_a_child_installed_elsewhere_uses_its_own_library(python):
    code = """
        from stepscope.profiling.plugin import prepare_capture
        prepare_capture()
        print(os.environ["NVTX_INJECTION64_PATH"])
    """
    printed = python(code, NVTX_INJECTION64_PATH="/elsewhere/stepscope/profiling/_native.abi3.so")
    assert printed.splitlines() == list(capture_environment().values())


def test_without_the_extension_capture_is_refused_with_the_reason(python):
    code = """
        from stepscope.profiling import plugin
        plugin.prepare_capture()
        try:
            plugin.capture_environment()
        except Exception as error:
            print(repr(error))
    """
    assert "StepscopeError('capturing NVTX" in python(code, STEPSCOPE_PURE_PYTHON="1")


def test_phases_are_not_mirrored_without_a_tool():
    assert phase_mirror() is None
