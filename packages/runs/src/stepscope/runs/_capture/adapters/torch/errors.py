"""Reading the exceptions of torch's launchers."""

from typing import Any


def exit_codes_of_children(error: Any) -> dict[int, int]:
    """Exit codes by pid, from the exceptions of torchrun and of torch.multiprocessing.spawn."""
    if type(error).__name__ == "ChildFailedError":
        return {failure.pid: failure.exitcode for failure in error.failures.values()}
    if type(error).__name__ in ("ProcessExitedException", "ProcessRaisedException"):
        return {error.error_pid: getattr(error, "exit_code", 1)}
    return {}
