"""A quick look at a live process, for the hang monitor. It does not import numpy."""

import struct
import time

from stepscope.core import Process


def most_quiet_s(process: Process) -> float:
    """An upper bound on the time since its last progress, from its latest sample."""
    table = process.table("samples", last=1)
    progress = process.started - process.clock_offset
    if table and table.rows:
        sampled, quiet = struct.unpack_from("<qf", table.rows)
        progress = sampled - quiet * 1e9
    return (time.monotonic_ns() - progress) / 1e9
