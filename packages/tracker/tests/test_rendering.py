import sys

import pytest

from stepscope.core import StepscopeError
from stepscope.tracker import Tracker, Variable, view_tracker

ROOTS = [Variable("naïve", Tracker([Variable("x")]))]
STARTS = {"svg": b"<?xml", "png": b"\x89PNG", "pdf": b"%PDF", "dot": b"digraph"}
STARTS |= {"jpg": b"\xff\xd8", "gif": b"GIF", "eps": b"%!PS", "json": b"{", "xdot1.4": b"digraph"}


@pytest.fixture
def no_dot(monkeypatch, tmp_path):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))
    return folder


@pytest.mark.needs("dot")
@pytest.mark.parametrize("format", STARTS)
def test_writes_just_the_file_asked_for(format, tmp_path):
    path = view_tracker(ROOTS, tmp_path / "new" / "v1.2", format)
    assert list(path.parent.iterdir()) == [path] == [tmp_path / "new" / f"v1.2.{format}"]
    assert path.read_bytes().startswith(STARTS[format])


@pytest.mark.parametrize("format", ["svg", "png", "pdf", "jpg"])
def test_the_bundled_graphviz_draws_where_there_is_no_dot(format, no_dot, svg_lines, tmp_path):
    path = view_tracker(ROOTS, tmp_path / "g", format)
    assert path.read_bytes().startswith(STARTS[format])
    assert format != "svg" or "naïve" in svg_lines(path)


def test_with_no_graphviz_the_dot_is_kept_and_the_fix_named(no_dot, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(StepscopeError, match=r"apt install graphviz.*'bundled'.*g\.dot"):
        view_tracker(ROOTS, tmp_path / "g", "svg")
    assert "naïve" in (tmp_path / "g.dot").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("script", "timeout", "message"),
    [
        ("exec /bin/sleep 100", 0.2, r"more than 0\.2 s\. Pass fewer root variables"),
        ("echo out of memory >&2; exit 3", 60, "status 3: out of memory"),
    ],
)
def test_a_failed_layout_keeps_the_dot_and_the_old_picture(
    script, timeout, message, no_dot, tmp_path
):
    (no_dot / "dot").write_text(f"#!/bin/sh\n{script}\n")
    (no_dot / "dot").chmod(0o755)
    (tmp_path / "g.svg").write_text("old")
    with pytest.raises(StepscopeError, match=message):
        view_tracker(ROOTS, tmp_path / "g", "svg", timeout=timeout)
    assert (tmp_path / "g.dot").exists()
    assert (tmp_path / "g.svg").read_text() == "old"


def test_a_graph_too_large_to_lay_out_is_refused(tmp_path):
    with pytest.raises(StepscopeError, match=r"4,000 nodes.*too large.*fewer root variables"):
        view_tracker([Variable(n) for n in range(2000)], tmp_path / "g", "svg")


@pytest.mark.needs("dot")
def test_a_format_may_name_its_renderer(tmp_path):
    path = view_tracker(ROOTS, tmp_path / "g", "SVG:svg")
    assert (path.name, path.read_bytes()[:5]) == ("g.svg", b"<?xml")


@pytest.mark.parametrize(
    "graphviz", [pytest.param("dot", marks=pytest.mark.needs("dot")), "bundled"]
)
def test_an_unknown_format_is_refused_with_those_that_graphviz_has(graphviz, request, tmp_path):
    if graphviz == "bundled":
        request.getfixturevalue("no_dot")
    with pytest.raises(ValueError, match=r"no format 'jgp': use one of .* jpg .* svg "):
        view_tracker(ROOTS, tmp_path / "g", "jgp")
    assert list(tmp_path.glob("g.*")) == []


@pytest.mark.parametrize(
    ("format", "message"), [("x11", "opens a window"), ("", "not the name"), ("a -o b", "not the")]
)
def test_what_is_no_format_of_a_file_is_refused(format, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        view_tracker(ROOTS, tmp_path / "g", format)
