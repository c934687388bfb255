"""The picture of a NaN's path: what the guilty operation read, and where its result went."""

from stepscope.tracker._drawing.picture import ALARM, TAINTED, VALUE, Edge, Look, Node, Picture
from stepscope.tracker._model import wording as say
from stepscope.tracker._model.history import Op, Value
from stepscope.tracker._search.explanation import MOST_INPUTS, headline
from stepscope.tracker._search.nan_path import NanPath, maker
from stepscope.tracker._search.reason import reason
from stepscope.tracker._search.stages import stages

_ORIGIN = Look("#ffd8d8", ALARM, bold=True)
_END = Look("#ffe9e9", ALARM, "ellipse")


def nan_path_picture(nan_path: NanPath, target: str | None) -> Picture:
    picture = Picture(narrow="Draw another tensor")
    first, op = nan_path.values[0], maker(nan_path)
    if op is None:
        last = picture.add(Node(headline(nan_path), _ORIGIN, _numbers(first)))
    else:
        last = _add_maker(picture, nan_path, op)
    said, carried = "", say.badness(first.range)
    end = Node(target or "result", _END, (say.tensor(nan_path.values[-1].spec),))
    stops = [
        (Node(stage.title, TAINTED, (stage.detail,) * bool(stage.detail)), stage.last)
        for stage in stages(nan_path)
    ]
    for node, value in [*stops, (end, None)]:
        index = picture.add(node)
        picture.edges.append(Edge(last, index, "alarm", "" if carried == said else carried))
        last, said, carried = index, carried, say.badness(value.range) if value else carried
    return picture


def _add_maker(picture: Picture, nan_path: NanPath, op: Op) -> int:
    site = op.site
    details = [reason(nan_path), f"in {say.module(op.call)}" if op.call else None]
    for location in filter(None, [site.location, site.library_location]):
        details.append(f"{say.brief(location)}   {say.code(location)}")
    details.append(say.options(site.options))
    origin = picture.add(Node(headline(nan_path), _ORIGIN, tuple(filter(None, details))))
    home = op.call.path.rpartition(".")[0] if op.call else ""
    for read in op.inputs[:MOST_INPUTS]:
        title = say.source(read).replace(f" {home}.", " ") + (", masked" if read.bad else "")
        picture.edges.append(Edge(picture.add(Node(title, VALUE, _numbers(read))), origin))
    return origin


def _numbers(value: Value) -> tuple[str, ...]:
    return say.tensor(value.spec), say.spread(value)
