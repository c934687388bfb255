"""The ring of the collectives that a rank entered last."""

import struct

SLOT = struct.Struct("=QqQ")
"""The collective's number in its group, its elements, and the id of its `CollectiveSite`.
Slots are filled in turn, and an empty one has the number 0."""
CAPACITY = 1024
BUFFER_SIZE = CAPACITY * SLOT.size
SUFFIX = "collectives"
