import itertools
import pickle
import subprocess
import sys

import pytest

import stepscope.tracker
from stepscope.tracker import DummyTracker, Tracker, Variable, view_tracker

pytestmark = pytest.mark.needs("dot")


class Load(Tracker):
    pass


@pytest.fixture
def diamond():
    raw = Variable("raw", Load())
    left, right = (Variable(side, Tracker([raw], f"make {side}")) for side in ("left", "right"))
    return raw, left, Variable("joined", Tracker([left, right, left], "join"))


def test_draws_each_ancestor_once_from_inputs_to_tracker_to_variable(diamond, drawing, tmp_path):
    raw, _, joined = diamond
    Variable("unrelated", Tracker([raw]))
    picture = drawing(view_tracker([joined, raw, joined], tmp_path / "g", "dot"))
    assert len(picture.nodes) == 8
    assert set(picture.edges) == {
        ("Load", "raw"),
        *[("raw", "make left"), ("make left", "left"), ("left", "join")],
        *[("raw", "make right"), ("make right", "right"), ("right", "join")],
        ("join", "joined"),
    }
    assert (picture["raw"]["shape"], picture["join"]["shape"]) == ("ellipse", "box")


def test_trackers_are_coloured_by_kind_with_a_legend(diamond, drawing, tmp_path):
    picture = drawing(view_tracker(diamond[2], tmp_path / "g", "dot"))
    assert picture["join"]["fillcolor"] == picture["make left"]["fillcolor"]
    assert picture["join"]["fillcolor"] != picture["Load"]["fillcolor"]
    assert picture.caption == ["Tracker", "Load"]


def test_a_dummy_stands_with_its_variable_and_its_inputs_stand_outside(drawing, tmp_path):
    computed = Variable("computed", DummyTracker([Variable("read", Load())]))
    root = Variable("root", Tracker([computed]))
    picture = drawing(view_tracker([root], tmp_path / "g", "dot"))
    [frame] = picture.frames
    assert (frame["color"], frame["members"]) == ("green", {"computed", "DummyTracker"})
    assert picture.edges["DummyTracker", "computed"]["style"] == "dashed"
    assert "style" not in picture.edges["Tracker", "root"]
    assert {("Load", "read"), ("read", "DummyTracker")} <= set(picture.edges)


def test_a_graph_of_nothing_but_dummies_is_drawn_whole(drawing, tmp_path):
    first = last = Variable("v0", DummyTracker(label="t0"))
    for number in range(1, 11):
        last = Variable(f"v{number}", DummyTracker([last, first], f"t{number}"))
    picture = drawing(view_tracker([last], tmp_path / "g", "dot", highlight=[first]))
    assert len(picture.nodes) == 22
    assert sorted(sorted(frame["members"]) for frame in picture.frames) == sorted(
        [f"t{number}", f"v{number}"] for number in range(11)
    )
    assert picture.edges["v9", "t10"]["penwidth"]


def foreign(bases, text, **fields):
    return type("Foreign", bases, {"__str__": lambda _: text, **fields})()


def test_foreign_objects_are_drawn_even_where_ids_collide(drawing, tmp_path):
    dummy = foreign((type("DummyTracker", (), {}),), "made", id="a::b")
    first = foreign((), "first", id="a::b", tracker=dummy)
    second = foreign((), "second", id=1, tracker=foreign((), "step", id=1, inputs=[first]))
    picture = drawing(view_tracker([second], tmp_path / "g", "dot"))
    assert set(picture.edges) == {("made", "first"), ("first", "step"), ("step", "second")}
    assert picture.frames[0]["members"] == {"made", "first"}


def test_an_object_of_the_wrong_shape_is_named(tmp_path):
    with pytest.raises(TypeError, match=r"a variable needs \.id, and this int has none"):
        view_tracker([3], tmp_path / "g", "dot")


def test_survives_a_cycle(drawing, tmp_path):
    state = Variable("state", Tracker(label="update"))
    state.tracker.inputs.append(state)
    picture = drawing(view_tracker([state], tmp_path / "g", "dot", highlight=[state]))
    assert set(picture.edges) == {("state", "update"), ("update", "state")}


def test_a_deep_chain_of_diamonds_needs_no_recursion(tmp_path):
    pair = [Variable(0, Load())] * 2
    for level in range(5000):
        pair = [Variable(level, Tracker(pair)) for _ in range(2)]
    assert view_tracker(pair, tmp_path / "g", "dot").read_text().count("ellipse") == 10001


@pytest.mark.parametrize("by_id", [False, True])
def test_highlight_marks_the_node_and_the_paths_through_it(diamond, drawing, tmp_path, by_id):
    _, left, joined = diamond
    chosen = left.id if by_id else left
    picture = drawing(view_tracker([joined], tmp_path / "g", "dot", highlight=[chosen]))
    marked = {pair for pair, edge in picture.edges.items() if edge.get("penwidth")}
    assert marked == set(itertools.pairwise(["Load", "raw", "make left", "left", "join", "joined"]))
    assert picture["left"]["fillcolor"] != picture["right"]["fillcolor"]


def test_highlighting_what_is_not_drawn_is_an_error(diamond, tmp_path):
    with pytest.raises(ValueError, match="cannot highlight 'joined'"):
        view_tracker([diamond[0]], tmp_path / "g", "dot", highlight=[diamond[2]])


def test_any_text_stays_text(svg_lines, tmp_path):
    texts = ["<lambda>", "<b>x</b>", "aten::add", "end\\", '"]; a -> b', r"\N\G\l", "&lt; &", "é→"]
    kinds = [type(text, (Tracker,), {}) for text in texts]
    roots = [Variable(text, kind()) for text, kind in zip(texts, kinds, strict=True)]
    for root in roots:
        root.id = root.tracker.id = root.value
    lines = svg_lines(view_tracker(roots, tmp_path / "g", "svg"))
    assert sorted(lines) == sorted(texts * 3)  # As a variable, as a tracker, and in the legend.


def test_unprintable_and_endless_text_is_made_fit_to_show(svg_lines, tmp_path):
    roots = [Variable(text) for text in ("a\0b\x1b\udc80", "x" * 20000, "one\ntwo", "")]
    lines = svg_lines(view_tracker(roots, tmp_path / "g", "svg"))
    assert {r"a\x00b\x1b\udc80", "x" * 299 + "…", "one", "two"} <= set(lines)


def test_public_classes_stay_where_saved_pickles_look_for_them():
    homes = {"Variable Tracker DummyTracker": "_variables", "Operation Origin": "_origin"}
    for names, home in homes.items():
        for name in names.split():
            saved = f"cstepscope.tracker.{home}\n{name}\n.".encode()
            assert pickle.loads(saved) is getattr(stepscope.tracker, name)


def test_importing_the_package_imports_no_framework():
    code = "import sys, stepscope.tracker.plugin; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("inputs", ["read train.csv", Variable(1)])
def test_a_label_or_one_variable_in_place_of_the_inputs_is_refused(inputs):
    with pytest.raises(TypeError, match="inputs must be a list of variables"):
        Tracker(inputs)
