"""What an attached NVTX tool receives."""

import pytest

from stepscope.core import read

pytestmark = pytest.mark.needs("cc")

WRITTEN_FOR_NVTX = """
    @nvtx.annotate(color="rapids", domain="lib", category="io", payload=7)
    def load():
        nvtx.mark("seen", payload=0.5, category=9)

    with nvtx.annotate("outer"):
        load()
        nvtx.push_range("pushed", 0x80123456, "lib", payload=[1, 2, 3])
        nvtx.pop_range("lib")
    nvtx.end_range(nvtx.start_range("started", "green"))
    domain = nvtx.get_domain("lib")
    domain.push_range(domain.get_event_attributes("direct", "red"), payload=1)
    domain.pop_range()
"""


def test_a_tool_gets_just_what_nvtx_would_send(nvtx, under_tool):
    calls = under_tool(WRITTEN_FOR_NVTX)
    assert calls == under_tool(WRITTEN_FOR_NVTX, prelude="import nvtx\n")
    assert len(calls) == 11
    assert calls[1:3] == [
        ("push", "lib", "load", "io", "007400ff", "7"),
        ("mark", "", "seen", "9", "000000ff", "0.5"),
    ]


def test_what_nvtx_would_refuse_arrives_and_is_recorded_once(nvtx, under_tool, out):
    calls = under_tool(r"""
        assert "nvtx" not in sys.modules
        with record("out"):
            for payload in (2**70, {"a": 1}, [[1], [2, 3]], None):
                with nvtx.annotate("a\ud800\0", "#ff6347", payload=payload):
                    pass
            nvtx.counter("depth", 3)
    """)
    assert calls == [
        *[("push", "", "a<U+D800><U+0000>", "0", "ffff6347", ""), ("pop", "")] * 4,
        ("sample", "", "depth", "3"),
    ]
    assert len(list(read(out).processes[0].events())) == 5


def test_tasks_do_not_swap_ranges(nvtx, under_tool):
    calls = under_tool("""
        async def work(name):
            with nvtx.annotate(name):
                await asyncio.sleep(0)

        async def main():
            await asyncio.gather(work("a"), work("b"))

        asyncio.run(main())
    """)
    assert [f"{call[0]} {call[2]}" for call in calls] == ["start a", "start b", "end a", "end b"]


def test_phases_reach_the_tool_and_not_the_recording(under_tool, out):
    calls = under_tool("""
        from stepscope.profiling.plugin import capture_environment, phase_mirror
        assert capture_environment() == {}
        show = phase_mirror()
        with record("out"):
            show(None), show("data"), show("forward"), show(None)
    """)
    assert [call[:3] for call in calls] == [
        (kind, "stepscope", phase) for phase in ("data", "forward") for kind in ("start", "end")
    ]
    assert not read(out).processes


def test_a_tool_gets_nothing_when_disabled(nvtx, under_tool):
    assert under_tool(WRITTEN_FOR_NVTX, NVTX_DISABLE="1") == []


def test_a_tool_that_is_missing_changes_nothing(nvtx, python, tmp_path):
    code = WRITTEN_FOR_NVTX + "    nvtx.counter('c', 1), print('done')"
    assert python(code, NVTX_INJECTION64_PATH=str(tmp_path / "gone.so")) == "done\n"
