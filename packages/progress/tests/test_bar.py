import io
import math
import subprocess
import sys
import threading
import weakref
from fractions import Fraction
from pathlib import Path

import pytest
from tqdm import tqdm

from stepscope.core import Counter, read, record
from stepscope.progress import bar


def test_importing_needs_no_framework_and_a_bar_leaves_nothing_behind():
    code = """
import logging, multiprocessing, sys, threading
from stepscope.progress import ProgressBar, bar
assert list(bar("abc", mode="bar")) == ["a", "b", "c"]
assert not {"torch", "ignite", "numpy"} & set(sys.modules)
assert threading.active_count() == 1
assert "handle" not in vars(logging.StreamHandler)
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_it_counts_finished_steps_from_zero(out, clock):
    seen = [out.frames[-1] for _ in bar(range(3), bar_format="{n}/{total}", **out.every_frame)]
    assert seen == ["0/3", "1/3", "2/3"]
    assert out.frames[-1] == "3/3"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"desc": "train", "ncols": 70, "ascii": True},
        {"unit": "B", "unit_scale": True, "unit_divisor": 1024, "total": 4096},
        {"initial": 2, "total": 10, "colour": "green", "postfix": {"lr": 0.001}},
        {"total": math.inf, "desc": "stream"},
        {"total": 2},
        {"bar_format": "{desc}: {n_fmt} {rate_fmt}", "postfix": "text"},
    ],
)
def test_the_last_frame_is_tqdms(out, other_out, clock, monkeypatch, options):
    monkeypatch.setattr("tqdm.std.time", clock)
    monkeypatch.setattr(tqdm, "monitor_interval", 0)
    for _ in bar(range(4), file=out, mode="bar", **options):
        clock.advance(2)
    for _ in tqdm(range(4), file=other_out, **options):
        clock.advance(2)
    assert out.frames[-1] == other_out.frames[-1]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_closes_it_at_the_true_count(out, error):
    def train():
        for step in (b := bar(range(100), file=out, mode="bar")):
            b.set(step=step)
            if step == 3:
                raise error

    with pytest.raises(error):
        train()
    assert "3/100" in out.frames[-1]
    assert "step=3" in out.frames[-1]
    assert out.getvalue().endswith("\n")


def test_a_bar_without_an_iterable_counts_updates(out, clock):
    with bar(total=10, **out.every_frame) as b:
        b.update(4)
        b.total = 20
        b.set_description("copy")
        b.update()
    b.update()
    assert (b.n, len(b)) == (5, 20)
    assert out.frames[-1].startswith("copy:  25%")


def test_it_can_be_looped_over_again(out):
    b = bar("ab", file=out)
    assert [list(b), list(b)] == [["a", "b"]] * 2
    assert ["2/2" in line for line in out.frames] == [True, True]


def test_a_generator_has_no_length_and_no_estimate(out, clock):
    b = bar((x for x in "abc"), bar_format="{n} {remaining}", **out.every_frame)
    with pytest.raises(TypeError, match="no length"):
        len(b)
    for _ in b:
        clock.advance(1)
    assert out.frames[-1] == "3 ?"


def test_values_are_read_for_frames_alone_on_the_loops_thread(out, clock, scalar):
    reads = []
    for step in (b := bar(range(1024), file=out, mode="bar", mininterval=1)):
        b.set(loss=scalar(step, reads))
        clock.advance(1 / 256)
    assert reads == [threading.current_thread()] * 4
    assert "loss=1023" in out.frames[-1]


def test_the_ticker_moves_the_clock_and_reads_nothing(out, clock, scalar):
    reads = []
    for _ in (b := bar(range(1), file=out, mode="bar")):
        b.set(loss=scalar(1, reads))
        clock.idle(7)
        assert "[00:07<" in out.frames[-1]
        assert not reads


def test_only_the_latest_value_is_held_and_only_until_it_is_drawn(out, clock, scalar):
    refs = []

    def offer():
        value = scalar(1, [])
        refs.append(weakref.ref(value))
        b.set(loss=value)

    with bar(total=9, file=out, mode="bar") as b:
        offer()
        offer()
        assert [ref() is None for ref in refs] == [True, False]
        clock.advance(1)
        b.update()
        assert refs[1]() is None
        offer()
    offer()
    assert not any(ref() for ref in refs)


@pytest.mark.parametrize("how", [{"disable": True}, {"disable": None}, {}])
def test_a_bar_that_draws_nothing_reads_nothing_and_still_counts(out, monkeypatch, how, scalar):
    monkeypatch.setenv("RANK", "0" if how else "1")
    reads = []
    for step in (b := bar(range(5), file=out, **how)):
        assert b.n == step
        b.set(loss=scalar(1, reads))
    assert (b.n, reads, out.getvalue()) == (5, [], "")


def test_set_adds_and_set_postfix_replaces(out):
    with bar(total=9, bar_format="{postfix}", **out.every_frame) as b:
        b.set(loss=0.123456, parts={"kl": [1, 2]})
        b.set(share=Fraction(1, 3), best=None)
        b.update()
        assert out.frames[-1].startswith(", loss=0.123, parts_kl_0=1, parts_kl_1=2, share=")
        assert out.frames[-1].endswith("best=None")
        b.set_postfix({"a": 1}, b=2)
    assert out.frames[-1] == ", a=1, b=2"


def test_an_unreadable_value_warns_once_and_the_loop_goes_on(out, scalar):
    def train():
        for _ in (b := bar(range(5), **out.every_frame)):
            b.set(loss=scalar(1, None), lr=2)

    with pytest.warns(UserWarning, match="cannot read 'loss'") as caught:
        train()
    assert len(caught) == 1
    assert "5/5" in out.frames[-1]
    assert "loss=?, lr=2" in out.frames[-1]


def test_control_characters_stay_text(out):
    for _ in (b := bar(range(1), desc="a\x1b[2Jb", file=out)):
        b.set(text="x\r\ny")
    (line,) = out.getvalue().splitlines()
    assert line.startswith(r"a\x1b[2Jb: ")
    assert r"text=x\r\ny" in line


def test_it_recovers_when_fast_steps_turn_slow(out, clock):
    for step in bar(range(100_020), file=out, mode="bar"):
        if step < 100_000:
            clock.advance(2e-6)
            continue
        if step > 100_000:
            assert f"{step}/100020" in out.frames[-1]
        if step == 100_010:
            assert "<00:10,  1.00" in out.frames[-1]
        clock.idle(1)


def test_off_a_terminal_it_prints_a_line_each_30_s_and_one_at_the_end(out, clock):
    for step in (b := bar(range(100), file=out, colour="red", leave=False)):
        b.set(step=step)
        clock.idle(1)
    text = out.getvalue()
    assert [line.split("| ")[1].split()[0] for line in text.splitlines()] == [
        f"{n}/100" for n in (30, 60, 90, 100)
    ]
    assert "step=59" in text.splitlines()[1]
    assert all(" " <= character <= "~" for character in text.replace("\n", ""))


def test_lines_go_on_during_a_long_step_from_the_innermost_bar(out, clock):
    for _ in bar(range(1), desc="outer", file=out):
        for _ in bar(range(1), desc="inner", file=out):
            clock.idle(70)
            assert [line[:5] for line in out.frames] == ["inner", "inner"]
    assert "[01:00<" in out.frames[1]


@pytest.mark.parametrize("mode", ["bar", "lines"])
def test_delay_hides_a_short_loop(out, clock, mode):
    for seconds in (1, 2):
        assert not out.frames
        for _ in bar(range(3), file=out, mode=mode, delay=5):
            clock.idle(seconds)
    assert "3/3" in out.frames[-1]


def test_a_closed_file_stops_nothing():
    file = io.StringIO()
    for _ in (b := bar(range(5), file=file, mode="bar", mininterval=0)):
        file.close()
        b.write("hello")
    assert b.n == 5


def test_drawn_numbers_become_counters(out, clock, tmp_path, scalar):
    with record(tmp_path / "run"):
        for step in (b := bar(range(8), desc="train", file=out, mode="bar", mininterval=1)):
            b.set(loss=scalar(step / 2, []), phase="warm")
            clock.advance(0.25)
    (process,) = read(tmp_path / "run").processes
    found = [(c.label.name, c.label.category, c.value) for c in process.events(Counter)]
    assert found == [("loss", "train", 1.5), ("loss", "train", 3.5)]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"mode": "line"}, ValueError, "mode must be .* not 'line'"),
        ({"descr": "x"}, TypeError, "unknown argument 'descr'"),
        ({"bar_format": "{loss}"}, ValueError, "bar_format='{loss}' cannot be filled in"),
    ],
)
def test_wrong_arguments_are_refused_at_once(options, error, message):
    with pytest.raises(error, match=message):
        bar(range(3), **options)


@pytest.mark.parametrize("name", ["total", "initial"])
def test_a_count_that_is_no_number_is_refused_and_harms_no_later_bar(out, name):
    with pytest.raises(TypeError, match=f"{name} must be an int or a float, not '5'"):
        bar(range(5), file=out, **{name: "5"})
    with bar(total=5, file=out) as counted, pytest.raises(TypeError, match="total must be"):
        counted.total = "5"
    assert list(bar(range(2), file=out)) == [0, 1]


def test_an_update_that_is_no_number_is_refused_and_the_bar_goes_on(out, scalar):
    with bar(total=5, file=out) as counted:
        with pytest.raises(TypeError, match="n must be an int or a float, not <"):
            counted.update(scalar(1, []))
        counted.update(2.5)
    assert "2.5/5" in out.frames[-1]


def test_an_infinite_total_may_be_assigned(out):
    with bar(total=5, **out.every_frame) as counted:
        counted.total = math.inf
        counted.update()
    assert out.frames[-1].startswith("1it ")


def test_values_can_be_cleared(out):
    for step in (steps := bar(range(2), **out.every_frame)):
        steps.set_postfix({} if step else {"loss": 1})
    assert "loss=1" in out.frames[1]
    assert "loss" not in out.frames[-1]


def test_set_postfix_and_set_description_show_the_item_that_is_worked_on(out, clock):
    for name in (b := bar("abc", file=out, mode="bar")):
        b.set_description(f"read {name}")
        b.set_postfix(item=Path(name))
        assert out.frames[-1].startswith(f"read {name}: ")
        assert out.frames[-1].endswith(f"item={name}]")
        clock.advance(1)


def test_in_a_fast_loop_the_ticker_shows_the_item_that_is_stuck(out, clock):
    for step in (b := bar(range(1000), file=out, mode="bar")):
        b.set_postfix(item=step)
        if step == 900:
            assert len(out.frames) < 30
            clock.idle(0.25)
            assert out.frames[-1].endswith("item=900]")


def test_a_long_step_shows_the_plain_values_that_were_set_in_it(out, clock, scalar):
    reads = []
    for name in (b := bar("ab", file=out, mode="bar")):
        b.set(item=name, loss=scalar(ord(name), reads))
        clock.idle(1)
        assert out.frames[-1].endswith("item=a]" if name == "a" else "item=b, loss=97]")
    assert len(reads) == 2


def test_set_postfix_reads_no_tensor_and_keeps_its_last_value_in_view(out, clock, scalar):
    reads = []
    for step in (b := bar(range(2), file=out, mode="bar")):
        b.set_postfix(loss=scalar(step + 5, reads), item=step)
        assert len(reads) == step
        clock.advance(1)
    assert any(frame.endswith("loss=5, item=1]") for frame in out.frames)


@pytest.mark.parametrize("options", [{"mode": "lines"}, {"mode": "bar", "delay": 5}])
def test_set_postfix_prints_no_line_and_ends_no_delay(out, clock, options):
    for name in (b := bar("abc", file=out, **options)):
        b.set_postfix(item=name)
        clock.idle(1)
        assert not out.frames
