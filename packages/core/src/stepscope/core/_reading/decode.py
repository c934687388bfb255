"""Turning a process's chunks into events."""

import array
import functools
import json
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from stepscope.core._format import encoding as fmt
from stepscope.core._format.events import Counter, Event, Lane, Log, Mark, Name, Phase, Range
from stepscope.core._reading.files import Chunk

_KINDS: dict[type, tuple[int, ...]] = {
    Range: (fmt.BEGIN, fmt.END, fmt.START, fmt.STOP),
    Mark: (fmt.MARK,),
    Counter: (fmt.COUNTER,),
    Log: (fmt.LOG,),
    Phase: (fmt.PHASE, fmt.RENAME_PHASE),
}
_NO_NAME = Name("", "", None, None)


@functools.lru_cache(maxsize=4096)
def _name(body: bytes) -> Name:
    color, number, *sizes = fmt.LABEL_FIELDS.unpack_from(body)
    at, texts = fmt.LABEL_FIELDS.size, []
    for size in sizes:
        texts.append(fmt.decode_text(body[at : at + size]))
        at += size
    return Name(texts[0], texts[1], texts[2] or number or None, color or None)


@functools.lru_cache(maxsize=4096)
def _lane(body: bytes) -> Lane:
    thread, task = struct.unpack_from("<QQ", body)
    return Lane(thread, fmt.decode_text(body[16:]), task)


def _value(value_type: int, body: bytes) -> Any:
    if value_type == fmt.INTEGER:
        return struct.unpack("<q", body)[0]
    if value_type == fmt.FLOAT:
        return struct.unpack("<d", body)[0]
    if value_type == fmt.JSON:
        try:
            return json.loads(body)
        except ValueError:  # A native caller's mistake.
            return fmt.decode_text(body)
    return None


class Decoder:
    """Pairs beginnings with ends across chunks. A range is yielded when it ends."""

    def __init__(self, types: Collection[type], clock_offset: int) -> None:
        self._wanted = frozenset(kind for each in types or _KINDS for kind in _KINDS[each])
        self._offset = clock_offset
        # An open range is [label, start, value, nested time]. Stacks go by thread id and task, as
        # a thread that native code wrote on first changes its name when Python writes on it.
        self._stacks: dict[tuple[int, int], tuple[Lane, list[list[Any]]]] = {}
        self._detached: dict[bytes, Range] = {}
        self._phase: Phase | None = None

    def decode(self, chunks: Iterable[Chunk]) -> Iterator[Event]:
        expected = None
        for chunk in chunks:
            if expected not in (None, chunk.serial):  # What was open may have ended in the gap.
                self._stacks, self._detached, self._phase = {}, {}, None
            expected = chunk.serial + 1 if chunk.whole else -1
            if chunk.holds(self._wanted):
                yield from self._decode_chunk(chunk)
        for lane, stack in self._stacks.values():
            for label, start, value, nested in reversed(stack):
                yield Range(label, lane, start, None, value, nested, False)
        yield from self._detached.values()
        if self._phase:
            yield self._phase

    def _decode_chunk(self, chunk: Chunk) -> list[Event]:
        # This loop is the cost of every export, so plain begins and ends are handled in line.
        words = array.array("Q", chunk.data)
        if sys.byteorder == "big":
            words.byteswap()
        base, events = chunk.base + self._offset, list[Event]()
        labels, lane, stack = {0: _NO_NAME}, Lane(0, "", 0), list[list[Any]]()
        begin, end = (fmt.BEGIN, fmt.END) if fmt.BEGIN in self._wanted else (-1, -1)
        add, make, body_end = events.append, tuple.__new__, 0
        for index, word in enumerate(words):
            if index < body_end:
                continue
            kind = word & 0xFF
            if kind == begin:
                stack.append([labels[word >> 8 & 0xFFFF], base + (word >> 24), None, 0])
            elif kind == end:
                label, time = labels[word >> 8 & 0xFFFF], base + (word >> 24)
                depth = len(stack) - 1
                while depth >= 0 and stack[depth][0] != label:
                    depth -= 1
                if depth < 0:
                    continue  # It began before the recording did, or in what the cap dropped.
                _, start, value, nested = stack.pop(depth)
                add(make(Range, (label, lane, start, time, value, nested, False)))
                while depth:
                    depth -= 1
                    if stack[depth][0][1] == label[1]:
                        stack[depth][3] += time - start
                        break
            else:
                value_type, body = 0, b""
                if kind & fmt.HAS_BODY:
                    kind ^= fmt.HAS_BODY
                    if index + 1 == len(words):
                        break
                    value_type, size = words[index + 1] & 0xFF, words[index + 1] >> 32
                    body_end = index + 2 + (size + 7) // 8
                    if body_end > len(words):
                        break
                    body = chunk.data[index * 8 + 16 : index * 8 + 16 + size]
                number, time = word >> 8 & 0xFFFF, base + (word >> 24)
                if kind == fmt.LABEL:
                    labels[number] = _name(body)
                elif kind == fmt.LANE:
                    self._keep(lane, stack)
                    lane = _lane(body)
                    _, stack = self._stacks.get((lane.thread_id, lane.task), (lane, []))
                elif kind == begin:
                    stack.append([labels[number], time, _value(value_type, body), 0])
                elif kind in self._wanted and (
                    event := self._other(kind, labels[number], lane, time, value_type, body)
                ):
                    add(event)
        self._keep(lane, stack)
        return events

    def _keep(self, lane: Lane, stack: list[list[Any]]) -> None:
        if stack:
            self._stacks[lane.thread_id, lane.task] = lane, stack
        else:
            self._stacks.pop((lane.thread_id, lane.task), None)

    def _other(
        self, kind: int, label: Name, lane: Lane, time: int, value_type: int, body: bytes
    ) -> Event | None:
        if kind == fmt.PHASE:
            ended = self._phase
            self._phase = None if label is _NO_NAME else Phase(label, lane, time, None)
            return ended and Phase(ended.label, ended.lane, ended.start, time)
        if kind == fmt.RENAME_PHASE:
            self._phase = self._phase and self._phase._replace(label=label)
        elif kind == fmt.START:
            value = _value(value_type, body[8:])
            self._detached[body[:8]] = Range(label, lane, time, None, value, 0, True)
        elif kind == fmt.STOP:
            started = self._detached.pop(body[:8], None)
            return started and started._replace(end=time)
        elif kind == fmt.MARK:
            return Mark(label, lane, time, _value(value_type, body))
        elif kind == fmt.COUNTER:
            return Counter(label, lane, time, _value(value_type, body))
        elif kind == fmt.LOG:
            fields = _value(value_type, body)
            if not isinstance(fields, dict):
                fields = {"message": str(fields)}
            level, message = fields.get("level", 0), fields.get("message", "")
            return Log(
                label,
                lane,
                time,
                level,
                message,
                fields.get("location", ""),
                fields.get("context", {}),
            )
        return None
