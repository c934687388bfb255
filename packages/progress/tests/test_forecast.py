import pytest

from stepscope.progress import bar


def train(out, clock, *, start=0, warm_up=0.0, validation=0.0, step_s=lambda epoch: 1.0):
    """Run 5 epochs of 50 steps. Give the forecast and the truth before each step."""
    seen = {}
    for epoch in bar(range(start // 50, 5), **out.every_frame):
        first = max(start - epoch * 50, 0)
        for step in bar(range(first, 50), initial=first, total=50, **out.every_frame):
            if step >= first + 10:
                seen[epoch, step] = (out.run_left(), clock.now)
            clock.advance(step_s(epoch) + warm_up)
            warm_up = 0
        clock.advance(validation)
    return {at: (forecast, clock.now - then) for at, (forecast, then) in seen.items()}


@pytest.mark.parametrize("start", [0, 50, 80])
@pytest.mark.parametrize("warm_up", [0, 90])
def test_the_forecast_holds_from_ten_steps_on(out, clock, start, warm_up):
    for forecast, truth in train(out, clock, start=start, warm_up=warm_up).values():
        assert forecast == pytest.approx(truth, abs=1)


def test_validation_is_included_once_it_has_been_seen(out, clock):
    seen = train(out, clock, validation=30)
    assert seen[0, 10] == (240, 390)
    assert seen[1, 10] == (310, 310)
    assert seen[4, 40] == (40, 40)


def test_a_slow_first_epoch_is_forgotten(out, clock):
    seen = train(out, clock, step_s=lambda epoch: 1 if epoch else 5)
    assert seen[2, 10] == (140, 140)


def test_three_levels_and_a_validation_bar(out, other_out, clock):
    seen = []
    for _ in bar(range(2), **other_out.every_frame):
        for _ in bar(range(3), **out.every_frame):
            for _ in bar(range(20), **out.every_frame):
                clock.advance(1)
            for step in bar(range(10), **out.every_frame):
                if step == 5:
                    seen.append(out.run_left())
                clock.advance(1)
    assert seen == [155, 125, 95, 65, 35, 5]


def test_the_outer_bar_knows_its_time_left_within_its_first_step(out, other_out, clock):
    for _ in bar(range(3), **other_out.every_frame):
        for step in bar(range(20), **out.every_frame):
            if step == 10:
                clock.idle(0.5)
                assert "0/3 [00:10<00:5" in other_out.frames[-1]
                return
            clock.advance(1)


def test_loops_side_by_side_make_no_forecast(out, clock):
    for _ in zip(bar(range(20), **out.every_frame), bar(range(20), **out.every_frame), strict=True):
        clock.advance(1)
    assert " run " not in out.getvalue()


def test_an_endless_outer_loop_makes_no_forecast(out, clock):
    for _ in bar(iter(range(3)), **out.every_frame):
        for _ in bar(range(20), **out.every_frame):
            clock.advance(1)
    assert " run " not in out.getvalue()


def loader(clock, waits):
    for wait in waits:
        (clock.idle if wait >= 1 else clock.advance)(wait)
        yield


@pytest.mark.parametrize(
    ("waits", "step_s", "ending"),
    [
        ([0.3] * 20, 0.1, "] data wait 75%"),
        ([0.005] * 20, 0.1, "]"),
        ([60] + [0] * 20, 0.1, "]"),
        ([1e-6] * 100_000, 1e-6, "]"),
        (([0] * 999 + [1]) * 20, 1e-6, "] data wait 95%"),  # The first of 20 is missed.
    ],
    ids=["starved", "fed", "workers-starting", "too-fast-to-matter", "rare-long-waits"],
)
def test_waiting_for_data_is_shown_once_it_matters(out, clock, waits, step_s, ending):
    for _ in bar(loader(clock, waits), file=out):
        clock.advance(step_s)
    assert out.frames[-1].endswith(ending)


def test_a_custom_format_gets_the_notes_only_where_it_asks(out, other_out, clock):
    layout = "{n} {run_remaining} {data_wait}"
    for _ in bar(range(2), **other_out.every_frame):
        for _ in bar(loader(clock, [0.5] * 10), total=10, bar_format=layout, **out.every_frame):
            clock.advance(0.5)
    assert out.frames[0] == "0 ?"
    assert out.frames[5] == "5 00:15 50%"
