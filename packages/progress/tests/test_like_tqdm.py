"""Side by side with `tqdm.auto`: each program must give the same frames and the same result."""

import asyncio
import contextlib
import gc
import inspect
import io
import logging
import math
import threading
from collections import OrderedDict
from decimal import Decimal
from pathlib import Path

import pytest
import tqdm.auto
import tqdm.contrib.concurrent
import tqdm.contrib.itertools
import tqdm.contrib.logging

import stepscope.progress


class Screen(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def frames(text):
    """Each frame that differs from the one before it."""
    found = [part.rstrip() for part in text.replace("\x1b[A", "").replace("\n", "\r").split("\r")]
    found = [frame for frame in found if frame]
    return [frame for frame, before in zip(found, [None, *found], strict=False) if frame != before]


@pytest.fixture
def compare(one_clock, monkeypatch):
    """Run `program(tqdm, tick)` with each class, on a terminal. `tick()` takes two seconds."""
    monkeypatch.setenv("TERM", "xterm")

    def compare(program, view=frames):
        outcomes = []
        for kind in (tqdm.auto.tqdm, stepscope.progress.tqdm):
            screen = Screen()
            with contextlib.redirect_stderr(screen), contextlib.redirect_stdout(screen):
                result = program(kind, lambda seconds=2: one_clock.advance(seconds))
            outcomes.append((result, view(screen.getvalue())))
        assert outcomes[1] == outcomes[0]
        return outcomes[1]

    return compare


ARGUMENTS = {
    "desc": ["train", "ends with: ", "\x1b[31mred\x1b[0m", "\ttab", "époque"],
    "total": [10, 2, 0, 7.5, math.inf],
    "leave": [False, None],
    "file": [None],
    "ncols": [0, 30, 70],
    "mininterval": [0, 5, None],
    "maxinterval": [1, None],
    "miniters": [0, 1, 2, 2.5],
    "ascii": [True, False, " >="],
    "disable": [True, None],
    "unit": ["img"],
    "unit_scale": [True, 1000, 0.5],
    "dynamic_ncols": [True],
    "smoothing": [0, 1, None],
    "bar_format": ["{desc}: {n}/{total} {rate_inv_fmt}", "{l_bar}{bar:-3a}{r_bar}", "{elapsed_s}"],
    "initial": [1, 0.5],
    "position": [0, 2, -1],
    "postfix": [{"b": 0.123456, "a": "x"}, "text", ["any", {"thing": 1}]],
    "unit_divisor": [1024],
    "write_bytes": [False],
    "lock_args": [None],
    "nrows": [1, 5],
    "colour": ["green", "#00ff00"],
    "delay": [3, 100],
    "gui": [False],
}


def test_every_argument_and_member_of_tqdm_is_known():
    assert {*ARGUMENTS, "self", "iterable", "kwargs"} == {
        *inspect.signature(tqdm.std.tqdm.__init__).parameters
    }
    source = Path(__file__).read_text(encoding="utf-8")
    public = [name for name in dir(tqdm.auto.tqdm) if not name.startswith("_")]
    # `pandas` is tested with the frameworks, and `monitor` is the thread that the ticker replaces.
    assert {name for name in public if f".{name}" not in source} <= {"pandas", "monitor"}


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in ARGUMENTS.items() for value in values]
)
def test_each_argument(compare, name, value, by_hand):
    def program(tqdm, tick):
        with tqdm(range(5), **{name: value}) as bar:
            for step in range(5) if by_hand else bar:
                tick(2 + step % 2)
                if by_hand:
                    bar.update()
        return bar.n, bar.total, bar.leave, bar.pos, bar.disable

    compare(program)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, ARGUMENTS[name][0]) for name in ("desc", "total", "leave", "ascii", "unit")],
        *[(name, ARGUMENTS[name][0]) for name in ("unit_scale", "bar_format", "colour", "initial")],
        *[("ncols", 40), ("n", 3), ("postfix", "text"), ("mininterval", 5), ("miniters", 2)],
        *[("disable", True), ("total", None), ("pos", 1), ("smoothing", 0)],
    ],
)
def test_each_assigned_attribute(compare, name, value):
    def program(tqdm, tick):
        with tqdm(total=8) as bar:
            setattr(bar, name, value)
            results = [bar.refresh()]
            for _ in range(4):
                tick()
                results.append(bar.update())
        return results, bar.n, getattr(bar, name) == value

    compare(program)


def idiom(program):
    def test(compare):
        result, drawn = compare(program)
        assert drawn or result is not None

    return test


@idiom
def test_positional_arguments(tqdm, tick):
    return [tick() for _ in tqdm("abc", "desc", 6, False, None, 50, 0)]


@idiom
def test_attributes(tqdm, tick):
    with tqdm("abc", desc="d", postfix={"a": 1}) as bar:
        tick()
        bar.update()
        return tqdm_attributes(bar)


def tqdm_attributes(bar):
    names = "iterable desc total leave ncols nrows mininterval maxinterval miniters ascii disable "
    names += "unit unit_scale unit_divisor initial lock_args delay gui dynamic_ncols smoothing n "
    names += "dynamic_miniters bar_format postfix colour last_print_n pos"
    return {name: getattr(bar, name) for name in names.split()}


@idiom
def test_format_dict_and_str(tqdm, tick):
    with tqdm(total=4, desc="d") as bar:
        tick()
        bar.update()
        ours = ("notes", "run_remaining", "data_wait")
        fields = {name: value for name, value in bar.format_dict.items() if name not in ours}
        return fields, str(bar), bar.format_meter(**bar.format_dict)


@idiom
def test_descriptions_and_postfixes_show_at_once(tqdm, tick):
    for name in (bar := tqdm("abc")):
        bar.set_description(name)
        bar.set_postfix(OrderedDict(z=[1, 2], y=None), b=1234567.8, a=f" {name} ", c=True)
        tick()
        bar.set_description_str(name * 2)
        bar.set_postfix_str(f"file {name}")
        bar.set_postfix([("pairs", 1)], refresh=False)
        bar.set_description(refresh=False)
    return bar.desc, bar.postfix


@idiom
def test_a_postfix_object_that_is_changed_in_place(tqdm, tick):
    with tqdm(total=2, bar_format="{postfix[0]} {postfix[1][v]}", postfix=["a", {"v": 0}]) as bar:
        bar.postfix[1]["v"] = 5
        tick()
        bar.update()


@idiom
def test_update_with_any_number(tqdm, tick):
    with tqdm(total=10) as bar:
        for step in (3, -1, 0, 0.5, 20):
            tick()
            bar.update(step)
    with tqdm(total=Decimal(3), bar_format="{n}", smoothing=0, miniters=1, delay=9) as other:
        other.update(Decimal("0.5"))
    return bar.n, other.n, bar.update()


@idiom
def test_update_within_a_loop_over_the_bar(tqdm, tick):
    for _ in (bar := tqdm(range(3))):
        bar.update()
    return bar.n


@idiom
def test_reset_and_unpause(tqdm, tick):
    with tqdm(total=2) as bar:
        for total in (None, 3, 4):
            bar.reset(total)
            tick()
            bar.update()
            tick(100)
            bar.unpause()
            bar.start_t -= 60
            tick()
            bar.update()


@idiom
def test_clear_display_and_moveto(tqdm, tick):
    with tqdm(total=2) as bar:
        bar.clear()
        bar.display("second line", pos=1)
        bar.moveto(1)
        bar.moveto(-1)
        bar.sp("by hand")
        bar.fp.write("\rdirect")
        return bar.display(), bar.refresh(nolock=True), bar.display("far", pos=50)


@idiom
def test_write_and_external_write_mode(tqdm, tick):
    other = io.StringIO()
    for _ in (bar := tqdm(range(2))):
        tqdm.write("class")
        bar.write("no end", end="", nolock=True)
        bar.write("elsewhere", file=other)
        with tqdm.external_write_mode():
            print("printed")
        tick()
    return other.getvalue()


@idiom
def test_static_methods(tqdm, tick):
    file = io.StringIO()
    tqdm.status_printer(file)("text")
    return (
        *(tqdm.format_sizeof(123456, "B", 1024), tqdm.format_interval(3725), tqdm.format_num(1e-7)),
        *(tqdm.format_meter(1, 4, 2.0, prefix="p"), file.getvalue(), tqdm.monitor_interval),
    )


def test_len_bool_in_and_order(compare):
    compare(operators, view=lambda text: set(frames(text)))


def operators(tqdm, tick):
    with tqdm([1, 2]) as one, tqdm(total=0) as two, tqdm(iter("ab")) as three, tqdm() as four:
        for operation in (bool, len):
            with pytest.raises(TypeError):
                operation(four)
        sizes = len(one), len(two), len(three), bool(one), bool(two), bool(three)
        return sizes, 2 in one, 5 in one, one < two, one == two, len({one, two})


@idiom
def test_wrapattr(tqdm, tick):
    target = io.BytesIO()
    with tqdm.wrapattr(io.BytesIO(bytes(5000)), "read", total=5000, desc="in") as source:
        while chunk := source.read(2048):
            tick()
    with tqdm.wrapattr(target, "write", bytes=False) as sink:
        sink.write(b"abc")
    return chunk, target.getvalue()


@idiom
def test_write_bytes(tqdm, tick):
    class Binary(io.BytesIO):
        def isatty(self):
            return True

    for _ in tqdm(range(2), file=(file := Binary()), write_bytes=True):
        tick()
    return frames(file.getvalue().decode())


@idiom
def test_break_and_exceptions(tqdm, tick):
    for step in (first := tqdm(range(9))):
        tick()
        if step == 2:
            break
    with pytest.raises(ZeroDivisionError):
        list(second := tqdm(1 / x for x in (1, 0)))
    return first.n, first.disable, second.n, second.disable


@idiom
def test_a_second_loop_and_a_second_close_draw_nothing(tqdm, tick):
    bar = tqdm("ab")
    return list(bar), list(bar), bar.close(), bar.n


@idiom
def test_dropping_a_bar_closes_it(tqdm, tick):
    gc.disable()
    try:
        bar = tqdm(total=3)
        bar.update(2)
        del bar
        print("after")
    finally:
        gc.enable()


@idiom
def test_a_disabled_bar_takes_every_call(tqdm, tick):
    with tqdm("ab", disable=True, unknown=1) as bar:
        bar.set_description("d")
        bar.set_postfix(a=1)
        calls = bar.update(), bar.refresh(), bar.clear(), bar.unpause(), bar.reset(5)
        return calls, list(bar), bar.n, bar.total, bar.postfix, str(bar), bar.format_dict["rate"]


@idiom
def test_disable_none_off_a_terminal(tqdm, tick):
    return list(tqdm("ab", file=(file := io.StringIO()), disable=None)), file.getvalue()


@idiom
def test_an_unknown_argument(tqdm, tick):
    with pytest.raises(KeyError) as caught:
        tqdm("ab", descr="x")
    return caught.type, str(caught.value), len(tqdm._instances)


@idiom
def test_a_subclass_with_fields_and_methods_of_its_own(tqdm, tick):
    steps = []

    class Mine(tqdm):
        @property
        def format_dict(self):
            fields = super().format_dict
            return fields | {"double": fields["n"] * 2}

        def update(self, n=1):
            steps.append(n)
            return super().update(n)

    for _ in Mine(range(3), bar_format="{double}"):
        tick()
    return steps


@idiom
def test_a_subclass_with_a_display_of_its_own(tqdm, tick):
    shown = []

    class Mine(tqdm):
        def display(self, msg=None, pos=None):
            shown.append(self.n)

    for _ in Mine(range(3)):
        tick()
    return shown


@idiom
def test_locks(tqdm, tick):
    class Mine(tqdm):
        pass

    with tqdm.get_lock():
        tqdm.write("under the default lock")
    Mine.set_lock(lock := threading.RLock())
    results = []
    with Mine(total=2) as bar:
        with lock:
            thread = threading.Thread(
                target=lambda: results.append(bar.refresh(lock_args=(False,)))
            )
            thread.start()
            thread.join()
        results.append(bar.refresh(lock_args=(False,)))
    return results, Mine.get_lock() is lock


async def numbers():
    for number in range(3):
        await asyncio.sleep(0)
        yield number


@pytest.mark.parametrize("source", [numbers, lambda: "abc", lambda: iter("abc")])
def test_async_for(compare, source):
    async def loop(tqdm, tick):
        bar = tqdm(source())
        return [(item, bar.n, tick()) async for item in bar], bar.disable

    assert compare(lambda *given: asyncio.run(loop(*given)))[0][0][-1][1] == 3


@idiom
def test_gather_as_completed_and_send(tqdm, tick):
    def echo():
        while True:
            yield (yield)

    async def main():
        gathered = await tqdm.gather(*(asyncio.sleep(0, x) for x in "abc"), desc="all")
        done = [await each for each in tqdm.as_completed([asyncio.sleep(0, 1)])]
        with tqdm(echo()) as bar:
            await anext(bar)
            return gathered, done, bar.send("sent")

    return asyncio.run(main())


def last(text):
    return frames(text)[-1]


@pytest.mark.parametrize(
    "call",
    [
        lambda **kind: tqdm.contrib.tenumerate("abc", 1, **kind),
        lambda **kind: tqdm.contrib.tzip("abc", "xyz", **kind),
        lambda **kind: tqdm.contrib.tmap(str.upper, "abc", **kind),
        lambda **kind: tqdm.contrib.itertools.product("ab", "xy", **kind),
        lambda **kind: tqdm.contrib.concurrent.thread_map(str.upper, "abc", **kind),
    ],
)
def test_contrib_takes_it_as_tqdm_class(compare, call):
    assert "100%" in compare(lambda kind, tick: list(call(tqdm_class=kind)), view=last)[1]


def test_contribs_logging_redirect(compare):
    def program(kind, tick):
        logger = logging.Logger("redirected")
        logger.addHandler(logging.StreamHandler())
        redirect = tqdm.contrib.logging.tqdm_logging_redirect
        with redirect(total=2, loggers=[logger], tqdm_class=kind) as bar:
            logger.warning("logged")
            bar.update(2)

    assert "logged" in compare(program)[1]


def test_trange(compare):
    def program(kind, tick):
        trange = (tqdm.auto if kind is tqdm.auto.tqdm else stepscope.progress).trange
        return [(step, tick()) for step in trange(2, 10, 3, desc="d")]

    compare(program)


def test_it_is_a_tqdm_and_counts_among_tqdms_bars(one_clock):
    options = {"total": 1, "file": Screen()}
    with tqdm.auto.tqdm(**options), stepscope.progress.tqdm(**options) as ours:
        assert isinstance(ours, tqdm.auto.tqdm)
        assert ours.pos == 1
