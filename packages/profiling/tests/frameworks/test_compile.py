import pytest
import torch
from torch._dynamo.testing import CompileCounter

X = torch.ones(2)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def test_every_form_compiles_to_one_graph_whoever_listens(nvtx, recorded):
    class Model(torch.nn.Module):
        @nvtx.annotate(color="red")
        def forward(self, x, *, scale=2):
            with nvtx.annotate("block", color="green", payload=x):
                nvtx.push_range("pushed"), nvtx.mark("m"), nvtx.counter("c", x.sum())
                nvtx.pop_range(), nvtx.end_range(nvtx.start_range("started"))
                domain = nvtx.get_domain("lib")
                domain.push_range(message="direct"), domain.pop_range()
                return x * scale

    counter = CompileCounter()
    compiled = torch.compile(Model(), fullgraph=True, backend=counter)
    assert compiled(X).tolist() == [2, 2]
    with recorded() as events, nvtx.annotate("around"):
        assert compiled(X).tolist() == [2, 2]
    assert counter.frame_count == 1
    assert [event.label.name for event in events] == ["around"]


def test_many_decorated_functions_do_not_share_a_recompile_limit(nvtx):
    counter = CompileCounter()
    for number in range(12):
        function = nvtx.annotate(eval(f"lambda x: x + {number}"))
        assert torch.compile(function, fullgraph=True, backend=counter)(X)[0] == 1 + number
    assert counter.frame_count == 12


def test_a_graph_break_inside_leaves_no_range_open(nvtx, recorded):
    @nvtx.annotate
    def broken(x):
        with nvtx.annotate("block"):
            x = x + 1
            torch._dynamo.graph_break()
            return x + 1

    counter = CompileCounter()
    with recorded() as events:
        assert torch.compile(broken, backend=counter)(X).tolist() == [3, 3]
    assert counter.frame_count == 2
    assert all(event.end for event in events)


def test_a_decorator_around_compiled_code_times_it(nvtx, recorded):
    function = nvtx.annotate("around")(torch.compile(lambda x: x + 1, backend="eager"))
    with recorded() as events:
        function(X)
    assert [event.label.name for event in events] == ["around"]


@pytest.mark.parametrize(
    "imports",
    [
        "torch._dynamo, stepscope.profiling",
        "stepscope.profiling; stepscope.profiling.mark('used before torch'); import torch",
    ],
    ids=["torch", "stepscope"],
)
def test_either_may_be_imported_first(python, imports):
    code = f"""
        import warnings
        warnings.simplefilter("ignore")
        import {imports}

        @stepscope.profiling.annotate
        def step(x):
            with stepscope.profiling.annotate("block"):
                return x + 1

        print(torch.compile(step, fullgraph=True, backend="eager")(torch.ones(1)).item())
        with torch.profiler.profile() as profiler:
            step(1)
        print(*(event.name for event in profiler.events()))
    """
    assert python(code, prelude="").split() == ["2.0", "step", "block"]
