"""
See where a pipeline's time goes
================================

This loop reads shards, parses them and sums them. Three annotations show which of those is worth
making faster.
"""

import json
import tempfile
from pathlib import Path

from stepscope.core import read, record
from stepscope.profiling import annotate, counter, summarize, write_trace


@annotate(color="orange")
def shards(count):
    """A generator is timed while it runs, and not while the loop uses what it yields."""
    for shard in range(count):
        yield json.dumps([{"token": shard + index} for index in range(5_000)])


@annotate
def parse(text):
    return [row["token"] for row in json.loads(text)]


def total(count):
    tokens = 0
    for number, text in enumerate(shards(count)):
        with annotate("shard", payload=number):
            tokens += sum(parse(text))
        counter("tokens", tokens)
    return tokens


# %%
# The annotations do nothing until something listens. ``shard`` has a large total but little self
# time: nearly all of it is in ``parse``.

scratch = tempfile.TemporaryDirectory()
with record(scratch.name) as directory:
    total(20)
print(summarize(read(directory)))

# %%
# The same recording as a timeline, to open at https://ui.perfetto.dev.

trace = Path(scratch.name, "trace.json.gz")
write_trace(read(directory), trace)
print(f"{trace.name}: {trace.stat().st_size:,} bytes")
scratch.cleanup()
