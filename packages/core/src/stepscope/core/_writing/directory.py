"""Creating a recording's directory, or joining the one that this job has already made."""

import json
import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from stepscope.core._errors import StepscopeError
from stepscope.core._format.encoding import MANIFEST, PROCESSES, VERSION
from stepscope.core._format.manifest import read_manifest
from stepscope.core._host import placement

DEFAULT_PARENT = "stepscope-runs"
_DEFAULT_CAP_MIB = 256
_CAP_VARIABLE = "STEPSCOPE_MAX_EVENT_MIB"


class Job(NamedTuple):
    """What launchers of one job have in common, and the places of which this one needs any one."""

    name: str
    seats: Sequence[str]


def _job_from_environment() -> Job | None:
    env = os.environ
    seats = [f"{placement.attempt()}-{placement.rank()}-of-{placement.world_size()}"]
    if env.get("TORCHELASTIC_RUN_ID", "none") != "none":
        return Job(f"torchrun {env['TORCHELASTIC_RUN_ID']}", seats)
    if "SLURM_JOB_ID" in env:
        parts = (env.get(f"SLURM_{part}", "") for part in ("JOB_ID", "STEP_ID", "RESTART_COUNT"))
        return Job(f"slurm {'.'.join(parts)}", seats)
    if "PMIX_NAMESPACE" in env:
        return Job(f"mpi {env['PMIX_NAMESPACE']}", seats)
    if placement.launched_rank() is not None and placement.world_size() > 1:
        master = f"{env.get('MASTER_ADDR', '')}:{env.get('MASTER_PORT', '')}"
        return Job(f"{placement.world_size()} ranks at {master}", seats)
    return None


def _cap_mib(chosen: int | None) -> int:
    if chosen is None:
        text = os.environ.get(_CAP_VARIABLE, "").strip() or str(_DEFAULT_CAP_MIB)
        if not text.isdecimal() or int(text) < 1:
            raise StepscopeError(f"{_CAP_VARIABLE} must be a whole number from 1 up, not {text!r}")
        return int(text)
    if not isinstance(chosen, int) or chosen < 1:
        raise ValueError(f"max_event_mib must be a whole number from 1 up, not {chosen!r}")
    return chosen


def _is_of_job(directory: str, job: Job) -> bool:
    for _ in range(100):  # Another launcher may have made the manifest, and not yet filled it.
        try:
            return read_manifest(directory).get("job") == job.name
        except ValueError:
            time.sleep(0.02)
    return False


def _take_seat(directory: str, job: Job) -> bool:
    os.makedirs(os.path.join(directory, "seats"), exist_ok=True)
    for seat in job.seats:
        try:
            os.mkdir(os.path.join(directory, "seats", seat))
        except FileExistsError:
            continue
        return True
    return False


def create_recording(
    directory: str | os.PathLike[str] | None = None,
    *,
    max_event_mib: int | None = None,
    job: Job | None = None,
) -> str:
    """Make an empty recording, and return its absolute path.

    A directory that already holds one is refused, unless it is this job's and has a seat free.
    Without `job`, that is read from the variables of torchrun, Slurm or MPI.
    """
    if directory is None:
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
        directory = os.path.join(DEFAULT_PARENT, name)
    if not os.fspath(directory):
        raise StepscopeError("cannot record to a directory with an empty name")
    path, job = os.path.abspath(directory), job or _job_from_environment()
    manifest = {
        "stepscope_recording": VERSION,
        "created_unix_ns": time.time_ns(),
        "job": job and job.name,
        "max_event_mib": _cap_mib(max_event_mib),
    }
    try:
        os.makedirs(path, exist_ok=True)
        try:
            with open(os.path.join(path, MANIFEST), "x", encoding="utf-8") as file:
                file.write(json.dumps(manifest) + "\n")
            ours = True
        except FileExistsError:
            ours = job is not None and _is_of_job(path, job)
        if ours and (job is None or _take_seat(path, job)):
            os.makedirs(os.path.join(path, PROCESSES), exist_ok=True)
            return path
    except OSError as error:
        cause = "it is a file" if os.path.isfile(path) else error.strerror
        raise StepscopeError(f"cannot record to {os.fspath(directory)}: {cause}") from error
    raise StepscopeError(
        f"{os.fspath(directory)} already holds a recording: choose another directory, or delete it"
    )
