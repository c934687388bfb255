"""What the drop-in does that tqdm does not."""

import asyncio
import io
import subprocess
import sys
import threading
import weakref

import pytest

from stepscope.core import Counter, read, record
from stepscope.progress import bar, tqdm, trange


@pytest.fixture
def clock(one_clock):
    return one_clock


def test_it_leaves_no_thread_and_does_not_fix_the_start_method():
    code = """
import logging, multiprocessing, threading
from stepscope.progress import tqdm
for _ in tqdm("abc", mode="bar"):
    tqdm.write("text")
assert threading.active_count() == 1
assert "handle" not in vars(logging.StreamHandler)
multiprocessing.set_start_method("spawn")
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_iterable_is_started_once(out):
    class Loader:
        starts = 0

        def __iter__(self):
            self.starts += 1
            return iter("ab")

    assert list(tqdm(loader := Loader(), file=out)) == ["a", "b"]
    assert loader.starts == 1


def test_reversed_reverses(out):
    assert list(reversed(tqdm([1, 2, 3], file=out))) == [3, 2, 1]


def test_n_is_exact_in_a_fast_loop(out, clock):
    for step in (progress := trange(200_000, file=out, mode="bar")):
        assert progress.n == step
        clock.advance(2e-6)
    assert 4 <= len(out.frames) <= 7


def test_a_file_gets_a_line_each_30_s_whatever_is_called(out, clock):
    for step in (progress := trange(100, file=out, colour="red", position=2, mininterval=0)):
        progress.set_postfix(step=step)
        progress.set_description("train")
        progress.refresh()
        progress.clear()
        progress.display("status", pos=1)
        tqdm.write("", file=out, end="")
        clock.idle(1)
    text = out.getvalue()
    assert [line.split("| ")[1].split()[0] for line in text.splitlines()] == [
        f"{n}/100" for n in (30, 60, 90, 100)
    ]
    assert not {"\r", "\x1b"} & set(text)


def test_a_long_mininterval_spaces_lines_further_apart(out, clock):
    for step in (progress := trange(130, file=out, mininterval=60, bar_format="{n}")):
        progress.set_postfix(step=step)
        clock.idle(1)
    assert out.frames == ["60", "120", "130"]


def test_short_inner_bars_that_do_not_stay_print_nothing_and_the_outer_one_goes_on(out, clock):
    for _ in trange(1, desc="outer", file=out):
        for _ in range(70):
            for _ in trange(1, desc="inner", file=out, leave=False):
                clock.idle(1)
    assert [line[:5] for line in out.frames] == ["outer"] * 3


def test_a_long_inner_bar_speaks_for_both(out, clock):
    for _ in trange(1, desc="outer", file=out):
        for _ in trange(1, desc="inner", file=out, leave=False):
            clock.idle(70)
    assert [line[:5] for line in out.frames] == ["inner"] * 3 + ["outer"]


def test_other_ranks_draw_nothing_read_nothing_and_still_count(out, clock, scalar, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    reads = []
    with tqdm(total=50, desc="train", file=out, mode="bar") as progress:
        while progress.n < progress.total:
            clock.idle(2)
            progress.set_postfix(loss=scalar(1, reads))
            progress.update()
        assert progress.format_dict["rate"] == pytest.approx(0.5)
    assert (progress.desc, reads, out.getvalue()) == ("train", [], "")


def test_all_ranks_prints_tagged_lines(out, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    list(trange(2, file=out, all_ranks=True))
    assert out.getvalue().startswith("[rank 1] 100%")


def test_tensors_are_read_once_a_frame_on_the_loops_thread(out, clock, scalar):
    reads = []
    for step in (progress := trange(1024, file=out, mode="bar", mininterval=1)):
        progress.set_postfix(loss=scalar(step, reads), lr=0.5)
        assert progress.format_dict["n"] == step
        clock.advance(1 / 256)
    assert reads == [threading.current_thread()] * 4
    assert out.frames[-1].endswith("loss=1023, lr=0.5]")
    assert len(out.frames) < 15


def test_text_beside_a_tensor_shows_at_once(out, clock, scalar):
    reads = []
    for name in (progress := tqdm("abc", file=out, mode="bar")):
        progress.set_postfix(item=name, parts={"kl": [scalar(1, reads)]})
        assert out.frames[-1].endswith(f"item={name}, parts=?]")
    assert out.frames[-1].endswith("item=c, parts_kl_0=1]")


def test_in_slow_steps_a_tensor_shows_in_its_own_step(out, clock, scalar):
    with tqdm(total=3, file=out, mode="bar") as progress:
        for step in range(3):
            clock.advance(1)
            progress.update()
            progress.set_postfix(loss=scalar(step, []))
            assert out.frames[-1].endswith(f"loss={step}]")


def test_to_ask_for_the_text_reads_a_tensor_and_lets_go_of_it(out, clock, scalar):
    with tqdm(total=3, file=out) as progress:
        progress.set_postfix(loss=(value := scalar(0.25, [])))
        held = weakref.ref(value)
        del value
        assert progress.postfix == "loss=0.25"
        assert held() is None
        progress.set_postfix(loss=scalar(0.5, []))
        assert str(progress).endswith("loss=0.5]")
        progress.set_postfix(loss=scalar(0.75, []))
        progress.set_postfix_str("done")
    assert out.frames[-1].endswith("done]")


def test_the_ticker_moves_the_clock_and_reads_nothing(out, clock, scalar):
    reads = []
    for _ in (progress := trange(1, file=out, mode="bar")):
        progress.set_postfix(loss=scalar(1, reads))
        clock.idle(6)
        assert "[00:06<" in out.frames[-1]
        assert not reads


@pytest.mark.parametrize(
    "members",
    [{"monitor_interval": 0}, {"display": lambda self, *_, **__: self.sp(str(self))}],
)
def test_the_ticker_leaves_these_subclasses_alone(out, clock, members):
    with type("Mine", (tqdm,), members)(total=1, file=out, mode="bar"):
        clock.idle(5)
        assert len(out.frames) == 1


def test_an_explicit_miniters_holds_until_maxinterval(out, clock):
    with tqdm(total=900, miniters=500, file=out, mode="bar", bar_format="{n}") as progress:
        progress.update(3)
        clock.idle(9)
        assert out.frames == ["0"]
        clock.idle(1)
        assert out.frames == ["0", "3"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_it_recovers_when_fast_steps_turn_slow(out, clock, by_hand):
    with trange(200_005, file=out, mode="bar") as progress:
        for step in range(200_005) if by_hand else progress:
            if step > 200_000:
                assert f"{step}/200005" in out.frames[-1]
            clock.advance(2e-6) if step < 200_000 else clock.idle(1)
            if by_hand:
                progress.update()


def test_a_delayed_bar_that_the_ticker_drew_is_removed(out, clock):
    with tqdm(total=1, delay=2, leave=False, file=out, mode="bar"):
        tqdm.write("text", file=out)
        assert out.frames == ["text"]
        clock.idle(3)
        assert "0/1" in out.frames[-1]
    assert out.getvalue().endswith(" \r")


@pytest.mark.parametrize("outer", [tqdm, bar])
def test_an_inner_bar_shows_the_time_left_for_the_run(out, other_out, clock, outer):
    for epoch in outer(range(10), file=other_out):
        for step in trange(20, file=out, mode="bar"):
            if (epoch, step) in ((0, 10), (3, 5)):
                assert out.run_left() == pytest.approx(200 - epoch * 20 - step, abs=1)
            clock.advance(1)


def test_so_does_one_that_is_reset_within_one_that_is_counted_by_hand(out, other_out, clock):
    with trange(4, file=other_out) as epochs, tqdm(total=10, file=out, mode="bar") as steps:
        for _ in range(3):
            steps.reset()
            for _ in range(10):
                clock.advance(1)
                steps.update()
            epochs.update()
        assert out.run_left() == 10


def test_bars_that_wait_their_turn_or_run_side_by_side_forecast_nothing(out, clock):
    options = {"file": out, "mode": "bar"}
    with trange(1000, **options), tqdm(total=0, **options):
        for _ in zip(trange(9, **options), trange(9, **options), strict=True):
            clock.advance(1)
    assert not any(" run " in frame for frame in out.frames)


@pytest.mark.parametrize(("wait", "note"), [(3, " data wait 75%"), (0.01, "]")])
@pytest.mark.parametrize("is_async", [False, True])
def test_it_shows_the_share_of_time_spent_waiting_for_data(out, clock, wait, note, is_async):
    progress = tqdm((clock.advance(wait) for _ in range(9)), file=out)

    async def loop():
        return [clock.advance(1) async for _ in progress]

    asyncio.run(loop()) if is_async else [clock.advance(1) for _ in progress]
    assert out.frames[-1].endswith(note)


def test_a_format_may_use_the_notes(out, clock):
    loader = (clock.advance(1) for _ in range(9))
    list(tqdm(loader, file=out, bar_format="{data_wait} {run_remaining}"))
    assert out.frames == ["100% ?"]


def test_control_characters_stay_text(out):
    with tqdm(desc="a\x1b[2Jb", file=out, mode="bar") as progress:
        progress.set_postfix(text="x\r\ny")
    assert out.frames[-1].startswith(r"a\x1b[2Jb: ")
    assert r"text=x\r\ny" in out.frames[-1]


def test_a_closed_file_stops_nothing():
    file = io.StringIO()
    for _ in (progress := trange(5, file=file, mode="bar", mininterval=0)):
        file.close()
    assert progress.n == 5


def test_drawn_numbers_become_counters(out, clock, scalar, tmp_path):
    with record(tmp_path / "run"):
        for step in (progress := trange(2, desc="train", file=out, mode="bar")):
            clock.advance(1)
            progress.set_postfix(loss=scalar(step / 2, []), phase="warm")
    (process,) = read(tmp_path / "run").processes
    found = [(c.label.name, c.label.category, c.value) for c in process.events(Counter)]
    assert found == [("loss", "train", 0), ("loss", "train", 0.5)]


def test_a_wrong_mode_is_refused():
    with pytest.raises(ValueError, match=r"mode must be .* not 'line'"):
        tqdm("ab", mode="line")


@pytest.mark.parametrize("mode", ["bar", "lines"])
def test_the_ticker_leaves_alone_a_bar_that_is_full_or_not_begun(out, clock, mode):
    with tqdm("ab", file=out, mode=mode), tqdm(total=1, file=out, mode=mode) as full:
        full.update()
        before = out.getvalue()
        clock.idle(100)
        assert out.getvalue() == before


def test_a_cleared_bar_stays_away_until_it_is_refreshed(out, clock):
    with tqdm(total=1, file=out, mode="bar") as progress:
        progress.clear()
        clock.idle(5)
        assert len(out.frames) == 1
        progress.refresh()
        clock.idle(3)
        assert "[00:07<" in out.frames[-1] or "[00:08<" in out.frames[-1]


@pytest.mark.parametrize("mode", ["bar", "lines"])
def test_a_wrong_format_fails_at_once_as_in_tqdm(out, mode):
    with pytest.raises(KeyError, match="loss"):
        tqdm("ab", bar_format="{loss}", file=out, mode=mode)
