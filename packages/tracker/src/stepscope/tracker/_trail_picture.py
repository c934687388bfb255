"""The picture of a NaN's path: what the guilty operation read, and where its result went."""

from stepscope.tracker import _wording as say
from stepscope.tracker._history import Op, Value
from stepscope.tracker._legs import legs
from stepscope.tracker._picture import ALARM, TAINTED, VALUE, Edge, Look, Node, Picture
from stepscope.tracker._reason import reason
from stepscope.tracker._story import MOST_INPUTS, headline
from stepscope.tracker._trail import Trail, maker

_ORIGIN = Look("#ffd8d8", ALARM, bold=True)
_END = Look("#ffe9e9", ALARM, "ellipse")


def trail_picture(trail: Trail, target: str | None) -> Picture:
    picture = Picture(narrow="Draw another tensor")
    first, op = trail.path[0], maker(trail)
    if op is None:
        last = picture.add(Node(headline(trail), _ORIGIN, _numbers(first)))
    else:
        last = _add_maker(picture, trail, op)
    said, carried = "", say.badness(first.range)
    end = Node(target or "result", _END, (say.tensor(trail.path[-1].spec),))
    stops = [
        (Node(leg.title, TAINTED, (leg.detail,) * bool(leg.detail)), leg.last)
        for leg in legs(trail)
    ]
    for node, value in [*stops, (end, None)]:
        index = picture.add(node)
        picture.edges.append(Edge(last, index, "alarm", "" if carried == said else carried))
        last, said, carried = index, carried, say.badness(value.range) if value else carried
    return picture


def _add_maker(picture: Picture, trail: Trail, op: Op) -> int:
    site = op.site
    details = [reason(trail), f"in {say.module(op.call)}" if op.call else None]
    for location in filter(None, [site.location, site.library_location]):
        details.append(f"{say.brief(location)}   {say.code(location)}")
    details.append(say.options(site.options))
    origin = picture.add(Node(headline(trail), _ORIGIN, tuple(filter(None, details))))
    home = op.call.path.rpartition(".")[0] if op.call else ""
    for read in op.inputs[:MOST_INPUTS]:
        title = say.source(read).replace(f" {home}.", " ") + (", masked" if read.bad else "")
        picture.edges.append(Edge(picture.add(Node(title, VALUE, _numbers(read))), origin))
    return origin


def _numbers(value: Value) -> tuple[str, ...]:
    return say.tensor(value.spec), say.spread(value)
