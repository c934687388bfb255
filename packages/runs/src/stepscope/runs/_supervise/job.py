"""Recognising the nodes of one job from their launcher's arguments, so they can share `--out`."""

import argparse
import contextlib
from collections.abc import Sequence

_OPTIONS = {
    "nodes": ("--nnodes", "--num_machines", "--num-machines"),
    "node": ("--node-rank", "--node_rank", "--machine_rank", "--machine-rank"),
    "name": ("--rdzv-id", "--rdzv_id"),
    "host": (
        "--rdzv-endpoint",
        "--rdzv_endpoint",
        "--master-addr",
        "--master_addr",
        "--main_process_ip",
    ),
    "port": ("--master-port", "--master_port", "--main_process_port"),
}


def job_of(command: Sequence[str]) -> tuple[str, list[str]] | None:
    """If `command` is torchrun or accelerate on several nodes, the job and the nodes it may be."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, flags in _OPTIONS.items():
        parser.add_argument(*flags, dest=name, default="")
    with contextlib.suppress(argparse.ArgumentError):
        found = parser.parse_known_args(command)[0]
        most = found.nodes.rpartition(":")[2]
        if most.isdecimal() and int(most) > 1:
            seats = [int(found.node)] if found.node.isdecimal() else range(int(most))
            name = f"{found.nodes} nodes at {found.host} {found.port} {found.name}"
            return name, [f"node-{seat}" for seat in seats]
    return None
