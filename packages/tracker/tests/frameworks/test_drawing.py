import copy
import itertools

import pytest
import torch
from torch import nn

from stepscope.tracker import draw_model, track

pytestmark = pytest.mark.needs("dot")
IDS = torch.zeros(1, 5, dtype=torch.long)


def test_gpt2_folds_its_blocks_and_shows_one(draw, gpt2):
    picture = draw(gpt2(n_layer=12), IDS)
    [fold] = [frame for frame in picture.frames if frame["lines"] == ["h.0–11 × 12", "GPT2Block"]]
    assert {"LayerNorm", "Conv1D", "scaled_dot_product_attention"} <= fold["members"]
    assert picture.titles.count("LayerNorm") == 3
    assert picture["Linear"]["lines"][1] == "lm_head · 1×5×50 · 800 weights"
    assert {("input_ids", "Embedding"), ("Linear", "logits")} <= set(picture.edges)


def test_resnet_and_t5_fit_in_60_nodes_on_the_meta_device_and_off_it(draw):
    import transformers as hf

    with torch.device("meta"):
        resnet = draw(hf.ResNetModel(hf.ResNetConfig()), torch.ones(1, 3, 224, 224))
    assert "ResNetBottleNeckLayer × 5" in resnet.titles
    config = hf.T5Config(d_model=8, d_ff=8, d_kv=4, num_heads=2, vocab_size=9, use_cache=False)
    t5 = draw(hf.T5Model(config), IDS, decoder_input_ids=IDS.clone())
    assert t5.text.count("× 5") == 2
    assert {"input_ids", "decoder_input_ids"} <= set(t5.titles)
    assert max(len(resnet.nodes), len(t5.nodes)) <= 60


def test_depth_and_expand_open_modules(draw, gpt2):
    model = gpt2(n_layer=4)
    assert set(draw(model, IDS, depth=0).titles) == {"input_ids", "GPT2LMHeadModel", "logits"}
    assert "GPT2Block × 4" in draw(model, IDS, depth=2).titles
    picture = draw(model, IDS, depth=2, expand=["transformer.h.2.mlp"])
    assert {"GPT2Block × 2", "tanh", "GPT2Attention", "GPT2Block"} <= set(picture.titles)
    for every in ("GPT2MLP", "*.mlp"):
        picture = draw(model, IDS, depth=2, expand=every)
        assert (picture.titles.count("tanh"), picture.text.count("× 4")) == (1, 1)
    with pytest.raises(ValueError, match=r"'mpl' matches no module.*lm_head"):
        draw(model, IDS, expand=["mpl"])


def test_a_repeating_pattern_folds_but_unlike_or_parallel_layers_do_not(draw):
    pairs = [layer for _ in range(5) for layer in (nn.Linear(4, 4), nn.ReLU())]
    picture = draw(nn.Sequential(*pairs, nn.Linear(4, 2)), torch.ones(1, 4))
    assert [frame["title"] for frame in picture.frames] == ["0–9 × 5"]
    assert sorted(picture.titles) == ["Linear", "Linear", "ReLU", "input", "output"]
    heads = [nn.Linear(4, 4) for _ in range(3)]
    assert draw(lambda x: [head(x) for head in heads], torch.ones(4)).titles.count("Linear") == 3


def test_a_long_program_with_no_repeats_still_fits(draw):
    model = nn.Sequential(*(nn.Linear(width, width + 1) for width in range(1, 200)))
    assert 5 < len(draw(model, torch.ones(1)).nodes) <= 60


def test_a_long_edge_is_cut(draw):
    def function(x, mask):
        for width in range(2, 16):
            x = x.sum().expand(width) * mask if width in (2, 15) else x.sum(0).repeat(width)
        return x

    picture = draw(function, torch.ones(1), torch.ones(1), depth=9)
    assert picture.edges["from mask", "mul"]["style"] == "dashed"


@pytest.mark.parametrize(
    "given",
    [lambda model: model, lambda model: model.forward, lambda model: lambda x: model(x + 1)],
    ids=["module", "method", "function"],
)
def test_drawing_leaves_the_model_as_it_was(given, draw):
    model = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(), nn.Linear(2, 2).eval())
    x, state, random = torch.eye(2), copy.deepcopy(model.state_dict()), torch.get_rng_state()
    draw(given(model), x)
    assert [layer.training for layer in model] == [True, True, False]
    assert all(torch.equal(state[name], now) for name, now in model.state_dict().items())
    assert torch.equal(random, torch.get_rng_state())


def test_of_draws_what_a_tensor_derives_from_through_writes(drawing, tmp_path):
    x = torch.ones(2)
    with track() as graph:
        y = torch.zeros(3, 2)
        y[0] = x.sin()
        y[1].add_(x.cos())
        x.tan()
    whole = drawing(graph.draw(tmp_path / "g.dot", of=y))
    assert {("sin", "copy_"), ("copy_", "result"), ("add_", "result")} <= set(whole.edges)
    assert "tan" not in whole.titles
    assert "cos" not in drawing(graph.draw(tmp_path / "g.dot", of=y[0])).titles
    assert "tan" in drawing(graph.draw(tmp_path / "g.dot")).titles
    with pytest.raises(ValueError, match="no tracked operation"):
        graph.draw(tmp_path / "g.dot", of=torch.ones(1))
    with pytest.raises(ValueError, match="needs a suffix"):
        graph.draw(tmp_path / "g")


def test_a_gradient_shows_backward_and_the_whole_graph_does_not(drawing, tmp_path):
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh())
    with track(model) as graph:
        model(torch.ones(1, 2)).sum().backward()
    assert "backward" not in drawing(graph.draw(tmp_path / "g.dot")).text
    assert "Tanh (backward)" in drawing(graph.draw(tmp_path / "g.dot", model[0].bias.grad)).titles


def test_a_bad_tensor_is_drawn_as_its_path_or_tinted_in_the_model(drawing, tmp_path):
    with track() as graph:
        loss = (torch.zeros(2) - 1).log().sum()
    path = drawing(graph.draw(tmp_path / "g.dot", of=loss))
    stops = ["result of sub", "NaN made by log", "sum", "result"]
    assert set(path.edges) == set(itertools.pairwise(stops))
    tinted = drawing(graph.draw(tmp_path / "g.dot", of=loss, depth=1))
    assert tinted["log"]["fillcolor"] == tinted["sum"]["fillcolor"] != tinted["sub"]["fillcolor"]


def test_names_in_a_model_stay_text(svg_lines, tmp_path):
    name = '<b>&"\\N]'
    inner = nn.Sequential(type(name, (nn.ReLU,), {})(), nn.Tanh())
    (model := nn.Sequential(nn.Sigmoid())).add_module(name, inner)
    lines = svg_lines(draw_model(model, torch.ones(2), path=tmp_path / "m.svg"))
    assert lines.count(name) == 2


def test_notebooks_show_graphs_origins_and_models_inline():
    from IPython.core.formatters import DisplayFormatter

    with track() as graph:
        bad = torch.zeros(1).log()
    for shown in graph, graph.find_nan(bad), draw_model(torch.log, torch.ones(1)):
        assert "log<" in DisplayFormatter().format(shown)[0]["image/svg+xml"]
