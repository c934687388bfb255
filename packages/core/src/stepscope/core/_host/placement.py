"""Where this process stands in a distributed job, as its launcher's variables tell it."""

import os

# torchrun comes first: under srun, every process that it starts inherits one SLURM_PROCID.
_RANK = ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID")
_WORLD_SIZE = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS")
_RESTARTS = ("TORCHELASTIC_RESTART_COUNT",)


def _first_number(names: tuple[str, ...]) -> int | None:
    for name in names:
        text = os.environ.get(name, "").strip()
        if text.isdecimal():
            return int(text)
    return None


def launched_rank() -> int | None:
    """The rank that a launcher gave this process, if any did."""
    found = _first_number(_RANK[:1])
    if found is None and (local := _first_number(("LOCAL_RANK",))) is not None:
        # Lightning starts its own ranks, and sets only these.
        nodes = _first_number(("SLURM_NNODES",)) or 1
        if not _first_number(("NODE_RANK",)) and nodes == 1:
            return local
    return _first_number(_RANK) if found is None else found


def rank() -> int:
    """This process's global rank under torchrun, MPI or Slurm, and 0 outside them."""
    return launched_rank() or 0


def world_size() -> int:
    """The number of ranks in the job, and 1 outside a launcher."""
    return _first_number(_WORLD_SIZE) or 1


def attempt() -> int:
    """1, plus the number of times that the launcher has restarted the job."""
    return (_first_number(_RESTARTS) or 0) + 1
