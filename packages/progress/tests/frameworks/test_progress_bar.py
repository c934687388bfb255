import gc
import itertools
import re
import weakref

import pytest
import torch
from ignite.engine import DeterministicEngine, Engine, EventEnum, Events
from torch.overrides import TorchFunctionMode

from stepscope.core import Counter, read, record
from stepscope.progress import Handle, ProgressBar, bar

EPOCH_BAR = {"event_name": Events.EPOCH_COMPLETED, "closing_event_name": Events.COMPLETED}


@pytest.fixture
def engine(clock):
    """Takes a second a step, and gives its iteration."""
    return Engine(lambda engine, batch: clock.advance(1) or engine.state.iteration)


def heads(output):
    """Each frame as far as its count."""
    return [re.match(r".*?: \[.*?\]", frame)[0] for frame in output.frames]


def at(engine, iteration, action):
    engine.add_event_handler(Events.ITERATION_COMPLETED(once=iteration), lambda _: action())


def test_it_starts_at_zero_before_the_first_step_and_ends_complete(out):
    seen = []
    engine = Engine(lambda engine, batch: seen.append(heads(out)[-1]))
    ProgressBar(**out.every_frame).attach(engine)
    engine.run(range(3))
    assert seen == [f"Iteration: [{n}/3]" for n in range(3)]
    assert heads(out)[-1] == "Iteration: [3/3]"


def test_the_last_frame_is_fresh_however_fast_the_steps(out):
    engine = Engine(lambda engine, batch: batch)
    ProgressBar(file=out, mode="bar", mininterval=60).attach(engine, output_transform=int)
    engine.run(range(5))
    assert heads(out) == ["Iteration: [0/5]", "Iteration: [5/5]"]
    assert "output=4" in out.frames[-1]


@pytest.mark.parametrize("skip_completed", [False, True])
def test_terminate_closes_it_at_the_true_count(engine, out, skip_completed):
    ProgressBar(True, file=out, mode="bar").attach(engine)
    at(engine, 3, lambda: engine.terminate(skip_completed))
    engine.run(range(100), max_epochs=2)
    assert out.frames[-1].startswith("Epoch [1/2]: [3/100]   3%")
    assert out.getvalue().endswith("\n")


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("error", [ValueError("bad batch"), KeyboardInterrupt()])
def test_an_exception_closes_it_and_reaches_the_caller(out, error, legacy):
    def step(engine, batch):
        if batch == 3:
            raise error
        return batch

    engine = Engine(step)
    engine.interrupt_resume_enabled = not legacy
    ProgressBar(file=out).attach(engine, output_transform=int)
    with pytest.raises(type(error)) as caught:
        engine.run(range(100))
    assert caught.value is error
    assert heads(out) == ["Iteration: [3/100]"]
    assert "output=2" in out.frames[-1]
    assert "_handle_exception" not in vars(engine)


@pytest.mark.parametrize(
    ("error", "expected"),
    [(ValueError, ["[1/2]: [2/5]", "[2/2]: [5/5]"]), (KeyboardInterrupt, ["[1/2]: [2/5]"])],
)
def test_the_users_exception_handler_runs_once_and_decides(engine, out, error, expected):
    def fail():
        raise error

    handled = []
    ProgressBar(file=out).attach(engine)
    engine.add_event_handler(Events.EXCEPTION_RAISED, lambda engine, e: handled.append(type(e)))
    at(engine, 2, fail)
    engine.run(range(5), max_epochs=2)
    assert handled == [error]
    assert heads(out) == [f"Epoch {head}" for head in expected]


@pytest.mark.parametrize("skip", [False, True])
def test_the_epoch_after_a_terminated_one_counts_from_zero(engine, out, skip):
    ProgressBar(file=out).attach(engine)
    at(engine, 2, lambda: engine.terminate_epoch(skip))
    engine.run(range(5), max_epochs=2)
    assert heads(out) == ["Epoch [1/2]: [2/5]", "Epoch [2/2]: [5/5]"]


@pytest.mark.parametrize(
    ("stop", "expected"),
    [("interrupt", ["[1/2]: [5/5]", "[2/2]: [5/5]"]), ("terminate", ["[2/2]: [5/5]"])],
)
def test_a_stopped_engine_can_run_on(engine, out, clock, stop, expected):
    ProgressBar(file=out).attach(engine)
    at(engine, 2, getattr(engine, stop))
    engine.run(range(5), max_epochs=2)
    clock.idle(100)
    engine.run(range(5), max_epochs=2)
    assert heads(out) == [f"Epoch {head}" for head in ["[1/2]: [2/5]", *expected]]


@pytest.mark.parametrize("kind", [Engine, DeterministicEngine])
def test_a_resumed_run_has_the_true_rate_and_time_left(out, clock, kind):
    engine = kind(lambda engine, batch: clock.advance(1 / 8))
    saved = {"iteration": 1310, "epoch_length": 800, "max_epochs": 3, "rng_states": None}
    engine.load_state_dict(saved)
    ProgressBar(bar_format=None, **out.every_frame).attach(engine)
    at(engine, 1320, engine.terminate)
    engine.run(range(800))
    assert "510/800 [00:00<?, ?it/s]" in out.frames[0]
    assert out.frames[-2].endswith("520/800 [00:01<00:35,  8.00it/s] run 02:15 left")
    assert "8.00it/s" in out.frames[-1]


@pytest.mark.parametrize(
    ("data", "run", "options", "expected"),
    [
        (range(5), {"max_iters": 7}, {}, ["Epoch [1/2]: [5/5]", "Epoch [2/2]: [2/2]"]),
        (range(5), {"max_iters": 3}, {}, ["Iteration: [3/3]"]),
        (itertools.count(), {"max_iters": 7}, {}, ["Epoch: [7/7]"]),
        (iter(range(4)), {}, {}, ["Iteration: [4/4]"]),
        (iter(range(4)), {}, {"total": 8}, ["Iteration: [4/8]"]),
        (None, {"epoch_length": 3}, {}, ["Iteration: [3/3]"]),
    ],
)
def test_totals(engine, out, data, run, options, expected):
    ProgressBar(file=out, **options).attach(engine)
    engine.run(data, **run)
    assert heads(out) == expected


def test_an_unknown_length_is_shown_as_such_until_it_is_learnt(engine, out):
    class Stream:
        def __iter__(self):
            return iter(range(3))

    ProgressBar(**out.every_frame).attach(engine)
    engine.run(Stream(), max_epochs=2)
    assert heads(out)[2] == "Epoch [1/2]: [2/?]"
    assert out.frames[2].endswith("[00:02<?]")
    assert "Epoch [2/2]: [0/3]" in heads(out)


def test_a_total_on_a_bar_for_the_whole_run_counts_across_epochs(engine, out):
    ProgressBar(file=out, total=15).attach(engine, closing_event_name=Events.COMPLETED)
    engine.run(range(5), max_epochs=3)
    assert heads(out) == ["Epoch: [15/15]"]


def test_a_filter_picks_the_frames_and_the_values_but_not_the_count(engine, out):
    every = Events.ITERATION_COMPLETED(every=3)
    ProgressBar(**out.every_frame).attach(engine, output_transform=int, event_name=every)
    engine.run(range(7))
    assert heads(out) == [f"Iteration: [{n}/7]" for n in (0, 3, 6, 7)]
    assert "output=6" in out.frames[-1]


def test_a_bar_on_started_steps_has_no_rate_before_one_has_ended(engine, out):
    ProgressBar(**out.every_frame).attach(engine, event_name=Events.ITERATION_STARTED)
    engine.run(range(3))
    assert [frame.split()[-1] for frame in out.frames[1:3]] == ["[00:00<?]", "[00:01<00:01]"]


class Chunk(EventEnum):
    DONE = "chunk_done"
    ALL_DONE = "chunks_done"


@pytest.mark.parametrize(("advance", "close"), [Chunk, ("chunk", "chunks")])
def test_custom_events_advance_and_close_it(out, other_out, advance, close):
    def step(engine, batch):
        for event in (advance, advance, advance, close):
            engine.fire_event(event)

    engine = Engine(step)
    engine.register_events(advance, close)
    ProgressBar(file=out).attach(engine, event_name=advance)
    ProgressBar(file=other_out, total=3).attach(engine, None, None, advance, close)
    engine.run(range(2))
    assert heads(out) == ["Iteration: [6/?]"]
    assert heads(other_out) == ["Iteration: [3/3]"] * 2


def test_one_bar_keeps_a_trainer_and_an_evaluator_apart(engine, out):
    evaluator = Engine(lambda engine, batch: None)
    progress = ProgressBar(file=out)
    progress.attach(engine)
    progress.attach(evaluator)
    at(engine, 2, lambda: evaluator.run(range(7)))
    engine.run(range(5), max_epochs=2)
    assert heads(out) == ["Iteration: [7/7]", "Epoch [1/2]: [5/5]", "Epoch [2/2]: [5/5]"]


@pytest.mark.parametrize("event", [Events.ITERATION_COMPLETED, Events.ITERATION_COMPLETED(every=2)])
def test_the_handle_detaches_it_even_in_mid_run(engine, out, event):
    handle = ProgressBar(file=out).attach(engine, event_name=event)

    def detach():
        handle.remove()

    with engine.add_event_handler(Events.ITERATION_COMPLETED(once=2), detach):
        engine.run(range(5), max_epochs=2)
    handle.remove()
    assert heads(out) == ["Epoch [1/2]: [2/5]"]
    assert not any(engine._event_handlers.values())


def test_the_handle_detaches_it_at_the_end_of_a_with_block(engine, out):
    with ProgressBar(file=out).attach(engine) as handle:
        engine.run(range(2))
    engine.run(range(3))
    assert isinstance(handle, Handle)
    assert heads(out) == ["Iteration: [2/2]"]


def test_it_can_be_attached_in_mid_run(engine, out):
    at(engine, 7, lambda: ProgressBar(**out.every_frame).attach(engine))
    engine.run(range(5), max_epochs=2)
    assert heads(out)[-4:] == [f"Epoch [2/2]: [{n}/5]" for n in (3, 4, 5, 5)]


def test_it_does_not_keep_the_engine_alive(out):
    engine = Engine(lambda engine, batch: None)
    progress = ProgressBar(file=out)
    progress.attach(engine)
    engine.run(range(2))
    alive = weakref.ref(engine)
    gc.disable()
    try:
        del engine
        assert alive() is None
    finally:
        gc.enable()


class Reads(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in ("item", "tolist", "__float__", "cpu")
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("options", "frames"), [({"mininterval": 50}, 4), ({"disable": True}, 0)])
def test_each_tensor_is_fetched_once_a_frame(engine, out, options, frames):
    engine.state.metrics["loss"] = torch.tensor(1.0)
    wide = torch.arange(1000)
    ProgressBar(file=out, mode="bar", **options).attach(engine, "all", lambda _: wide)
    with Reads() as reads:
        engine.run(range(200))
    assert reads.count == 2 * frames
    assert ("output_99=99, output_100=... [" in out.getvalue()) == (frames > 0)


def test_bar_reads_tensors_too(out):
    for _ in (b := bar(range(1), file=out)):
        b.set(loss=torch.ones(2, requires_grad=True).sum(), v=torch.arange(2), m=torch.eye(3))
    assert out.frames[-1].endswith("loss=2, v_0=0, v_1=1, m=<shape (3, 3)>]")


def test_a_failing_transform_warns_and_training_goes_on(engine, out):
    ProgressBar(**out.every_frame).attach(engine, output_transform=lambda x: x["loss"])
    with pytest.warns(UserWarning, match="cannot read its metrics: TypeError") as caught:
        engine.run(range(5))
    assert (len(caught), engine.state.iteration) == (1, 5)


@pytest.mark.parametrize("validate_first", [False, True])
def test_the_forecast_includes_validation_on_every_bar(
    engine, out, other_out, clock, validate_first
):
    evaluator = Engine(lambda engine, batch: clock.advance(1))
    progress, seen = ProgressBar(**out.every_frame), []
    steps = [
        lambda: progress.attach(engine),
        lambda: engine.add_event_handler(Events.EPOCH_COMPLETED, lambda: evaluator.run(range(20))),
    ]
    for step in steps[:: -1 if validate_first else 1]:
        step()
    progress.attach(evaluator)
    ProgressBar(**other_out.every_frame).attach(engine, **EPOCH_BAR)
    at(evaluator, 10, lambda: seen.append(out.run_left()))
    at(engine, 50, lambda: seen.append(out.run_left()))
    engine.run(range(40), max_epochs=3)
    assert seen == [130, 110, 70, 10]
    assert other_out.frames[1].startswith("Epoch: [1/3]")
    assert other_out.frames[1].endswith("[01:00<02:00]")


def test_work_before_the_first_epoch_is_no_part_of_the_forecast(engine, out, other_out, clock):
    evaluator, seen = Engine(lambda engine, batch: clock.advance(5)), []
    ProgressBar(**out.every_frame).attach(engine)
    ProgressBar(**other_out.every_frame).attach(evaluator)
    engine.add_event_handler(Events.STARTED, lambda: evaluator.run(range(20)))
    at(engine, 10, lambda: seen.append(out.run_left()))
    engine.run(range(40), max_epochs=3)
    assert seen == [110]
    assert " run " not in other_out.getvalue()


def test_the_forecast_knows_max_iters_and_outer_bars(engine, out, other_out):
    seen = []
    ProgressBar(**out.every_frame).attach(engine)
    at(engine, 10, lambda: seen.append(out.run_left()))
    for _ in bar(range(2), **other_out.every_frame):
        engine.run(range(40), max_iters=100)
    assert seen == [190, 90]


def test_the_notes_follow_ignites_text(engine, out, clock):
    class Slow(list):
        def __iter__(self):
            return (clock.advance(1) for _ in range(10))

    ProgressBar(file=out).attach(engine, output_transform=int)
    engine.run(Slow(range(10)), max_epochs=2)
    assert out.getvalue().splitlines() == [
        "Epoch [1/2]: [10/10] 100%|##########, output=10 [00:20<00:00]"
        " run 00:20 left, data wait 50%",
        "Epoch [2/2]: [10/10] 100%|##########, output=20 [00:20<00:00] data wait 50%",
    ]


def test_drawn_metrics_become_counters(engine, out, tmp_path):
    ProgressBar(file=out).attach(engine, output_transform=lambda x: {"loss": torch.tensor(x)})
    with record(tmp_path / "run"):
        engine.run(range(70))
    (process,) = read(tmp_path / "run").processes
    found = [(counter.label.name, counter.value) for counter in process.events(Counter)]
    assert found == [("loss", 30), ("loss", 60), ("loss", 70)]


def test_validation_within_a_single_epoch_counts_toward_the_time_left(
    engine, out, other_out, clock
):
    evaluator, seen = Engine(lambda engine, batch: clock.advance(1)), []
    ProgressBar(**out.every_frame).attach(engine)
    ProgressBar(**other_out.every_frame).attach(evaluator)
    engine.add_event_handler(Events.ITERATION_COMPLETED(every=20), lambda: evaluator.run(range(20)))
    at(engine, 210, lambda: seen.append((clock.now, out.frames[-1])))
    engine.run(range(400))
    [(then, frame)] = seen
    minutes, seconds = re.search(r"<(\d+):(\d+)", frame).groups()
    assert int(minutes) * 60 + int(seconds) == pytest.approx(clock.now - then, rel=0.1)


@pytest.mark.parametrize("name", ["description", "tag"])
def test_attach_output_handler_makes_a_bar(engine, out, name):
    progress = ProgressBar(True, file=out, mode="bar")
    options = {name: "Fit", "output_transform": lambda x: {"loss": x}}
    with progress.attach_output_handler(engine, Events.ITERATION_COMPLETED, **options):
        engine.run(range(3))
    engine.run(range(5), max_epochs=1)
    assert re.match(r"Fit: \[3/3\] 100%.*loss=3 ", out.frames[-1])


@pytest.mark.parametrize("rank", ["0", "1"])
def test_pbar_works_on_every_rank_and_adds_to_the_metrics(engine, out, monkeypatch, rank):
    monkeypatch.setenv("RANK", rank)
    progress, seen = ProgressBar(True, file=out, mode="bar"), []
    progress.attach(engine, output_transform=int)
    at(engine, 2, lambda: progress.pbar.set_postfix(lr=0.5))
    at(engine, 2, lambda: seen.extend([progress.pbar.desc, str(progress.pbar)]))
    engine.run(range(3))
    assert seen[0] == "Iteration: "
    assert seen[1].startswith("Iteration: [2/3]")
    assert ("output=3, lr=0.5" in out.getvalue()) == (rank == "0")


def test_pbar_is_the_evaluators_while_that_runs(engine, out, clock):
    progress, totals = ProgressBar(file=out), []
    evaluator = Engine(lambda engine, batch: totals.append(progress.pbar.total))
    progress.attach(engine)
    progress.attach(evaluator)
    at(engine, 1, lambda: evaluator.run(range(1)))
    at(engine, 2, lambda: totals.append(progress.pbar.total))
    engine.run(range(3))
    assert totals == [1, 3]


def test_pbar_cls_may_be_a_subclass_of_the_drop_in_and_nothing_but_a_tqdm(engine, out):
    progress = ProgressBar(True, file=out)
    progress.pbar_cls = type(
        "Mine", (progress.pbar_cls,), {"format_meter": lambda *_, **__: "mine"}
    )
    progress.attach(engine)
    engine.run(range(3))
    assert out.frames[-1] == "mine"
    progress.pbar_cls = print
    with pytest.raises(TypeError, match="pbar_cls must be a subclass of tqdm, not <built-in"):
        progress.attach(engine)
