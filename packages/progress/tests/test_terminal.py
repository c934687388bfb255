import os
import signal
import subprocess
import sys

import pytest


def test_nested_bars_keep_ticking_and_clear_up(terminal):
    shell = terminal("""
        for epoch in bar(range(2), desc="epochs"):
            for step in bar(range(20), desc="steps", leave=False):
                time.sleep(0.002)
                if (epoch, step) == (1, 5):
                    sys.stdin.read()
    """)
    outer, inner = shell.wait_for(r"5/20 \[00:(?!00|01).* left")
    assert outer.startswith("epochs:  50%|██")
    assert inner.startswith("steps:  25%|██")
    (line,) = shell.finish()
    assert line.startswith("epochs: 100%")


def test_inner_bars_that_stay_end_up_above_the_outer_one(terminal):
    lines = terminal("""
        for epoch in bar(range(2), desc="epochs"):
            for step in bar(range(3), desc="steps"):
                pass
    """).finish()
    assert [line.split("|")[0] for line in lines] == ["steps: 100%"] * 2 + ["epochs: 100%"]


def test_log_lines_pass_above_the_bars_and_handlers_keep_their_levels(terminal):
    lines = terminal("""
        import threading
        from tqdm import tqdm
        handler = logging.StreamHandler()
        handler.setLevel(logging.WARNING)
        logging.basicConfig(level=logging.DEBUG, format="%(message)s", handlers=[handler])
        for epoch in bar(range(1), desc="epochs"):
            for step in (b := bar(range(3), leave=False, mininterval=0)):
                logging.info("hidden")
                logging.warning("log %d", step)
                thread = threading.Thread(target=logging.error, args=["thread"])
                thread.start()
                thread.join()
                b.write("ours")
                tqdm.write("theirs")
    """).finish()
    assert lines[:-1] == [x for n in range(3) for x in (f"log {n}", "thread", "ours", "theirs")]
    assert lines[-1].startswith("epochs: 100%")


def test_ctrl_c_closes_the_bar_before_the_traceback(terminal):
    shell = terminal("""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for step in bar(range(100)):
            while step == 3:
                time.sleep(0.01)
    """)
    shell.wait_for("3/100")
    shell.process.send_signal(signal.SIGINT)
    lines = shell.finish(-signal.SIGINT)
    assert lines[0].startswith("  3%|")
    assert lines[1].startswith("Traceback")
    assert lines[-1] == "KeyboardInterrupt"


@pytest.mark.parametrize(("columns", "rows"), [(2, 5), (12, 2), (0, 0)])
def test_a_tiny_or_sizeless_terminal_gets_one_line(terminal, columns, rows):
    code = """
        for step in (b := bar(range(50), desc="train", mininterval=0)):
            b.set(wide=list(range(1000)))
    """
    (line,) = terminal(code, columns, rows).finish()
    assert line.startswith("train: 100%"[: (columns or 80) - 1])


def test_it_follows_a_resize(terminal):
    shell = terminal("for step in bar(range(1)): sys.stdin.read()")
    shell.wait_for(r"0/1 .*it/s]")
    shell.resize(60)
    shell.wait_for(r"0/1 .*it/s]")
    assert len(shell.finish()[-1]) == 59


@pytest.mark.parametrize("env", [{"LC_ALL": "C"}, {"PYTHONIOENCODING": "ascii:strict"}])
def test_an_ascii_terminal_gets_ascii(terminal, env):
    code = "for step in bar(range(3), desc='époque', file=sys.stdout): pass"
    (line,) = terminal(code, PYTHONUTF8="0", PYTHONCOERCECLOCALE="0", **env).finish()
    assert line.startswith("?poque: 100%|####")


def test_a_forked_child_leaves_the_bar_alone(terminal):
    code = """
        for step in bar(range(2)):
            if os.fork() == 0:
                sys.exit()
            os.wait()
    """
    (line,) = terminal(code, PYTHONWARNINGS="ignore").finish()
    assert "2/2" in line


def test_tqdms_variables_apply(terminal):
    assert terminal("print(sum(bar(range(4))))", TQDM_DISABLE="1").finish() == ["6"]


@pytest.mark.parametrize("mode", ["bar", "lines"])
def test_a_closed_pipe_changes_neither_the_run_nor_its_status(script, mode):
    reader, writer = os.pipe()
    os.close(reader)
    path = script(f"print(sum(bar(range(100), mode={mode!r}, mininterval=0)))")
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        [sys.executable, path], stdout=subprocess.PIPE, stderr=writer, env=env, check=False
    )
    os.close(writer)
    assert (done.returncode, done.stdout) == (0, b"4950\n")


POOL = """
    import multiprocessing
    from stepscope.progress import tqdm

    def work(number):
        options = dict(desc=f"worker {{number}}", position=number + 1, leave={leave})
        for _ in {kind}(range(40 + 20 * number), mininterval=0, **options):
            time.sleep(0.001)

    if __name__ == "__main__":
        with {kind}(total=4, desc="all") as jobs:
            with multiprocessing.get_context("{start}").Pool(4) as pool:
                for _ in pool.imap_unordered(work, range(4)):
                    jobs.update()
        print("end")
"""


@pytest.mark.parametrize("kind", ["bar", "tqdm"])
@pytest.mark.parametrize(("start", "leave"), [("fork", True), ("fork", False), ("spawn", True)])
def test_bars_in_a_process_pool_leave_no_stale_line(terminal, kind, start, leave):
    lines = terminal(POOL.format(kind=kind, start=start, leave=leave)).finish()
    *workers, whole, end = (line.split("|")[0] for line in lines)
    assert sorted(workers) == [f"worker {number}: 100%" for number in range(4) if leave]
    assert (whole, end) == ("all: 100%", "end")


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_process_map_takes_the_drop_in(terminal, start):
    code = f"""
        import multiprocessing
        from tqdm.contrib.concurrent import process_map
        from stepscope.progress import tqdm

        def work(count):
            return sum(tqdm(range(count), leave=False, position=1))

        if __name__ == "__main__":
            multiprocessing.set_start_method("{start}")
            print(process_map(work, [3, 4, 5], tqdm_class=tqdm, max_workers=2))
    """
    whole, result = terminal(code).finish()
    assert (whole[:5], result) == ("100%|", "[3, 6, 10]")


def test_log_lines_pass_above_the_drop_in_and_tqdms_own_bars_share_the_screen(terminal):
    lines = terminal("""
        import tqdm as real
        from stepscope.progress import tqdm, trange
        logging.basicConfig(format="%(message)s")
        for epoch in trange(2, desc="epochs"):
            logging.warning("log")
            for step in real.trange(1, desc="theirs", leave=False):
                for _ in trange(1, desc="ours", leave=False):
                    tqdm.write("write")
                    real.tqdm.write("real")
    """).finish()
    assert lines[:-1] == ["log", "write", "real"] * 2
    assert lines[-1].startswith("epochs: 100%|██")


def test_the_drop_in_follows_a_resize_unless_a_width_is_assigned(terminal):
    shell = terminal("""
        from stepscope.progress import tqdm
        with tqdm(total=1) as progress:
            sys.stdin.read()
        with tqdm(total=1) as progress:
            progress.ncols = 45
    """)
    shell.wait_for(r"0/1 .*it/s]")
    shell.resize(60)
    shell.wait_for(r"0/1 .*it/s]")
    assert [len(line) for line in shell.finish()] == [59, 45]


def test_tqdms_variables_apply_to_the_drop_in(terminal):
    code = "from stepscope.progress import trange; sum(trange(4))"
    (line,) = terminal(code, TQDM_NCOLS="50", TQDM_UNIT="x").finish()
    assert (len(line), line[-4:]) == (50, "x/s]")


def test_a_forked_child_leaves_the_drop_in_alone_and_still_counts(terminal):
    code = """
        from stepscope.progress import tqdm
        with tqdm(total=9, mininterval=0) as progress:
            if os.fork() == 0:
                progress.update(7)
                sys.exit(progress.n)
            progress.update(os.waitstatus_to_exitcode(os.wait()[1]) + 1)
    """
    (line,) = terminal(code, PYTHONWARNINGS="ignore").finish()
    assert "8/9" in line


@pytest.mark.parametrize("kind", ["bar", "tqdm"])
@pytest.mark.parametrize(
    ("ask", "prompt"), [("input('Go on?')", "Go on?"), ("breakpoint()", "(Pdb)")]
)
def test_the_ticker_does_not_draw_over_a_prompt(terminal, kind, ask, prompt):
    shell = terminal(f"""
        import threading
        from stepscope.progress import tqdm
        threading.Timer(1.5, os.write, [1, b" later"]).start()
        for _ in {kind}(range(1)):
            print()
            {ask}
    """)
    assert shell.wait_for("later")[-1].startswith(prompt)
