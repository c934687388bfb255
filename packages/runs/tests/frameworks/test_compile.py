import json

import pytest
import torch

from stepscope.runs import monitor

pytestmark = pytest.mark.filterwarnings("ignore")

COUNTS_GRAPHS = """
import json, torch
from torch._dynamo.utils import counters

def graphs_of(whole):
    torch.manual_seed(0)
    torch.compiler.reset()
    counters.clear()
    graphs = []
    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters())
    forward = torch.compile(model, backend=backend, fullgraph=True)
    update = torch.compile(lambda: optimizer.step(), backend=backend)
    @torch.compile(backend=backend)
    def everything(x):
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
        return loss
    for x in torch.utils.data.DataLoader(torch.ones(6, 4)):
        if whole:
            loss = everything(x)
        else:
            loss = forward(x).sum()
            loss.backward()
            update()
    return graphs, sum(counters["graph_break"].values()), loss.item()

print(json.dumps([graphs_of(False), graphs_of(True)]))
"""


def test_compiled_models_and_optimizers_keep_their_graphs_and_their_steps(shell):
    script = shell.script(COUNTS_GRAPHS)
    plain, watched = shell.python(script), shell("run", "--out", "out", script)
    for (graphs, breaks, loss), ours in zip(
        *map(json.loads, (plain.stdout, watched.stdout)), strict=True
    ):
        assert (ours[0], ours[2]) == (graphs, loss)
        assert ours[1] <= breaks
    report = shell.report()
    assert (report["steps"], report["findings"]) == (12, [])
    assert all(report["phases"][name] > 0 for name in ("data", "forward", "backward", "optimizer"))


@pytest.mark.parametrize(("dynamic", "kinds"), [(False, ["recompiles"]), (None, [])])
def test_recompiling_for_every_shape_is_found(shell, dynamic, kinds):
    torch.compiler.reset()
    model = torch.nn.Linear(4, 1)
    compiled = torch.compile(lambda x: model(x).sum(), backend="eager", dynamic=dynamic)
    optimizer = torch.optim.SGD(model.parameters())
    with monitor(shell.folder / "out"):
        for length in range(2, 16):
            compiled(torch.ones(length, 4)).backward()
            optimizer.step()
    findings = shell.report()["findings"]
    assert [finding["kind"] for finding in findings] == kinds
    assert all(finding["source"].startswith("compiled(") for finding in findings)


@pytest.mark.full
@pytest.mark.needs("c++")
def test_inductor(shell):
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters())
    forward, update = torch.compile(model, fullgraph=True), torch.compile(optimizer.step)
    with monitor(shell.folder / "out"):
        for x in torch.utils.data.DataLoader(torch.ones(8, 4)):
            forward(x).sum().backward()
            update()
    report = shell.report()
    assert (report["steps"], report["findings"]) == (8, [])
