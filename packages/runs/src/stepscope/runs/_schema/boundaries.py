"""Boundaries: the events that hooks report, and the ring buffer that holds the latest of them."""

import struct

Boundary = tuple[int, int, int, int]
"""Its kind, its subject's key or 0, its monotonic time, and the autograd graph counter."""

# Spans, whose phase is known. One never starts inside another.
BEGIN_FETCH, END_FETCH = 1, 2
END_OF_DATA = 3  # Ends a fetch that found the iterator exhausted.
BEGIN_NEW_ITERATOR, END_NEW_ITERATOR = 4, 5
BEGIN_BACKWARD, END_BACKWARD = 6, 7
BEGIN_CHECKPOINT, END_CHECKPOINT = 8, 9

# The outermost optimizer update, which may hold a closure's spans. Its end has no key on an error.
BEGIN_UPDATE, END_UPDATE = 10, 11
BEGIN_SCALED_UPDATE = 12  # A GradScaler's, which may skip the optimizer.
BEGIN_INNER_UPDATE = 13  # An optimizer's, inside another update. It has no end.

BEGIN_MANUAL_STEP, END_MANUAL_STEP = 14, 15
EVAL_MODE, TRAIN_MODE = 16, 17
OPTIMIZER_CREATED = 18
RELEASED = 19  # The iterator or optimizer with this key has been freed.
NEW_THREAD = 20  # The boundaries that follow come from another thread than those before.
WAITED_FOR_CORE = 21  # In place of the graph counter, it has the nanoseconds waited.

KINDS = range(1, 22)
STEP_ENDS = (END_UPDATE, END_MANUAL_STEP)
KEYED_KINDS = frozenset({BEGIN_FETCH, END_NEW_ITERATOR, BEGIN_UPDATE, END_UPDATE})
"""Those whose subject, an iterator or an optimizer, is identified by a key."""
# Reading the graph counter is the costliest part of a boundary. So it is read only before a
# backward pass and after a fetch, and other boundaries repeat the last reading.
FETCH_ENDS = frozenset({END_FETCH, END_OF_DATA, END_NEW_ITERATOR})

# The buffer starts with 64-bit words: how many boundaries were appended, how many of those are in
# the recording's tables, the thread that is followed, and for each kind the time from which a probe
# wants to see it. Boundary number n is in slot n % CAPACITY. native/buffer.h has the same numbers.
APPENDED, SAVED, THREAD, FIRST_DUE = range(4)
HEADER_SIZE = 256
SLOT = struct.Struct("=IIqq")
CAPACITY = 1024
BUFFER_SIZE = HEADER_SIZE + CAPACITY * SLOT.size
SUFFIX = "boundaries"


def slots_between(buffer: memoryview, first: int, end: int) -> bytes:
    """The slots of the boundaries numbered from `first` up to `end`, as far as they are kept."""
    first = max(first, end - CAPACITY)
    start, size = first % CAPACITY * SLOT.size, max(end - first, 0) * SLOT.size
    slots = buffer[HEADER_SIZE:]
    head = bytes(slots[start : start + size])
    return head + slots[: size - len(head)]
