import json

import pytest
import torch

from stepscope.runs import monitor

pytestmark = pytest.mark.filterwarnings("ignore")

COUNTS_GRAPHS = """
import io, json, torch
from torch._dynamo.utils import counters

class Traceable(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self):
        for weight in self.param_groups[0]["params"]:
            weight.sub_(weight.grad * 0.1)

def graphs_of(way):
    torch.manual_seed(0)
    torch.compiler.reset()
    counters.clear()
    graphs = []
    def backend(graph, inputs):
        graphs.append(len(graph.graph.nodes))
        return graph
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 1))
    optimizer, traceable = torch.optim.Adam(model.parameters()), Traceable(model.parameters(), {})
    scaler, loader = torch.amp.GradScaler("cpu"), torch.utils.data.DataLoader(torch.ones(6, 4))
    forward = torch.compile(model, backend=backend, fullgraph=True)
    update = torch.compile(lambda: optimizer.step(), backend=backend)
    whole_update = torch.compile(lambda: traceable.step(), backend=backend, fullgraph=True)
    @torch.compile(backend=backend)
    def everything(x):
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
        return loss
    @torch.compile(backend=backend)
    def every_wrapper():
        loss = model(loader.__iter__().__next__()).sum()
        torch.save(loss, io.BytesIO())
        torch.autograd.backward(scaler.scale(loss))
        scaler.step(optimizer)
        scaler.update()
        return loss * 2 + 1
    for x in loader:
        if way == "everything":
            loss = everything(x)
        elif way == "every wrapper":
            loss = every_wrapper()
        else:
            loss = forward(x).sum()
            loss.backward()
            update() if way == "parts" else whole_update()
    return graphs, sum(counters["graph_break"].values()), loss.item()

print(json.dumps([*map(graphs_of, ["parts", "everything", "every wrapper", "whole update"])]))
"""


def test_compiled_models_and_optimizers_keep_their_graphs_and_their_steps(shell):
    script = shell.script(COUNTS_GRAPHS)
    plain = json.loads(shell.python(script).stdout)
    for hooks in ("native", "twin"):
        choice = {"STEPSCOPE_PURE_PYTHON": str(int(hooks == "twin"))}
        watched = json.loads(shell("run", "--out", hooks, script, env=choice).stdout)
        for (graphs, breaks, loss), ours in zip(plain, watched, strict=True):
            assert (ours[0], ours[2]) == (graphs, loss)
            assert ours[1] <= breaks
        report = shell.report(hooks)
        # An update inside a graph that compiles whole is not seen.
        assert (report["steps"], report["findings"]) == (18, [])
        assert all(report["phases"][name] for name in ("data", "forward", "backward", "optimizer"))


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
