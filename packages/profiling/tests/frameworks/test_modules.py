"""`annotate_modules`, as each listener sees it."""

import copy
import dataclasses
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.profiler import profile
from torch.utils.checkpoint import checkpoint

import stepscope.profiling as nvtx
from stepscope.core import record

pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler clears events")

FORWARD = ["Net", "stem", "block", "block.0", "block.1", "head"]
BACKWARD = [f"{name} backward" for name in ("Net", "head", "block", "block.1", "block.0", "stem")]
DEPTHS = [0, 1, 1, 2, 2, 1]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(4, 4)
        self.block = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True))
        self.head = nn.Linear(4, 2)

    def forward(self, x):
        x = self.stem(x)
        x *= 2
        return self.head(x + self.block(x))


class Lambda(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@pytest.fixture
def annotated():
    models = []

    def annotate(model, **options):
        models.append(model)
        return nvtx.annotate_modules(model, **options)

    torch.manual_seed(0)
    torch._dynamo.reset()
    yield annotate
    for model in models:
        nvtx.remove_annotations(model)


def step(model):
    model(torch.ones(2, 3, 4)).sum().backward()


def in_order(events):
    assert all(event.end for event in events)
    return [event.label.name for event in sorted(events, key=lambda event: event.start)]


def around(events, name):
    """The ranges that were open at the mark of this name."""
    [time] = [event.time for event in events if event.label.name == name]
    return in_order([e for e in events if hasattr(e, "end") and e.start < time < e.end])


@pytest.mark.needs("node")
def test_perfetto_shows_each_module_once_each_way(annotated, perfetto, out, tmp_path):
    model = annotated(Net())
    with record(out):
        step(model)
    nvtx.write_trace(out, tmp_path / "trace.json")
    slices = perfetto.load(tmp_path / "trace.json").query(
        "select name, depth, category from slice order by ts"
    )
    assert slices == [
        (*each, "modules") for each in zip(FORWARD + BACKWARD, DEPTHS * 2, strict=True)
    ]


@pytest.mark.needs("cc")
def test_an_nvtx_tool_gets_ranges_that_nest(under_tool):
    calls = under_tool("""
        import torch
        from torch import nn
        model = nn.Sequential(nn.Linear(2, 2), nn.ReLU(inplace=True))
        nvtx.annotate_modules(model, color="red", domain="net")
        model(torch.ones(1, 2)).sum().backward()
    """)
    assert [call[2] if call[0] == "push" else call[0] for call in calls] == [
        *["Sequential", "0", "pop", "1", "pop", "pop"],
        *["Sequential backward", "1 backward", "pop", "0 backward", "pop", "pop"],
    ]
    assert {(call[1], call[4]) for call in calls if call[0] == "push"} == {("net", "00ff0000")}


@pytest.mark.needs("node")
def test_torch_profiler_puts_each_operator_under_its_module(annotated, perfetto, tmp_path):
    model = annotated(Net())
    with profile() as profiler:
        step(model)

    def modules_above(operator):
        for event in profiler.events():
            if event.name == operator:
                names = []
                while event := event.cpu_parent:
                    names += [event.name] * event.is_user_annotation
                yield names

    assert list(modules_above("aten::relu_")) == [["block.1", "block", "Net"]]
    assert list(modules_above("aten::threshold_backward")) == [
        ["block.1 backward", "block backward", "Net backward"]
    ]
    assert next(modules_above("aten::mm")) == ["head backward", "Net backward"]
    assert set(FORWARD + BACKWARD) <= {row.key for row in profiler.key_averages()}
    profiler.export_chrome_trace(str(tmp_path / "torch.json"))
    query = "select name from slice where category = 'user_annotation'"
    shown = perfetto.load(tmp_path / "torch.json").query(query)
    assert len(shown) == sum(event.is_user_annotation for event in profiler.events())


class Mark(torch.autograd.Function):
    """Marks the moment of its own backward."""

    @staticmethod
    def forward(ctx, x, name):
        ctx.name_of_mark = name
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        if ctx.name_of_mark == "fail":
            raise ZeroDivisionError
        nvtx.mark(ctx.name_of_mark)
        return gradient, None


def marking(name):
    return Lambda(lambda _, x: Mark.apply(x, name))


def test_backward_work_belongs_to_the_module_that_caused_it(annotated, recorded):
    def forward(m, x):
        return m.left(x) + Mark.apply(x, "own") + m.right(x)

    model = annotated(Lambda(forward, left=marking("l"), right=marking("r")))
    x = torch.ones(2, requires_grad=True)
    with recorded() as events:
        beside = Mark.apply(x, "beside")
        Mark.apply(model(Mark.apply(x, "before")) + beside, "after").sum().backward()
    assert around(events, "l") == ["Lambda backward", "left backward"]
    assert around(events, "r") == ["Lambda backward", "right backward"]
    assert around(events, "own") == ["Lambda backward"]
    assert around(events, "before") == around(events, "beside") == around(events, "after") == []


Output = dataclasses.make_dataclass("Output", ["y"], slots=True)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda y: {"a": [None, y]}, lambda result: result["a"][1]),
        (Output, lambda result: result.y),
        (lambda y: torch.distributions.Normal(y, 1.0), lambda result: result.loc),
    ],
)
def test_an_output_of_any_class_leads_to_its_backward(annotated, recorded, wrap, unwrap):
    model = annotated(Lambda(lambda _, x: wrap(Mark.apply(x, "m"))))
    with recorded() as events:
        unwrap(model(torch.ones(2, requires_grad=True))).sum().backward()
    assert around(events, "m") == ["Lambda backward"]


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_shows_the_forward_pass_again(annotated, recorded, reentrant):
    def forward(m, x):
        return checkpoint(m.block, x, use_reentrant=reentrant)

    model = annotated(Lambda(forward, block=nn.Sequential(marking("m"), nn.Tanh())))
    with recorded() as events:
        model(torch.ones(2, requires_grad=True)).sum().backward()
    assert around(events, "m") == ["Lambda backward", "block backward", "block.0 backward"]
    assert in_order([event for event in events if event.label.name == "block"]) == ["block"] * 2


def test_no_range_outlasts_a_partial_repeated_or_failed_pass(annotated, recorded):
    model, failing = annotated(Net()), annotated(nn.Sequential(marking("fail")))
    x = torch.ones(1, 4, requires_grad=True)
    with recorded() as events:
        loss = model(x).sum()
        torch.autograd.grad(loss, model.head.bias, retain_graph=True)
        nvtx.mark("partial")
        torch.autograd.grad(loss, x, create_graph=True)[0].sum().backward()
        nvtx.mark("twice")
        with pytest.raises(ZeroDivisionError):
            failing(x).sum().backward()
        nvtx.mark("failed backward")
        with pytest.raises(RuntimeError, match="shapes"):
            model(torch.ones(5))
        nvtx.mark("failed forward")
    for name in "partial", "twice", "failed backward", "failed forward":
        assert around(events, name) == []


def stale_view(m, x):
    y = m.fc(x)
    view = y[:, :]
    y.tanh_()
    return y, view


def results(model, run):
    torch.manual_seed(1)
    y = run(model)
    if y.requires_grad:
        y.square().sum().backward()
    gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
    return [y, *gradients, *model.buffers(), torch.get_rng_state()]


def add_up(model):
    y, view = model(torch.randn(64, 16))
    return y.sin() + y.exp() + view.cos()


@pytest.mark.parametrize(
    ("build", "run"),
    [
        (Net, lambda model: model(torch.randn(2, 3, 4)).relu_()),
        (lambda: Lambda(stale_view, fc=nn.Linear(16, 16)), add_up),
        (
            lambda: nn.Sequential(nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.Dropout(inplace=True)),
            lambda model: model(torch.randn(3, 2, 5)),
        ),
        (
            lambda: nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(),
            torch.inference_mode()(lambda model: model(torch.randn(2, 5, 16))[:, 0]),
        ),
        (Net, lambda model: torch.vmap(torch.func.jacrev(model))(torch.randn(3, 4))),
    ],
    ids=["in place", "stale view", "statistics", "fast path", "vmap"],
)
def test_results_and_gradients_are_bit_identical(annotated, recorded, build, run):
    plain = results(copy.deepcopy(model := build()), run)
    with recorded() as events:
        watched = results(annotated(model), run)
    assert events
    assert all(torch.equal(a, b) for a, b in zip(plain, watched, strict=True))


@pytest.mark.full
def test_ddp_gives_the_same_gradients_on_two_ranks(python):
    code = """
        import copy, torch
        from torch import distributed as dist, nn

        def train(rank, model):
            torch.manual_seed(rank)
            wrapped = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
            for _ in range(3):
                wrapped(torch.randn(5, 4)).square().sum().backward()
            return [weight.grad for weight in model.parameters()]

        child = os.fork()
        rank = int(child == 0)
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        model = nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True), nn.Linear(4, 2))
        plain = train(rank, copy.deepcopy(model))
        with record(f"out{rank}"):
            watched = train(rank, nvtx.annotate_modules(model))
        assert all(map(torch.equal, plain, watched))
        dist.destroy_process_group()
        if child:
            assert os.waitpid(child, 0)[1] == 0
            print({(row.name, row.count) for row in nvtx.summarize("out1") if "0" in row.name} == {
                ("0", 3), ("0 backward", 3)
            })
    """
    assert python(code, GLOO_SOCKET_IFNAME="lo") == "True\n"


def test_the_model_is_untouched_and_undoing_restores_torch(recorded):
    before, model = nn.Module.__call__, Net()
    saved = pickle.dumps(model.block[1])
    assert nvtx.annotate_modules(nvtx.annotate_modules(model)) is model
    assert pickle.dumps(model.block[1]) == saved
    with recorded() as events:
        step(model), step(copy.deepcopy(model))
        nvtx.remove_annotations(model)
        step(model)
    assert in_order(events) == FORWARD + BACKWARD
    assert nn.Module.__call__ is before


def test_no_tensor_or_model_is_kept_alive(recorded):
    model = nvtx.annotate_modules(Net())
    with recorded():
        x = torch.ones(1, 4)
        model(x)
        watched = [weakref.ref(x), weakref.ref(model), weakref.ref(model.stem.weight)]
        del x, model
        gc.collect()
        assert [reference() for reference in watched] == [None] * 3
    nvtx.remove_annotations(Net())


@pytest.mark.parametrize("build", [Net, lambda: nn.Sequential(nn.Linear(4, 4), nn.ReLU())])
def test_a_whole_model_compiles_to_one_graph_whoever_listens(annotated, recorded, build):
    model, counter, x = annotated(build()), CompileCounter(), torch.ones(1, 4)
    compiled = torch.compile(model, fullgraph=True, backend=counter)
    assert torch.equal(compiled(x), model(x))
    with recorded() as events:
        compiled(x).sum().backward()
    assert counter.frame_count == 1
    assert all(event.label.name.startswith(type(model).__name__) for event in events)


def test_compiled_blocks_have_ranges_and_share_no_recompile_limit(annotated, recorded):
    counter, blocks = CompileCounter(), []
    for number in range(10):
        block = type("Block", (nn.Module,), {"forward": eval(f"lambda self, x: x * {number}")})()
        blocks.append(block)
    model = annotated(nn.Sequential(*blocks))
    with recorded() as events:
        for block in blocks:
            torch.compile(block, fullgraph=True, backend=counter)(torch.ones(2))
        blocks[0].compile(fullgraph=True, backend=counter)
        model(torch.ones(2, requires_grad=True)).sum().backward()
    assert counter.frame_count == 11
    assert in_order(events)[:10] == list("0123456789")
    assert "0 backward" in in_order(events)


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # The compiler's own, after a break.
def test_a_graph_break_adds_no_graph_and_leaves_no_range_open(annotated, recorded):
    def broken(m, x):
        x = m.fc(x)
        torch._dynamo.graph_break()
        return x.sin()

    def graphs(model):
        torch._dynamo.reset()
        counter = CompileCounter()
        torch.compile(model, backend=counter)(torch.ones(1, 4)).sum().backward()
        return counter.frame_count

    model = Lambda(lambda m, x: m.inner(x + 1) * 2, inner=Lambda(broken, fc=nn.Linear(4, 4)))
    plain = graphs(model)
    with recorded() as events:
        assert graphs(annotated(model)) == plain
    assert "inner backward" in in_order(events)


def test_annotated_methods_compile_to_one_graph():
    @nvtx.annotate_methods
    class Scale(nn.Module):
        def forward(self, x):
            return self.double(x) + 1

        @staticmethod
        def double(x):
            return x * 2

    assert torch.compile(Scale(), fullgraph=True, backend="eager")(torch.ones(1)).item() == 3
