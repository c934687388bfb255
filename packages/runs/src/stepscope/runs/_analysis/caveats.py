"""What a report must say about its own limits."""

from collections.abc import Sequence

import numpy as np

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.diagnose import Diagnosis
from stepscope.runs._analysis.findings.straggler import compares_data_only
from stepscope.runs._analysis.model import Run, Steps
from stepscope.runs._schema import notes
from stepscope.runs._schema.stacks import WAITING


def _share_without_a_core(steps: Steps) -> float:
    queued = float(steps.queued.sum())
    return min(queued / float(steps.seconds.sum()), 1) if queued > thresholds.LEAST_LOST_S else 0


def _losses(run: Run, unchecked: Sequence[str]) -> list[str]:
    """What Stepscope's own faults cost. The note `stopped` has a sentence of its own."""
    losses = {
        lost.description: lost.error
        for rank in run.ranks
        for lost in rank.noted(notes.Lost)
        if lost.name != "steps"
    }
    texts = [f"Stepscope could not watch {what}, because of {why}." for what, why in losses.items()]
    if unchecked:
        texts.append(f"So these kinds of finding may have been missed: {', '.join(unchecked)}.")
    return texts


def caveats(run: Run, diagnosis: Diagnosis, moved: float) -> list[str]:
    trained = run.trained
    unloaded = [
        rank for rank in trained if not rank.noted(notes.Loader) and rank.noted(notes.Setup)
    ]
    unsound = [rank.device for rank in trained if not rank.phases_are_sound]
    # An error from within communication is the echo of another's, or the launcher's own report.
    earlier = [raised.type for raised in run.other_failures if not raised.stack.flags & WAITING]
    steady = [run.steady(rank) for rank in trained]
    is_brief = not diagnosis.findings and any(
        len(steps) < thresholds.LEAST_STEPS or steps.seconds.sum() < thresholds.BRIEF_RUN_S
        for steps in steady
    )
    searches = [note.step for rank in run.ranks for note in rank.noted(notes.NanSearchStarted)]
    starved = max(map(_share_without_a_core, steady), default=0)
    candidates = [
        (
            any(rank.noted(notes.Stopped) for rank in run.ranks),
            "Stepscope stopped watching after a fault of its own, so this covers only the start.",
        ),
        (
            searches,
            f"From step {min(searches, default=0)} on, the times include the search for NaNs.",
        ),
        (is_brief, "The steps took too little time in all for their speed to be judged well."),
        (
            any(
                rank.noted(notes.TorchImported) and not rank.noted(notes.Setup) for rank in trained
            ),
            "No backward() was seen, so the phases are estimates: computing gradients counts as "
            "forward or other.",
        ),
        (
            any(
                np.count_nonzero(rank.outside["validation"])
                > len(rank.steps) * thresholds.MAJORITY + 1
                for rank in trained
            ),
            "Most steps have a stretch in eval mode or over another loader. It counts as "
            "validation, and not in the step time.",
        ),
        (
            unloaded,
            "No DataLoader was seen, so the phases are estimates: making batches counts as "
            "forward, except where stack samples show it.",
        ),
        (moved and not unloaded, "The split between forward and other is estimated from samples."),
        (
            unsound,
            f"The phases are estimates from the host's clock, which cannot see when the "
            f"{''.join(unsound[:1])} device does its work. Findings that need them are withheld.",
        ),
        (
            run.is_coupled and compares_data_only(run),
            "Stragglers are looked for in data only: these ranks wait for each other on the "
            "device in every other phase, where waiting cannot be told from work.",
        ),
        (
            run.attempt > 1,
            f"The job was restarted, and this covers attempt {run.attempt}."
            + "".join(f" An earlier one raised {name}." for name in earlier[:1]),
        ),
        (
            0 < len(run.ranks) < run.world_size,
            f"This covers {len(run.ranks)} of {run.world_size} ranks. To see them all, give "
            "`stepscope report` every node's directory.",
        ),
        (
            run.other_trainers,
            f"{run.other_trainers + 1} processes trained as the same rank. This covers the last.",
        ),
        (
            starved >= thresholds.BUSY_SHARE,
            f"The machine was busy: for {starved:.0%} of the step time, training was ready to run "
            "but had no core. Other programs, or too many threads or workers, slow every phase.",
        ),
        (
            any(rank.recorder == "python" for rank in run.ranks),
            "The slower pure-Python recorder ran. Reinstall with a C compiler for the native one.",
        ),
    ]
    return _losses(run, diagnosis.unchecked) + [text for applies, text in candidates if applies]
