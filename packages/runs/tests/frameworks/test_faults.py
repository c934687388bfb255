"""A fault in one hook or probe costs that measurement alone, and the report says so."""

import inspect
import io
import itertools
import multiprocessing
import pickle
import signal
import threading
import time

import pytest
import safetensors.torch
import torch
import torch._dynamo
import torch.distributed.checkpoint
import transformers.modeling_utils

from stepscope.core import read
from stepscope.core.plugin import context
from stepscope.runs import monitor
from stepscope.runs._analysis.findings.registry import DETECTORS
from stepscope.runs._capture import lifecycle
from stepscope.runs._capture.adapters.registry import HOOKS
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._capture.probes.registry import PROBES
from stepscope.runs._load.run import load
from stepscope.runs._schema import notes
from stepscope.runs._schema.phases import BACKWARD, DATA, FORWARD

pytestmark = pytest.mark.filterwarnings("ignore")

STEPS = 12
CAPTURE = "stepscope.runs._capture"
# How to see, in a rank, that each measurement was made.
EVIDENCE = {
    "updates": lambda rank: rank.completed == STEPS,
    "fetches": lambda rank: rank.steps.phases[:, DATA].all(),
    "forward": lambda rank: rank.steps.phases[1:, FORWARD].all(),
    "backward": lambda rank: rank.steps.phases[:, BACKWARD].all(),
    "checkpoints": lambda rank: rank.outside["checkpoint"].any(),
    "eval mode": lambda rank: rank.outside["validation"].any(),
    "scaler": lambda rank: rank.noted(notes.UsesScaler),
    "version": lambda rank: rank.noted(notes.TorchImported),
    "setup": lambda rank: rank.noted(notes.Setup),
    "loader": lambda rank: rank.noted(notes.Loader),
    "loss": lambda rank: len(rank.loss),
    "memory": lambda rank: len(rank.memory),
    "stacks": lambda rank: len(rank.samples),
}
# What is measured from another measurement's boundaries.
DEPENDENTS = {
    "updates": {"fetches", "forward", "backward", "checkpoints", "eval mode"},
    "backward": {"forward", "setup", "loss"},
    "fetches": {"loader"},
    "steps": EVIDENCE.keys(),
}


def train(directory=None):
    """Returns the last loss. With a directory, it goes on until the sampler has had a turn."""
    torch.manual_seed(0)
    model, scaler = torch.nn.Linear(4, 1), torch.amp.GradScaler("cpu", init_scale=1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for number, x in enumerate(torch.utils.data.DataLoader(torch.randn(STEPS, 4))):
        optimizer.zero_grad()
        loss = model(x).square().sum()
        (scaler.scale(loss) if number == 1 else loss).backward()
        scaler.step(optimizer) if number == 1 else optimizer.step()
        if number == 5:
            model.eval()
            torch.save(model.state_dict(), io.BytesIO())
            model.train()
    deadline = time.monotonic() + 20
    while directory and time.monotonic() < deadline:
        (process,) = read(directory).processes
        lost = {note["name"] for note in process.notes("lost")}
        tables = {"memory": "memory.rows", "stacks": "samples.rows"}
        if "steps" in lost or all(process.path(tables[name]) for name in tables.keys() - lost):
            break
        time.sleep(0.02)
    return loss.item()


@pytest.fixture
def loses_only(shell, caplog):
    """Trains under `monitor()`, and checks that just this measurement was lost."""

    def check(name, description):
        with monitor(shell.folder / "out") as directory:
            assert train(directory) == train_unwatched
        run, report = load(read(directory)), shell.report()
        assert list(run.lost) == [name]
        assert caplog.text.count(f"stopped watching {description}") == 1
        for other in EVIDENCE.keys() - {name, *DEPENDENTS.get(name, ())}:
            assert EVIDENCE[other](run.ranks[0]), other
        assert (report["status"], report["findings"]) == ("finished", [])
        return report["notes"]

    train_unwatched = train()
    return check


def fail(*_):
    raise AttributeError("planted")


def test_with_no_fault_everything_is_measured(shell):
    with monitor(shell.folder / "out") as directory:
        train(directory)
    run = load(read(directory))
    assert run.lost == {}
    assert [name for name, shows in EVIDENCE.items() if not shows(run.ranks[0])] == []


@pytest.mark.parametrize("hook", HOOKS, ids=lambda hook: hook.description)
def test_a_hook_that_cannot_be_installed(loses_only, monkeypatch, hook):
    def install_and_fail(module, installer):
        hook.install(module, installer)
        fail()

    hooks = [each._replace(install=install_and_fail) if each is hook else each for each in HOOKS]
    monkeypatch.setattr(lifecycle, "HOOKS", hooks)
    said = loses_only(hook.name, hook.description)
    assert said[0].startswith(f"Stepscope could not watch {hook.description}, because of Attr")
    needing = [each.kind for each in DETECTORS if hook.name in each.needs + each.may_miss_without]
    assert (f"may have been missed: {', '.join(needing)}." in " ".join(said)) is bool(needing)


@pytest.mark.parametrize(
    ("target", "name", "description"),
    [
        ("adapters.torch.optim._note_scaler", "scaler", "the GradScaler"),
        ("adapters.torch.modes.entered_eval_mode", "eval mode", "eval mode"),
        ("adapters.torch.groups._note_group", "groups", "the process group"),
        ("adapters.torch.autograd.TorchImported", "version", "which torch is in use"),
        ("patching._end_failed_span", "fetches", "the waits for a DataLoader"),
        ("sampling.sampler.calls_of_thread", "stacks", "the stack"),
        ("step_recorder.step_row", "steps", "the steps"),
    ],
)
def test_a_hook_that_fails_while_it_runs(loses_only, monkeypatch, target, name, description):
    monkeypatch.setattr(f"{CAPTURE}.{target}", fail)
    assert "Stepscope" in loses_only(name, description)[0]


def test_a_graph_counter_that_fails(loses_only, monkeypatch):
    monkeypatch.setattr(torch.autograd, "_get_sequence_nr", fail)
    assert "hot-spot" in loses_only("forward", "forward passes")[1]


def start_a_thread():
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()


@pytest.mark.parametrize(
    ("target", "use", "name"),
    [
        ("python._thread_raised", start_a_thread, "threads"),
        ("python._child_ended", lambda: multiprocessing.Process().run(), "children"),
        (
            "torch.compiler.Compiled",
            lambda: torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1)),
            "compilations",
        ),
        (
            "transformers.entered_eval_mode",
            lambda: transformers.PreTrainedModel(transformers.PretrainedConfig()).eval(),
            "eval mode",
        ),
    ],
)
def test_a_hook_outside_the_loop_that_fails(shell, monkeypatch, target, use, name):
    monkeypatch.setattr(f"{CAPTURE}.adapters.{target}", fail)
    with monitor(shell.folder / "out") as directory:
        use()
        train()
    assert (list(load(read(directory)).lost), shell.report()["steps"]) == ([name], STEPS)


def test_a_worker_whose_hook_fails_still_delivers_its_batches(shell, monkeypatch):
    monkeypatch.setattr(f"{CAPTURE}.adapters.torch.data._worker_started", fail)
    with monitor(shell.folder / "out"):
        assert list(torch.utils.data.DataLoader(range(2), num_workers=1)) == [0, 1]
    assert "could not watch the stacks of DataLoader workers" in shell.report()["notes"][0]


PROBE_METHODS = [
    (probe, method)
    for probe, method in itertools.product(
        PROBES, ["start", "before", "after", "on_progress", "tick", "finish"]
    )
    if getattr(probe, method) is not getattr(Probe, method)
]


@pytest.mark.parametrize(("probe", "method"), PROBE_METHODS)
def test_a_probe_that_fails(loses_only, monkeypatch, probe, method):
    if probe.name == "nvtx":
        monkeypatch.setenv("NVTX_INJECTION64_PATH", "")
    if probe.name == "nan search":  # A search that cannot stop would go on into other tests.
        monkeypatch.setenv("STEPSCOPE_FIND_NAN_FROM", "99" if method == "finish" else "9")
    monkeypatch.setattr(probe, method, fail)
    assert probe.description in loses_only(probe.name, probe.description)[0]


def test_detectors_need_only_what_exists():
    measured = {each.name for each in (*HOOKS, *PROBES)} | {"stacks"}
    assert {name for each in DETECTORS for name in each.needs + each.may_miss_without} <= measured
    kinds = {each.kind for each in DETECTORS}
    assert {kind for each in DETECTORS for kind in each.supersedes} <= kinds


@pytest.mark.parametrize(
    "target",
    [
        "probes.loss.LossProbe.before",
        "step_recorder.step_row",
        "boundaries.emit",
    ],
)
def test_a_signal_handlers_exception_is_not_swallowed(tmp_path, monkeypatch, target):
    def preempted(*_):
        monkeypatch.undo()
        raise TimeoutError

    monkeypatch.setattr(f"{CAPTURE}.sampling.sampler.Sampler.start", lambda *_: None)
    monkeypatch.setattr(f"{CAPTURE}.{target}", lambda *_: signal.raise_signal(signal.SIGUSR1))
    before = signal.signal(signal.SIGUSR1, preempted)
    try:
        with monitor(tmp_path / "out") as directory:
            with pytest.raises(TimeoutError):  # noqa: PT012
                train()
                context()  # Asking for the step runs the segmenter.
            train()
    finally:
        signal.signal(signal.SIGUSR1, before)
    run = load(read(directory))
    assert (run.lost, run.ranks[0].completed >= STEPS) == ({}, True)


def test_every_wrapped_function_still_pickles(tmp_path):
    with monitor(tmp_path / "out"):
        torch.nn.Identity().eval()
        wrapped = [
            torch.autograd.backward,
            torch.save,
            torch.serialization.save,
            torch.distributed.init_process_group,
            torch.distributed.distributed_c10d.init_process_group,
            torch.distributed.checkpoint.save,
            torch.distributed.checkpoint.state_dict_saver.save,
            safetensors.torch.save_file,
            torch.utils.data.DataLoader.__iter__,
            torch.utils.data.dataloader._BaseDataLoaderIter.__next__,
            torch.utils.data._utils.signal_handling._set_worker_signal_handlers,
            torch.amp.GradScaler.step,
            torch.nn.Module.eval,
            torch.nn.Module.train,
            transformers.PreTrainedModel.eval,
            multiprocessing.Process.run,
        ]
        for function in wrapped:
            assert hasattr(function, "__wrapped__"), function
            assert pickle.loads(pickle.dumps(function)) is function
        assert inspect.isfunction(torch.save)
        assert inspect.getfullargspec(torch.autograd.backward).args[0] == "tensors"
        assert pickle.loads(pickle.dumps(torch.nn.Identity().eval))().training is False


def test_a_moment_at_the_limit_of_open_files_loses_nothing(shell, monkeypatch):
    readings = iter([0])

    def total_wait():
        for reading in readings:
            return reading
        raise OSError(24, "Too many open files")

    monkeypatch.setattr(f"{CAPTURE}.probes.run_queue.total_wait", total_wait)
    with monitor(shell.folder / "out") as directory:
        train()
    assert load(read(directory)).lost == {}
