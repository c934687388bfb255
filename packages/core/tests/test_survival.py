import os
import shutil
import subprocess

import pytest

from stepscope.core import Range, read, record
from stepscope.core._writing.filesystem import can_map
from stepscope.core.plugin import Label, current_journal

DEATHS = ["os.kill(os.getpid(), 9)", "os._exit(1)", "import ctypes; ctypes.string_at(0)"]
FLOOD = """
with record("{}"):
    label, row = Label("x"), current_journal().table("many", {{"a": "q"}}, mapped=True)
    for number in range(150_000):
        mark(label, number)
        row(number)
print("went on")
"""


@pytest.mark.parametrize("death", DEATHS)
def test_everything_written_before_a_sudden_death_is_readable(recorder, python, out, death):
    done = python(f"""
        with record("out"):
            begin(Label("open"))
            for number in range(5000):
                begin(Label("x"), number)
                end(Label("x"))
            columns = {{"step": "I", "end": "q", "span": "f"}}
            append = current_journal().table("steps", columns, mapped=True)
            for number in range(1, 20_001):
                append(number, number, 0)
            if os.fork() == 0:
                sys.exit()
            os.wait()
            append(20_001, 20_001, 0)
            current_journal().note("last", words=1)
            {death}
    """)
    assert done.returncode != 0
    recording = read(out)
    (process,) = recording.processes
    *closed, last = process.events()
    assert [event.value for event in closed] == list(range(5000))
    assert [step.number for step in process.steps()] == list(range(1, 20_002))
    assert len(process.table("steps", last=3).rows) == 60
    assert (last.label.name, last.end) == ("open", None)
    assert (process.notes("last")[0]["words"], process.alive) == (1, False)
    assert recording.warnings == []


def test_a_busy_writer_can_be_read_live_and_killed_anywhere(recorder, storage, python, out):
    code = """
        with record("out"):
            label = Label("x")
            for number in range(10**9):
                mark(label, number)
                if number % 200 == 0:
                    time.sleep(0.001)
                if number == 5000:
                    time.sleep(0.6)
                    print(flush=True)
    """

    def check(alive):
        recording = read(out)
        found = [event.value for event in recording.processes[0].events()]
        assert found == list(range(len(found)))
        assert len(found) > 5000
        assert recording.processes[0].alive is alive
        assert recording.warnings == []

    with python(code, wait=False) as child:
        try:
            child.stdout.readline()
            for _ in range(3):
                check(alive=True)
        finally:
            child.kill()
    check(alive=False)


@pytest.mark.needs("unshare")
def test_a_full_disk_gives_one_warning(recorder, storage, python, tmp_path):
    (tmp_path / "small").mkdir()
    mount = 'mount -t tmpfs -o size=300k none small && exec "$@"'
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c", mount, "sh"]
    if subprocess.run([*prefix, "true"], cwd=tmp_path, check=False).returncode:
        pytest.skip("this system allows no private mounts")
    done = python(FLOOD.format("small/out"), prefix=prefix)
    assert (done.returncode, done.stdout) == (0, "went on\n")
    (warning,) = done.stderr.splitlines()
    assert "No space left on device" in warning


def test_a_limit_on_file_size_gives_one_warning(recorder, storage, python):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"
    done = python(limit + FLOOD.format("out"))
    assert (done.returncode, done.stdout) == (0, "went on\n")
    assert done.stderr.count("File too large") == 1


@pytest.mark.parametrize("more", [0, 20_000])
def test_a_deleted_directory_gives_one_warning(recorder, storage, out, caplog, more):
    with record(out):
        recorder.mark(Label("x"))
        current_journal()._flush()
        while out.exists():
            shutil.rmtree(out, ignore_errors=True)
        for _ in range(more):
            recorder.mark(Label("x"))
        current_journal().note("late")
    assert len(caplog.records) == 1
    assert f"stopped recording to {out}" in caplog.text
    assert not out.exists()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_children_get_their_own_files(recorder, storage, python, out, method):
    done = python(f"""
        import multiprocessing

        def work(name):
            for _ in range(1000):
                begin(Label(name))
                end(Label(name))

        if __name__ == "__main__":
            with record("out"):
                work("before")
                child = multiprocessing.get_context("{method}").Process(target=work, args=["child"])
                child.start()
                work("during")
                child.join()
    """)
    assert (done.returncode, done.stderr) == (0, "")
    parent, child = read(out).processes
    assert [e.label.name for e in parent.events(Range)] == ["before"] * 1000 + ["during"] * 1000
    assert [e.label.name for e in child.events(Range)] == ["child"] * 1000
    assert (parent.name, child.name) == ("main", "worker")


def test_a_signal_handler_may_write_in_the_middle_of_a_write(recorder, python, out):
    done = python("""
        import signal
        ticks = []
        signal.signal(signal.SIGALRM, lambda *_: ticks.append(mark(Label("tick"))))
        with record("out"):
            signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
            count = 0
            while len(ticks) < 100:
                count += 1
                mark(Label("work"))
            signal.setitimer(signal.ITIMER_REAL, 0)
            mark(Label("done"))
        print(count + len(ticks) + 1)
    """)
    assert sum(1 for _ in read(out).processes[0].events()) == int(done.stdout)


@pytest.mark.parametrize(("kind", "mapped"), [("ext4", True), ("nfs4", False), ("lustre", False)])
def test_only_local_file_systems_are_mapped(tmp_path, kind, mapped):
    device = tmp_path.stat().st_dev
    mounts = tmp_path / "mountinfo"
    mounts.write_text(
        f"36 25 {os.major(device)}:{os.minor(device)} / /x rw shared:1 - {kind} a rw\n"
    )
    assert can_map(str(tmp_path), str(mounts)) is mapped
