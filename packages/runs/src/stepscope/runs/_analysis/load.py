"""From a recording to a `Run`: choosing the ranks among its processes, and reading each."""

import collections
import dataclasses
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from stepscope.core import Process, Recording
from stepscope.runs._analysis import dumps, tables, thresholds
from stepscope.runs._analysis.model import Compilation, Fate, Launch, Raised, Rank, Run
from stepscope.runs._analysis.rest import find_rest, with_stuck_worker
from stepscope.runs._analysis.supervisors import Witnesses

Track = Callable[[Sequence[Process]], Iterable[Process]]

_MOST_WORKERS = 64
_ABSOLUTE_PATH = re.compile(r"(?<= )/\S.*\.py:\d+")
_NOTES = ("group", "loader", "nan", "scaler", "search", "setup", "stopped", "torch")


def load(recording: Recording, *, last: int | None = None, track: Track = iter) -> Run:
    """`last` reads only that many rows of each table. `track` wraps the loop over the ranks."""
    watched = [process for process in recording.processes if process.notes("watch")]
    chosen, attempt, other_trainers = _choose_ranks(watched)
    witnesses = Witnesses(recording)
    workers = {(p.host, p.pid): p for p in recording.processes if p.path("samples.rows")}
    children = collections.defaultdict(list)
    for worker in workers.values():
        if worker.is_worker:
            children[worker.host, worker.parent_pid].append(worker)
    ranks = []
    for process in track(chosen):
        keys = {(process.host, pid) for note in process.notes("loader") for pid in note["workers"]}
        feeding = [] if last else [workers[key] for key in keys & workers.keys()]
        newest = children[process.host, process.pid][-_MOST_WORKERS:]
        ranks.append(_load_rank(process, feeding, newest, witnesses, last))
    others = set(watched) - set(chosen)
    return Run(
        ranks=ranks,
        launches=[_unless_it_went_on(launch, ranks, witnesses) for launch in witnesses.launches],
        attempt=attempt,
        world_size=max((process.world_size for process in chosen), default=1),
        warmup=max(map(_warmup, ranks), default=0),
        other_failures=[r for process in watched if process in others and (r := _raised(process))],
        other_trainers=other_trainers,
    )


def _unless_it_went_on(launch: Launch, ranks: Sequence[Rank], witnesses: Witnesses) -> Launch:
    """A signal that the script handled, and then trained on, did not interrupt it."""
    signalled = witnesses.interruptions.get(launch.id, 0)
    later = ((rank.steps.end > signalled).sum() for rank in ranks if rank.launch == launch.id)
    went_on = max(later, default=0) > thresholds.SIGNAL_GRACE_STEPS
    return dataclasses.replace(launch, interrupted=False) if went_on else launch


def _trains(process: Process) -> bool:
    return bool(process.path("steps.rows") or process.notes("group") or process.notes("setup"))


def _choose_ranks(watched: Sequence[Process]) -> tuple[list[Process], int, int]:
    """The last attempt's ranks, its number, and how many other processes also trained."""
    parents = {(process.host, process.parent_pid) for process in watched}
    candidates = [p for p in watched if _trains(p) or (p.host, p.pid) not in parents]
    if not candidates:
        return [], 1, 0
    by_rank = collections.defaultdict(list)
    for process in candidates:
        by_rank[process.rank].append(process)

    def recency(process: Process) -> tuple[bool, int, int]:
        return process.world_size > 1 or _trains(process), process.attempt, process.started

    world_size = max(candidates, key=recency).world_size  # An elastic job may have shrunk.
    chosen = [max(by_rank[rank], key=recency) for rank in sorted(by_rank)]
    chosen = [process for process in chosen if process.rank < world_size or world_size == 1]
    # torchrun does not count a restart that another node's failure caused.
    starts = collections.Counter(
        (p.host, p.parent_pid, p.rank) for p in candidates if p.world_size > 1
    )
    attempt = max(*(process.attempt for process in chosen), *starts.values(), 1)
    trainers = sum(map(_trains, candidates)) - sum(map(_trains, chosen))
    return chosen, attempt, trainers if attempt == 1 else 0


def _raised(process: Process) -> Raised | None:
    for note in process.notes("exception"):
        stack = tables.stack_from(process, note["frames"], note["flags"])
        return Raised(note["type"], note["message"], stack, note["phase"])
    return None


def _fate(process: Process, witnesses: Witnesses, launch: str | None) -> Fate:
    key, alive = (process.host, process.pid), process.alive
    fatal = None if alive else dumps.fatal_signal(process)
    exited = bool(process.notes("exit"))
    ended = any(each.id == launch and each.returncode is not None for each in witnesses.launches)
    known_dead = alive is False or (not alive and (ended or key in witnesses.deaths or bool(fatal)))
    if alive is None and not known_dead and (path := process.path("samples.rows")):
        alive = abs(time.time() - os.stat(path).st_mtime) < thresholds.SILENCE_S
    return Fate(
        running=bool(alive) and not exited,
        known_dead=known_dead and not witnesses.has_gaps(process, launch),
        exited=exited,
        returncode=witnesses.returncodes.get(key, -fatal[0] if fatal else None),
        raised=_raised(process),
        fatal_stack=fatal[1] if fatal else None,
        died_at=witnesses.deaths.get(key),
    )


def _load_rank(
    process: Process,
    workers: Sequence[Process],
    newest_workers: Sequence[Process],
    seen: Witnesses,
    last: int | None,
) -> Rank:
    """`workers` fed its training. `newest_workers` may belong to any loader."""
    now = time.monotonic_ns()  # First, or the time spent reading would count as silence.
    launch = process.notes("watch")[0]["launch"]
    fate = _fate(process, seen, launch)
    outside = tables.latest_of_each_step(tables.rows(process, "outside", last))
    steps, device_timed = tables.steps_of(process, outside, last)
    samples = tables.samples_of([process], process, last)
    last_step = int(steps.end[-1]) if len(steps) else 0
    rest = find_rest(process, fate, seen, samples, last_step, now)
    if rest.phase in ("data", "validation") and rest.quiet_s > 1:
        rest = with_stuck_worker(rest, tables.samples_of(newest_workers, process, last=20))
    working_from = int(steps.start[0]) if len(steps) else rest.last_seen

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
        notes={kind: process.notes(kind) for kind in _NOTES} | {"nan": _nans(process)},
        compiles=_compilations(process),
        device_timed=device_timed,
        fate=fate,
        phase=rest.phase,
        quiet_s=rest.quiet_s,
        stack=rest.stack,
        holds_gil=rest.holds_gil,
    )


def _compilations(process: Process) -> list[Compilation]:
    return [
        Compilation(n["step"], n["id"], n["seconds"], tables.stack_from(process, n["frames"]))
        for n in process.notes("compile")
    ]


def _nans(process: Process) -> list[dict[str, object]]:
    cwd = process.notes("watch")[0]["cwd"]
    return [
        note
        | {"location": note["location"] and tables.shorten(note["location"], cwd)}
        | {"story": _ABSOLUTE_PATH.sub(lambda path: tables.shorten(path[0], cwd), note["story"])}
        for note in process.notes("nan")
    ]


def _warmup(rank: Rank) -> int:
    steps = rank.steps
    if len(steps) < 2:
        return 0
    slow = float(np.median(steps.seconds[1:])) * thresholds.WARMUP_FACTOR
    compiled = {each.step for each in rank.compiles}
    last = 1
    for number, seconds in zip(steps.number[1:-1], steps.seconds[1:], strict=False):
        if number != last + 1 or number > thresholds.WARMUP_MOST_STEPS:
            break
        if seconds <= slow and number not in compiled:
            break
        last += 1
    return last
