"""Deciding which edges are drawn whole, and which are cut to a note of where they come from."""

from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from typing import TypeVar

_LONGEST_SHORT_EDGE = 9
_MOST_SIDE_BY_SIDE = 12
_MOST_FROM_ONE_NODE = 2
_MANY_READERS = 5
_MOST_SIDE_INPUTS = 3

T = TypeVar("T", bound=Hashable)


def rows_of(items: Sequence[T], edges: Sequence[tuple[T, T]]) -> dict[T, int]:
    """About where `dot` will put each item: as near to its first reader as it can be."""
    readers = defaultdict(list)
    for tail, head in edges:
        readers[tail].append(head)
    row = dict.fromkeys(items, 0)
    for item in items:
        for reader in readers[item]:
            row[reader] = max(row[reader], row[item] + 1)
    for item in reversed(items):
        row[item] = min((row[reader] - 1 for reader in readers[item]), default=row[item])
    return row


def edges_to_cut(
    edges: Sequence[tuple[T, T]], row: dict[T, int], inputs: Container[T]
) -> set[tuple[T, T]]:
    """The edges of side inputs, and the long skip connections that there is no room for.

    A side input, such as a mask or a time embedding, goes to many places or joins the model part
    of the way down. Its edges would cross all the others, and slow the layout.
    """
    spans = {(tail, head): row[head] - row[tail] for tail, head in edges}
    distant = Counter(tail for (tail, _), span in spans.items() if span > 1)
    widely_read = {tail for tail, count in distant.items() if count >= _MANY_READERS}
    if len(widely_read) > _MOST_SIDE_INPUTS:  # Then they are the model itself, as in a DenseNet.
        widely_read = set()
    cut = {edge for edge, span in spans.items() if span > 1 and edge[0] in widely_read}
    long = [edge for edge, span in spans.items() if span > _LONGEST_SHORT_EDGE and edge not in cut]
    leaving = Counter(tail for tail, _ in long)
    passing: Counter[int] = Counter()
    for tail, head in sorted(long, key=spans.__getitem__):
        rows = range(row[tail] + 1, row[head])
        is_skip = leaving[tail] <= _MOST_FROM_ONE_NODE and not (tail in inputs and row[tail])
        if is_skip and all(passing[each] < _MOST_SIDE_BY_SIDE for each in rows):
            passing.update(rows)
        else:
            cut.add((tail, head))
    return cut
