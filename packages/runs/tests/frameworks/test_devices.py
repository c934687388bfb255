"""Runs on an accelerator, whose work goes on behind the host's back."""

import pytest
import torch

from stepscope.runs import monitor


@pytest.mark.parametrize(
    ("words", "other_ms"),
    [("", 0), ("item check", 0), ("side-stream", 0), ("item ema", 20), ("logging", 0)],
)
def test_a_healthy_run_gets_the_devices_times_and_no_finding(shell, device, words, other_ms):
    """Without `item`, the loss is read every 20th step, and the device hides the logging."""
    shell(*device.command(words))
    report, step_ms = shell.report(), 30 + other_ms
    assert (report["status"], report["steps"], report["findings"]) == ("finished", 80, [])
    # The device's own times can only be exceeded, by what a busy host makes it wait.
    assert step_ms * 0.95 < report["step_ms"]["median"] < step_ms * 1.3
    shares = [report["phases"][name] for name in ("forward", "backward", "other")]
    assert shares == pytest.approx([10 / step_ms, 20 / step_ms, other_ms / step_ms], abs=0.15)


def test_a_line_that_keeps_the_device_waiting_is_named_and_not_the_read_before_it(shell, device):
    shell(*device.command("item logging"))
    (finding,) = shell.report()["findings"]
    assert (finding["kind"], finding["location"]) == ("hot-spot", device.lines["logging"])
    assert finding["evidence"]["share"] == pytest.approx(25 / 55, abs=0.12)


def test_stepscope_never_waits_for_the_device(shell, device):
    assert shell(*device.command("backlog")).stdout == "The device is still busy.\n"


def test_forked_workers_and_children_leave_the_devices_objects_alone(shell, device):
    done = shell(*device.command("workers"))
    assert (done.returncode, shell.report()["steps"]) == (0, 60), done.stderr
    assert "stopped watching" not in done.stderr


def test_a_nan_on_the_device_is_seen(shell, device):
    shell(*device.command("item nan"))
    (finding,) = shell.report()["findings"]
    assert finding["kind"] == "non-finite"
    assert finding["evidence"]["last_finite_step"] < 30 <= finding["evidence"]["first_bad_step"]


def test_a_device_side_assert_is_named_with_the_command_that_finds_its_line(shell, device):
    done = shell(*device.command("bad-label"))
    report = shell.report()
    (finding,) = report["findings"]
    assert (report["status"], finding["kind"]) == ("failed", "crash")
    assert "failed with a device-side assert" in finding["summary"]
    assert "may be in an earlier line" in finding["summary"]
    assert f"CUDA_LAUNCH_BLOCKING=1 stepscope run on_device.py {device.kind}" in done.stderr


@pytest.mark.parametrize("ranks", [pytest.param(1, marks=pytest.mark.full), 2])
def test_one_stall_in_the_data_is_one_finding_on_its_rank(shell, device, ranks):
    shell(*device.command("stall", ranks=ranks))
    (finding,) = shell.report()["findings"]
    assert (finding["kind"], finding["rank"], finding["step"]) == ("stall", ranks - 1, 46)
    assert finding["location"] == device.lines["stall"]


@pytest.mark.parametrize(
    "fault", ["stuck-in-backward", pytest.param("stuck-in-data", marks=pytest.mark.full)]
)
def test_a_hang_blames_the_stuck_rank_and_not_the_one_that_reads_a_result(shell, device, fault):
    process = shell.start(*device.command(fault, "--hang-after", "6", ranks=2))
    shell.read_until(process.stderr, device.lines[fault])
    finding = shell.report()["findings"][0]
    assert (finding["kind"], finding["rank"]) == ("hang", 1)
    assert finding["location"] == device.lines[fault]


def test_an_abort_by_the_watchdog_is_the_hang_that_caused_it(shell, device):
    shell(*device.command("skip-collective impatient", ranks=2))
    (finding,) = shell.report()["findings"]
    assert (finding["kind"], finding["rank"]) == ("hang", 1)
    assert "of 1 float32 element at on_device.py" in finding["summary"]


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")
def test_graph_capture_is_undisturbed(shell):
    """The simulator has no graphs."""
    model, x = torch.nn.Linear(64, 64).cuda(), torch.ones(64, 64).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def train():
        optimizer.zero_grad()
        model(x).mean().backward()
        optimizer.step()

    with monitor(shell.folder / "out"):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                train()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            train()
        graph.replay()
    report = shell.report()
    assert (report["steps"], "could not watch" in " ".join(report["notes"])) == (4, False)
