import logging
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from stepscope.options import REGISTRY, OptionsScope
from stepscope.options.nn import apply, checkpoint, chunked, linear, linear_cross_entropy, matmul

# Raised by torch against itself while it compiles.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")

ONE = torch.ones(1)


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def compiled(function, backend="eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


def test_a_changed_value_is_never_stale():
    scale = REGISTRY.register("scale", 1.0)
    read = compiled(lambda x: x * scale.get() * (REGISTRY.get("serial_factor") or 1))
    seen = [read(ONE), read(ONE)]
    for value in (2, 3, 2):
        with OptionsScope(scale=value):
            seen.append(read(ONE))
    REGISTRY.update("scale", 5)
    seen.append(read(ONE))
    with OptionsScope(serial_factor=2), ThreadPoolExecutor(1) as pool:
        seen += [read(ONE), pool.submit(read, ONE).result()]
    assert torch.cat(seen).tolist() == [1, 1, 2, 3, 2, 5, 10, 5]


def test_equal_values_are_not_compiled_again():
    graphs = []
    shared = OptionsScope(amp=0.5)

    def function(x):
        with shared:
            return x * REGISTRY.get("serial_factor")

    function = compiled(function, lambda graph, _: graphs.append(graph) or graph)
    for _ in range(3):
        with OptionsScope(serial_factor=2):
            assert function(ONE).item() == 2
    assert len(graphs) == 1


def test_scopes_are_made_entered_and_left_in_compiled_code(caplog):
    REGISTRY.register("scale", 1.0, validator=lambda value: value > 0)

    @OptionsScope(scale=7)
    def decorated(x):
        return x * REGISTRY.get("scale")

    @compiled
    def function(x):
        with OptionsScope(0.5, "Float", 2, "none", memory_budget="1 KiB", scale=3):
            with OptionsScope(scale=5):
                inner = x * REGISTRY.get("scale") * REGISTRY.get("serial_factor")
            outer = x * REGISTRY.get("scale") * REGISTRY.get("memory_budget")
        return torch.cat([inner, outer, decorated(x), x * REGISTRY.get("scale")])

    with caplog.at_level(logging.DEBUG, "stepscope"):
        assert function(ONE).tolist() == [10, 3072, 7, 1]
        with OptionsScope(scale=9):
            assert function(ONE).tolist() == [10, 3072, 7, 9]
            assert REGISTRY.get("scale") == 9
    assert REGISTRY.explain("scale").layer == "default"


def test_many_decorated_functions_do_not_share_a_recompile_limit():
    for number in range(12):
        function = eval(f"lambda x: x * REGISTRY.get('serial_factor') + {number}")
        assert compiled(OptionsScope(serial_factor=2)(function))(ONE).item() == 2 + number


def test_a_function_that_is_decorated_at_each_step_is_compiled_once():
    graphs, scope = [], OptionsScope(serial_factor=2)

    def double(x):
        return x * REGISTRY.get("serial_factor")

    def count(graph, _):
        graphs.append(graph)
        return graph

    for _ in range(3):
        assert compiled(scope(double), count)(ONE).item() == 2
    assert len(graphs) == 1
    assert compiled(lambda x: scope(double)(x) + 1)(ONE).item() == 3


def test_a_graph_break_or_an_error_inside_a_scope_leaks_nothing():
    @torch.compiler.disable
    def eager(fail):
        if fail:
            raise KeyError
        return REGISTRY.get("serial_factor")

    @torch.compile(backend="eager")
    def function(x, fail):
        with OptionsScope(serial_factor=3):
            return (x + 1) * eager(fail) * REGISTRY.get("serial_factor")

    assert function(ONE, False).item() == 18
    with pytest.raises(KeyError):
        function(ONE, True)
    assert REGISTRY.get("serial_factor") is None


def test_a_scope_entered_by_hand_spans_a_graph_break():
    scope = OptionsScope(serial_factor=3)
    eager = torch.compiler.disable(lambda: REGISTRY.get("serial_factor"))

    @torch.compile(backend="eager")
    def function(x):
        scope.__enter__()
        x = (x + 1) * eager() * REGISTRY.get("serial_factor")
        scope.__exit__(None, None, None)
        return x

    assert [function(ONE).item(), function(ONE).item()] == [18, 18]
    assert REGISTRY.get("serial_factor") is None


@pytest.mark.parametrize(
    "options",
    [{}, {"serial_factor": 2, "serial_mode": "reducing_dim"}, {"amp": 0.5, "memory_budget": 64}],
)
def test_products_compile_whole(outcome, options):
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in [(5, 4), (4, 4), (4,)])

    def function(x):
        with OptionsScope(**options):
            return matmul(linear(x, weight, bias), weight)

    expected = functional.linear(x, weight, bias) @ weight
    actual = compiled(function, "aot_eager")(x)
    assert_close(outcome(actual, x, weight, bias), outcome(expected, x, weight, bias))


def test_a_compiled_product_follows_new_shapes_and_factors():
    function, weight = compiled(linear), torch.randn(4, 4)
    for rows, factor in [(4, 2), (6, 2), (7, 3)]:
        x = torch.randn(rows, 4)
        with OptionsScope(serial_factor=factor, serial_mode="input_channels"):
            assert_close(function(x, weight), x @ weight.t())


def test_apply_chunked_checkpoint_and_the_loss_compile_whole(outcome):
    block, head = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), nn.Linear(4, 6)
    x, target, in_chunks = torch.randn(4, 4), torch.arange(4), chunked(block)
    parameters = (*block.parameters(), head.weight)
    expected = functional.cross_entropy(block(block(x)) @ head.weight.t(), target)
    apply(block, {"0": OptionsScope(serial_factor=2)})

    def function(x):
        return linear_cross_entropy(checkpoint(block, in_chunks(x)), head.weight, target)

    function, expected = compiled(function, "aot_eager"), outcome(expected, *parameters)
    for amp in (None, 0.5, 0.25):
        with OptionsScope(amp=amp):
            assert_close(outcome(function(x), *parameters), expected)


def test_the_checkpointed_loss_compiles_whole(outcome):
    x, head, target = torch.randn(4, 3, requires_grad=True), torch.randn(6, 3), torch.arange(4)
    keywords = {"weight": torch.rand(6), "label_smoothing": 0.1}
    expected = functional.cross_entropy(x @ head.t(), target, **keywords)
    actual = compiled(linear_cross_entropy, "aot_eager")(x, head, target, **keywords)
    assert_close(outcome(actual, x), outcome(expected, x))


def test_a_compiled_model_notices_apply_and_undo():
    model, x = nn.Sequential(nn.Linear(8, 8)), torch.randn(3, 8)
    fast, exact = compiled(model), model(x)
    assert torch.equal(fast(x), exact)
    with apply(model, {"0": OptionsScope(partialtype="half")}):
        assert not torch.equal(fast(x), exact)
    assert torch.equal(fast(x), exact)


def test_a_scope_made_outside_is_entered_and_never_stale():
    class Model(nn.Module):
        def forward(self, x):
            with self.scope as entered, entered:
                x = x * REGISTRY.get("serial_factor")
            return x + (REGISTRY.get("serial_factor") or 0)

    model, seen = Model(), []
    fast = compiled(model)
    for factor in (2, 3, 5, 2):
        model.scope = OptionsScope(serial_factor=factor)
        seen.append(fast(ONE).item())
    assert seen == [2, 3, 5, 2]


def test_a_graph_break_inside_a_scope_made_outside_leaks_nothing():
    scope = OptionsScope(serial_factor=3)
    eager = torch.compiler.disable(lambda: REGISTRY.get("serial_factor"))

    @torch.compile(backend="eager")
    def function(x):
        with scope:
            return (x + 1) * eager() * REGISTRY.get("serial_factor")

    assert [function(ONE).item(), function(ONE).item()] == [18, 18]
    assert REGISTRY.get("serial_factor") is None


@pytest.mark.parametrize("pickled", [False, True])
def test_a_scope_made_before_torch_is_imported_is_entered(pickled):
    data = pickle.dumps(OptionsScope(serial_factor=3))
    code = f"""if True:
        import pickle, sys
        finders = list(sys.meta_path)
        from stepscope.options import REGISTRY, OptionsScope
        assert sys.meta_path == finders
        scope = pickle.loads({data!r}) if {pickled} else OptionsScope(serial_factor=3)
        import torch

        def function(x):
            with scope:
                return x * REGISTRY.get("serial_factor")

        print(torch.compile(function, fullgraph=True, backend="eager")(torch.ones(1)).item())
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3.0\n"
