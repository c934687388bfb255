import time

import pytest
import torch

from stepscope.runs import monitor

pytestmark = [pytest.mark.gpu, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def train():
    model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()
    optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-4), torch.ones(4096, 4096).cuda()

    def step(scale=1.0):
        optimizer.zero_grad()
        (model(x).mean() * scale).backward()
        optimizer.step()

    return step


def test_phases_are_the_devices_and_nothing_synchronises(shell, train):
    train()
    torch.cuda.set_sync_debug_mode("error")
    try:
        with monitor(shell.folder / "out"):
            for _ in range(40):
                train()
                torch.cuda.set_sync_debug_mode("default")
                torch.cuda.synchronize()  # On the host's clock, this would be all of the step.
                torch.cuda.set_sync_debug_mode("error")
    finally:
        torch.cuda.set_sync_debug_mode("default")
    phases = shell.report()["phases"]
    assert phases["backward"] > phases["forward"] > 0.2


def test_a_nan_on_the_device_is_seen(shell, train):
    with monitor(shell.folder / "out"):
        for step in range(60):
            train(float("nan") if step == 20 else 1.0)
            time.sleep(0.02)
        torch.cuda.synchronize()
    assert shell.report()["findings"][0]["kind"] == "non-finite"


def test_graph_capture_is_undisturbed(shell, train):
    with monitor(shell.folder / "out"):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                train()
        torch.cuda.synchronize()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            train()
        graph.replay()
    assert shell.report()["steps"] == 4
