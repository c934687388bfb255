"""What `draw_model` shows of the models that people really write."""

import collections
import dataclasses
import types

import pytest
import torch
from torch import distributions, nn
from torch.utils import _pytree

from stepscope.tracker import track

pytestmark = pytest.mark.needs("dot")
IDS = torch.arange(6)[None]


class Lambda(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


class Registered:
    """Registered as diffusers registers its outputs: with no names for the parts."""

    def __init__(self, y):
        self.y = y


_pytree.register_pytree_node(Registered, lambda o: ([o.y], None), lambda ys, _: Registered(*ys))
Plain = dataclasses.make_dataclass("Plain", ["y"])
Slotted = dataclasses.make_dataclass("Slotted", ["y"], slots=True, frozen=True)


def in_a_cycle(y):
    held = types.SimpleNamespace(y=y, owner=nn.Linear(1, 1))
    held.itself = [held]
    return held


def ovals(picture):
    return {node["title"] for node in picture.nodes if node["shape"] == "ellipse"}


def notes(picture):
    return [node["lines"] for node in picture.nodes if node["shape"] == "plaintext"]


@pytest.mark.parametrize(
    ("wrap", "names"),
    [
        (Registered, {"y"}),
        (Plain, {"y"}),
        (Slotted, {"y"}),
        (in_a_cycle, {"y"}),
        (collections.namedtuple("Pair", "y"), {"y"}),
        (lambda y: types.SimpleNamespace(_y=y), {"output _y"}),
        (lambda y: [Plain({"a": y}), None], {"output 0.y.a"}),
        (lambda y: y.topk(1), {"values", "indices"}),
        (lambda y: distributions.Normal(y, 1.0), {"loc", "scale"}),
        (lambda y: distributions.Categorical(logits=y), {"logits"}),
        (
            lambda y: distributions.Independent(distributions.Normal(y, y.exp()), 1),
            {"base_dist.loc", "base_dist.scale"},
        ),
    ],
)
def test_an_output_of_any_class_ends_the_picture(wrap, names, draw):
    picture = draw(Lambda(lambda m, x: wrap(m.fc(x)), fc=nn.Linear(2, 2)), torch.ones(1, 2))
    assert ovals(picture) == {"x", *names}
    assert ("x", "Linear") in picture.edges
    assert names <= {head for _, head in picture.edges}


def test_an_input_of_any_class_is_named(draw):
    assert ("batch.y", "sin") in draw(lambda batch: batch.y.sin(), Plain(torch.ones(2))).edges


def loop(model, xs, state=None):
    for x in xs:
        state = model.cell(x, state)
    return state


@pytest.mark.parametrize(("kind", "size"), [(nn.GRUCell, 120), (nn.LSTMCell, 160)])
def test_a_reused_cell_has_one_set_of_weights(kind, size, draw):
    picture = draw(Lambda(loop, cell=kind(4, 4)), torch.ones(8, 1, 4))
    assert picture[f"{kind.__name__} × 8"]["lines"][1] == f"cell · 1×4 · {size} weights, shared"


def test_weights_are_shared_only_where_they_are(draw):
    def details(model):
        return [node["lines"][-1] for node in draw(model, torch.ones(1, 2), depth=1).nodes]

    def block(shared):
        return Lambda(lambda m, x: m.shared(m.own(x)), own=nn.Linear(2, 2), shared=shared)

    one = nn.Linear(2, 2, bias=False)
    separate = nn.Sequential(*(nn.Linear(2, 2) for _ in range(3)))
    assert "0–2 · 1×2 · 6 weights each" in details(separate)
    assert details(nn.Sequential(one, nn.Tanh(), one)).count("0 · 1×2 · 4 weights, shared") == 2
    mixed = nn.Sequential(block(one), block(one))
    assert "0–1 · 1×2 · 10 weights each, 4 of them shared" in details(mixed)
    stacked = nn.Parameter(torch.ones(3, 2, 2))
    sliced = Lambda(lambda m, x: x @ m.w[0] @ m.w[1] @ m.w[2], w=stacked)
    assert "1×2 · 12 weights" in details(sliced)


def double_conv(before, after):
    widths = [(before, after), (after, after)]
    groups = [(nn.Conv2d(*each, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()) for each in widths]
    return nn.Sequential(*groups[0], *groups[1])


class UNet(nn.Module):
    def __init__(self, widths=(2, 4, 8, 16)):
        super().__init__()
        self.down = nn.ModuleList(map(double_conv, (1, *widths), widths))
        self.pool, self.middle = nn.MaxPool2d(2), double_conv(widths[-1], 2 * widths[-1])
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in reversed(widths))
        self.up = nn.ModuleList(double_conv(2 * w, w) for w in reversed(widths))

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = self.pool(skips[-1])
        x = self.middle(x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([grow(x), skips.pop()], 1))
        return x


def test_a_unet_names_its_layers_and_keeps_every_skip(draw, tmp_path):
    picture = draw(UNet(), torch.ones(1, 1, 16, 16))
    assert picture.titles.count("(Conv → BN → ReLU) × 2") == 9
    assert notes(picture) == []
    arrows = (tmp_path / "m.dot").read_text(encoding="utf-8").count("->")
    assert arrows == len(picture.nodes) - 1 + 4


def test_a_closed_block_says_what_it_holds_only_if_that_is_a_chain(draw):
    def lines(block):
        picture = draw(nn.Sequential(block), torch.ones(1, 2), depth=1)
        return picture.nodes[0]["lines"][:-1]

    layers = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.LayerNorm(2), nn.GELU()))
    assert lines(layers) == ["Linear → LN → GELU"]
    assert lines(Lambda(lambda m, x: m.f(x).tanh(), f=layers)) == [
        "Lambda",
        "Linear → LN → GELU → tanh",
    ]
    assert lines(Lambda(lambda m, x: x + m.f(x), f=layers)) == ["Lambda"]
    kinds = nn.ReLU, nn.Tanh, nn.SiLU, nn.GELU, nn.Mish, nn.Softplus, nn.Sigmoid
    assert lines(nn.Sequential(*(kind() for kind in kinds))) == ["ReLU → Tanh → SiLU → … → Sigmoid"]


def test_skips_beyond_what_fits_side_by_side_are_cut(draw):
    def function(x):
        skips = []
        for width in range(2, 22):
            skips.append(x := x[0].repeat(width))
        while skips:
            x = torch.cat([x, skips.pop()])
        return x

    picture = draw(function, torch.ones(1), depth=9)
    assert notes(picture) == [["from repeat"]] * 3  # Of 15 long ones.


def with_bookkeeping(model, x):
    buffer = torch.empty(2, 4)
    buffer[:1] = model.fc(x.clone().double().float())
    buffer[1:] = x.sin()
    return (buffer + torch.arange(4).cos() + torch.randn(4)).to(torch.half)


def test_constants_and_copies_are_drawn_through(draw):
    model = Lambda(with_bookkeeping, fc=nn.Linear(4, 4))
    picture = draw(model, torch.ones(1, 4))
    assert set(picture.edges) == {
        *[("x", "Linear"), ("x", "sin"), ("Linear", "add"), ("sin", "add")],
        *[("add", "add"), ("randn", "add"), ("add", "output")],
    }
    expanded = draw(model, torch.ones(1, 4), expand=["Lambda"])
    assert {"arange", "copy_"} <= set(expanded.titles)


def test_hiding_loses_no_module_weight_or_result(draw):
    model = Lambda(
        lambda m, x: (m.flatten(x.t()) @ m.w.float() + m.positions(x), torch.arange(2) + 1),
        flatten=nn.Flatten(0),
        positions=Lambda(lambda m, x: torch.arange(3).sin()),
        w=nn.Parameter(torch.ones(4, 3, dtype=torch.half)),
    )
    picture = draw(model, torch.ones(2, 2))
    assert {("x", "Flatten"), ("Lambda", "add"), ("add", "output 1")} <= set(picture.edges)
    assert "12 weights" in picture.text


def test_a_tracked_graph_keeps_inputs_made_in_the_block_and_a_cast_that_overflows(
    drawing, tmp_path
):
    model = Lambda(lambda m, x: (x * torch.arange(2)).half().sin())
    with track(model) as graph:
        model(torch.full((2,), 1e6))
    assert drawing(graph.draw(tmp_path / "g.dot")).titles == ["full", "mul", "to", "sin"]


def test_a_diffusers_unet_keeps_its_skips_and_notes_its_time_embedding(draw):
    from diffusers import UNet2DModel

    model = UNet2DModel(block_out_channels=(8, 8, 16, 16), norm_num_groups=4, layers_per_block=1)
    picture = draw(model, torch.ones(1, 3, 8, 8), torch.tensor([5]))
    assert {("Conv2d", "sample"), ("Conv2d", "UpBlock2D")} <= set(picture.edges)
    assert notes(picture) == [["from time_embedding"]] * 8


def test_whisper_and_mixtral_show_no_bookkeeping_and_no_cache(draw):
    import transformers as hf

    small = {"d_model": 12, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "max_source_positions": 4}
    whisper = hf.WhisperModel(hf.WhisperConfig(**small))
    picture = draw(whisper, torch.ones(1, 80, 8), decoder_input_ids=IDS)
    assert {"arange", "repeat"}.isdisjoint(picture.titles)
    assert ("WhisperPositionalEmbedding", "add") in picture.edges
    small = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 3, "vocab_size": 9}
    config = hf.MixtralConfig(num_attention_heads=8, **small)
    picture = draw(hf.MixtralForCausalLM(config), IDS)
    assert ovals(picture) == {"input_ids", "logits"}
    assert {"scaled_dot_product_attention", "MixtralTopKRouter"} <= set(picture.titles)
    assert {"arange", "Func"}.isdisjoint(picture.titles)
    assert "layers.0–2 × 3" in picture.text


def test_an_lstm_shows_its_layers_and_not_its_zero_state(draw):
    picture = draw(nn.LSTM(4, 8, 2), torch.ones(5, 1, 4))
    assert "zeros" not in picture.titles
    assert ovals(picture) == {"input", "output 0", "output 1.0", "output 1.1"}
