"""The picture of a NaN's path: what the guilty operation read, and where its result went."""

from stepscope.tracker import _story as story
from stepscope.tracker import _wording as say
from stepscope.tracker._blame import Trail
from stepscope.tracker._history import Op, Value
from stepscope.tracker._picture import ALARM, TAINTED, VALUE, Edge, Frame, Look, Node, Picture

_ORIGIN = Look("#ffc9c9", ALARM, bold=True)
_END = Look("#ffe9e9", ALARM, "ellipse")
_MODULE = Look("#f8f9fb", "#c3cad4")


def trail_picture(trail: Trail, target: str | None) -> Picture:
    picture = Picture(narrow="Draw another tensor")
    first, op = trail.path[0], story.maker(trail)
    if op is None:
        last = picture.add(Node(story.headline(trail), _ORIGIN, _numbers(first)))
    else:
        last = _add_maker(picture, trail, op)
    said, carried = "", say.badness(first.range)
    end = Node(target or "the tensor", _END, (say.tensor(trail.path[-1].spec),))
    stops = [
        (Node(leg.title, TAINTED, (leg.detail,) * bool(leg.detail)), leg.last)
        for leg in story.legs(trail)
    ]
    for node, value in [*stops, (end, None)]:
        index = picture.add(node)
        picture.edges.append(Edge(last, index, "alarm", "" if carried == said else carried))
        last, said, carried = index, carried, say.badness(value.range) if value else carried
    return picture


def _add_maker(picture: Picture, trail: Trail, op: Op) -> int:
    frame = None
    if op.call is not None:
        picture.top.frames.append(frame := Frame(say.module(op.call), _MODULE))
    site = op.site
    details = [story.reason(trail), say.code(site.location), say.brief(site.location)]
    if site.library_location:
        details += [say.code(site.library_location), say.brief(site.library_location)]
    details.append(", ".join(f"{key}={value!r}" for key, value in site.options.items()))
    origin = picture.add(Node(story.headline(trail), _ORIGIN, tuple(filter(None, details))), frame)
    for read in op.inputs[: story.MOST_INPUTS]:
        title = say.source(read) + (", masked" if read.bad else "")
        picture.edges.append(Edge(picture.add(Node(title, VALUE, _numbers(read))), origin))
    return origin


def _numbers(value: Value) -> tuple[str, ...]:
    return (f"{say.tensor(value.spec)}, {say.spread(value)}",)
