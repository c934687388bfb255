"""From a recording to a `Run`: reading each of its ranks."""

import collections
import dataclasses
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from stepscope.core import Process, Recording
from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import (
    Compilation,
    DeadThread,
    ExitState,
    Failure,
    Launch,
    Rank,
    Run,
)
from stepscope.runs._analysis.warmup import last_warmup_step
from stepscope.runs._load import dumps, tables, unsaved
from stepscope.runs._load.collectives import groups_of
from stepscope.runs._load.last_progress import last_progress_of, with_stuck_worker
from stepscope.runs._load.notes import has_note, notes_of, watching
from stepscope.runs._load.ranks import choose_ranks
from stepscope.runs._load.supervisor_log import SupervisorLog
from stepscope.runs._load.workers import dead_worker, losses_of
from stepscope.runs._schema import notes

Track = Callable[[Sequence[Process]], Iterable[Process]]

_MOST_WORKERS = 64
_ABSOLUTE_PATH = re.compile(r"(?<= )/\S.*\.py:\d+")
# The model has these in another form.
_CONVERTED_NOTES = (
    notes.CollectiveSite,
    notes.Compiled,
    notes.GroupMembers,
    notes.LatestCollectives,
    notes.Raised,
    notes.SampledStack,
    notes.ThreadDied,
)


def load(recording: Recording, *, last: int | None = None, track: Track = iter) -> Run:
    """`last` reads only that many rows of each table. `track` wraps the loop over the ranks."""
    watched = [process for process in recording.processes if has_note(process, notes.Watching)]
    chosen, attempt, other_trainers = choose_ranks(watched)
    log = SupervisorLog(recording)
    workers = {(p.host, p.pid): p for p in recording.processes if p.path("samples.rows")}
    children = collections.defaultdict(list)
    for worker in recording.processes:
        if worker.is_worker and (worker.path("samples.rows") or worker.path("notes")):
            children[worker.host, worker.parent_pid].append(worker)
    ranks = []
    for process in track(chosen):
        loaders = notes_of(process, notes.Loader)
        keys = {(process.host, pid) for loader in loaders for pid in loader.workers}
        feeding = [] if last else [workers[key] for key in keys & workers.keys()]
        newest = children[process.host, process.pid][-_MOST_WORKERS:]
        ranks.append(_load_rank(process, feeding, newest, log, last))
    others = set(watched) - set(chosen)
    return Run(
        ranks=ranks,
        launches=[_unless_it_went_on(launch, ranks, log) for launch in log.launches],
        attempt=attempt,
        world_size=max((process.world_size for process in chosen), default=1),
        warmup=max(map(last_warmup_step, ranks), default=0),
        other_failures=[r for process in watched if process in others and (r := _raised(process))],
        other_trainers=other_trainers,
    )


def _unless_it_went_on(launch: Launch, ranks: Sequence[Rank], log: SupervisorLog) -> Launch:
    """A signal that the script handled, and then trained on, did not interrupt it."""
    signalled = log.interruptions.get(launch.id, 0)
    later = ((rank.steps.end > signalled).sum() for rank in ranks if rank.launch == launch.id)
    went_on = max(later, default=0) > thresholds.SIGNAL_GRACE_STEPS
    return dataclasses.replace(launch, interrupted=False) if went_on else launch


def _raised(process: Process) -> Failure | None:
    for note in notes_of(process, notes.Raised):
        stack = tables.stack_from(process, note.frames, note.flags)
        return Failure(note.type, note.message, stack, note.phase, note.unused_parameters)
    return None


def _exit_state(process: Process, log: SupervisorLog, launch: str | None) -> ExitState:
    key, alive = (process.host, process.pid), process.alive
    fatal = None if alive else dumps.fatal_signal(process, process)
    exits = notes_of(process, notes.Exited)
    exited = bool(exits)
    ended = any(each.id == launch and each.returncode is not None for each in log.launches)
    known_dead = alive is False or (not alive and (ended or key in log.deaths or bool(fatal)))
    if alive is None and not known_dead and (path := process.path("samples.rows")):
        alive = abs(time.time() - os.stat(path).st_mtime) < thresholds.SILENCE_S
    return ExitState(
        running=bool(alive) and not exited,
        known_dead=known_dead and not log.has_gaps(process, launch),
        exited=exited,
        returncode=log.returncodes.get(key, -fatal[0] if fatal else None),
        raised=_raised(process),
        fatal_stack=fatal[1] if fatal else None,
        exit_stack=next((tables.stack_from(process, n.frames) for n in exits if n.frames), None),
        died_at=log.deaths.get(key),
    )


def _load_rank(
    process: Process,
    workers: Sequence[Process],
    newest_workers: Sequence[Process],
    log: SupervisorLog,
    last: int | None,
) -> Rank:
    """`workers` fed its training. `newest_workers` may belong to any loader."""
    now = time.monotonic_ns()  # First, or the time spent reading would count as silence.
    launch = watching(process).launch
    state = _exit_state(process, log, launch)
    buffer = None if state.exited else unsaved.read_buffer(process)
    saved = tables.latest_of_each_step(tables.rows(process, "steps", last))
    tail = buffer and unsaved.segment(buffer, saved)
    outside = tables.extended(tables.rows(process, "outside", last), tail.outside if tail else ())
    step_rows = tables.extended(saved, tail.steps if tail else ())
    steps, device_timed = tables.steps_of(step_rows, outside, tables.rows(process, "device", last))
    samples = tables.samples_of([process], process, last)
    last_step = int(steps.end[-1]) if len(steps) else 0
    progress = last_progress_of(process, state, log, samples, tail, last_step, now)
    if progress.phase in ("data", "validation") and progress.quiet_s > thresholds.STUCK_S:
        recent = tables.samples_of(newest_workers, process, last=thresholds.STUCK_SAMPLES)
        progress = with_stuck_worker(progress, recent)
    needs_collectives = not log.all_succeeded and (
        not state.running or progress.quiet_s > thresholds.STUCK_S
    )
    working_from = int(steps.start[0]) if len(steps) else progress.last_seen

    return Rank(
        rank=process.rank,
        host=process.host,
        pid=process.pid,
        launch=launch,
        recorder=process.recorder,
        steps=steps,
        outside=outside,
        startup_s=max(working_from - (process.started - process.clock_offset), 0) / 1e9,
        samples=samples,
        worker_samples=tables.samples_of(workers, process),
        memory=tables.rows(process, "memory", last),
        loss=tables.rows(process, "loss", last),
        notes=_notes(process, newest_workers),
        compiles=_compilations(process),
        device_timed=device_timed,
        groups=groups_of(process) if needs_collectives else {},
        dead_worker=dead_worker(process, state.raised, newest_workers),
        dead_threads=[
            DeadThread(note.name, note.message, tables.stack_from(process, note.frames))
            for note in notes_of(process, notes.ThreadDied)
        ],
        exit=state,
        phase=progress.phase,
        quiet_s=progress.quiet_s,
        stack=progress.stack,
        holds_gil=progress.holds_gil,
    )


def _compilations(process: Process) -> list[Compilation]:
    return [
        Compilation(note.step, note.id, note.seconds, tables.stack_from(process, note.frames))
        for note in notes_of(process, notes.Compiled)
    ]


def _notes(process: Process, workers: Sequence[Process]) -> dict[type, list[Any]]:
    cwd = watching(process).cwd
    found: dict[type, list[Any]] = {
        each: notes_of(process, each) for each in notes.KIND_OF if each not in _CONVERTED_NOTES
    }
    found[notes.NanFound] = [
        note._replace(
            location=note.location and tables.shorten(note.location, cwd),
            story=_ABSOLUTE_PATH.sub(lambda path: tables.shorten(path[0], cwd), note.story),
        )
        for note in found[notes.NanFound]
    ]
    found[notes.Lost] += losses_of(workers)
    return found
