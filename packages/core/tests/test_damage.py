import json
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stepscope.core import StepscopeError, read, record
from stepscope.core._format.encoding import CHUNK_MAGIC
from stepscope.core.plugin import Label, begin, current_journal, end, mark


def contents(recording):
    found = set()
    for process in recording.processes:
        offset = process.clock_offset
        for event in process.events():
            times = getattr(event, "start", None) or event.time, getattr(event, "end", None)
            found.add((event.label, event.value, *(time and time - offset for time in times)))
        found |= {("note", note["number"]) for note in process.notes("n")}
        if table := process.table("t"):
            found |= set(struct.iter_unpack("<qI", table.rows))
    return found


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    directory = tmp_path_factory.mktemp("damage")
    with record(directory):
        append = current_journal().table("t", {"number": "q"})
        for number in range(2000):
            begin(Label(f"range {number % 7}"), number)
            mark(Label("mark"), f"text {number}")
            end(Label(f"range {number % 7}"))
            if number % 50 == 0:
                append(number)
                current_journal().note("n", number=number)
    files = sorted(path for path in directory.rglob("*.*") if path.is_file())
    return directory, files, contents(read(directory))


def after(sample, pick, change):
    """What is read with one file changed, less the ranges whose end was lost with it."""
    directory, files, whole = sample
    path = files[pick % len(files)]
    original = path.read_bytes()
    try:
        path.write_bytes(change(original))
        recording = read(directory)
        found = contents(recording)
    finally:
        path.write_bytes(original)
    starts = {(*item[:3], None) for item in whole}
    assert found <= whole | starts, "the reader made something up"
    return path, found & whole, recording.warnings


@given(pick=st.integers(0, 99), place=st.floats(0, 1), noise=st.binary(min_size=1, max_size=64))
def test_corruption_loses_only_what_it_touches_and_is_reported(sample, pick, place, noise):
    def corrupt(data):
        at = int(place * (len(data) - 1))
        return (data[:at] + noise + data[at + len(noise) :])[: len(data)]

    path, found, warnings = after(sample, pick, corrupt)
    assert len(found) > len(sample[2]) / 2
    if found != sample[2]:
        assert any(str(path) in warning for warning in warnings)


@given(pick=st.integers(0, 99), place=st.floats(0, 1))
def test_truncation_keeps_what_came_before_it(sample, pick, place):
    _, found, _ = after(sample, pick, lambda data: data[: int(place * len(data))])
    assert len(found) > len(sample[2]) / 3


@pytest.mark.parametrize("suffix", ["events", "rows", "notes"])
def test_a_cut_file_is_named_and_loses_only_its_last_record(python, out, caplog, suffix):
    python("""
        with record("out"):
            append = current_journal().table("t", {"number": "q"})
            for number in range(10):
                mark(Label("x"), number)
                append(number)
                current_journal().note("n", number=number)
    """)
    (path,) = out.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[:-3])
    assert len(contents(read(out))) == 29
    assert f"{path} is cut short" in caplog.text


def test_records_of_an_unknown_kind_are_skipped(out):
    with record(out):
        mark(Label("future"), "with a body")
        mark(Label("known"))
    (path,) = out.rglob("*.events")
    data = bytearray(path.read_bytes())
    chunk = data.index(CHUNK_MAGIC)
    data[data.index(b'"with a body"') - 16] = 0x80 | 100
    crc = zlib.crc32(data[chunk : chunk + 16] + data[chunk + 24 :])
    struct.pack_into("<I", data, chunk + 20, crc)
    path.write_bytes(data)
    assert [event.label.name for event in read(out).processes[0].events()] == ["known"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "recording.json").write_text(json.dumps({"stepscope_recording": 2}))
    with pytest.raises(StepscopeError, match=r"format 2.*upgrade"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "no readable recording.json"), ("no", "no such"), ("f", "is a file")]
)
def test_what_is_no_recording_is_refused(tmp_path, name, cause):
    (tmp_path / "f").touch()
    with pytest.raises(StepscopeError, match=f"is not a recording: .*{cause}"):
        read(tmp_path / name)
