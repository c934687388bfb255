"""`non-finite`: the loss became NaN or Inf, and where that came from if it was searched for."""

from collections.abc import Iterator

import numpy as np

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.detector import Detector
from stepscope.runs._analysis.model import Finding, Rank, Run
from stepscope.runs._analysis.wording import at
from stepscope.runs._schema import notes
from stepscope.runs._schema.stacks import Frame

_KEEP_IN_RANGE = (
    "Keep that operation's inputs within its domain and its dtype's range. If they grew with "
    "training, lower the learning rate."
)
_STATE_ADVICE = "Check the checkpoint and the initialisation, or search from an earlier step."
_ARRIVALS = {  # Values that were bad before any tracked operation read them.
    "input": ("an input, first read", "Look at that step's samples, and how they are prepared."),
    "weight": ("a weight, first read", _STATE_ADVICE),
    "buffer": ("a buffer, first read", _STATE_ADVICE),
    "changed": ("a write outside torch, first read", "Look at NumPy code and custom kernels."),
}


def _onset(rank: Rank) -> tuple[int, int, float] | None:
    """The last step seen finite (or 0), the first seen bad since, and its value."""
    bad = ~np.isfinite(rank.loss["value"])
    first = int(np.flatnonzero(~bad)[-1]) + 1 if not bad.all() else 0
    # A GradScaler skips the step of a bad loss, so under one, a single look proves nothing.
    if len(bad) - first < (
        thresholds.NON_FINITE_SCALED_LOOKS if rank.noted(notes.UsesScaler) else 1
    ):
        return None
    good = int(rank.loss["step"][first - 1]) if first else 0
    return good, int(rank.loss["step"][first]), float(rank.loss["value"][first])


def _traced(run: Run, rank: Rank) -> Finding:
    note = rank.noted(notes.NanFound)[-1]
    path, _, number = (note.location or "").rpartition(":")
    line = Frame(path, int(number), "", True, "") if path else None
    where = f" on rank {rank.rank}" if len(run.ranks) > 1 else ""
    module = f" in {note.module}" if note.module else ""
    options = ", ".join(f"{name}={value}" for name, value in note.options.items())
    picture = f" The picture is {note.picture} in the recording." if note.picture else ""
    keys = ("op", "module", "phase", "options", "story", "picture")
    source, advice = _ARRIVALS.get(note.op, (note.op, _KEEP_IN_RANGE))
    return Finding(
        "non-finite",
        f"A NaN or Inf came from {source}{module}{at(line)}, in step {note.step} "
        f"({note.phase}){where}{f', under {options}' * bool(options)}.",
        advice + picture,
        rank=rank.rank,
        step=note.step,
        line=line,
        evidence={key: getattr(note, key) for key in keys},
    )


def find(run: Run) -> Iterator[Finding]:
    if traced := [rank for rank in run.ranks if rank.noted(notes.NanFound)]:
        # The other ranks only received the bad gradients, and so blame the collective.
        def order(rank: Rank) -> tuple[int, bool]:
            note = rank.noted(notes.NanFound)[-1]
            return note.step, note.op.startswith("c10d")

        yield _traced(run, min(traced, key=order))
        return
    onsets = [(onset, rank) for rank in run.ranks if (onset := _onset(rank))]
    if not onsets:
        return
    (good, bad, value), rank = min(onsets, key=lambda item: item[0][1])
    good = min(onset[0] for onset, _ in onsets)
    when = f"at step {bad}" if bad - good <= 1 else f"between steps {good + 1} and {bad}"
    command = run.launches[0].command if run.launches else "SCRIPT"
    # The update of the last good step may be what spoiled the weights.
    rerun = f"stepscope run --find-nan-from {max(good, 1)} {command}"
    yield Finding(
        "non-finite",
        f"The loss became {'NaN' if np.isnan(value) else 'infinite'} {when}, and stayed so.",
        f"To find the operation that made it, run: {rerun}",
        rank=rank.rank if len(onsets) == 1 else None,
        step=bad,
        lost_s=float(rank.steps.seconds[rank.steps.number >= bad].sum()),
        evidence={"last_finite_step": good or None, "first_bad_step": bad, "command": rerun},
    )


DETECTOR = Detector("non-finite", find, may_miss_without=("backward", "loss"), is_fatal=True)
