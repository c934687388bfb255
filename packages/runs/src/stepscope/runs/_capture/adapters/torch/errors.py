"""Reading the exceptions of torch's launchers and of DDP."""

import re
import traceback
from typing import Any

_UNUSED_INDICES = re.compile(r"Parameter indices which did not receive grad for rank \d+:([ \d]+)")


def exit_codes_of_children(error: Any) -> dict[int, int]:
    """Exit codes by pid, from the exceptions of torchrun and of torch.multiprocessing.spawn."""
    if type(error).__name__ == "ChildFailedError":
        return {failure.pid: failure.exitcode for failure in error.failures.values()}
    if type(error).__name__ in ("ProcessExitedException", "ProcessRaisedException"):
        return {error.error_pid: getattr(error, "exit_code", 1)}
    return {}


def unused_parameters(error: BaseException) -> list[str]:
    """The names of the parameters that DDP's error about an unfinished reduction gives by index."""
    if type(error) is not RuntimeError or not (found := _UNUSED_INDICES.search(str(error))):
        return []
    from torch.nn.parallel import DistributedDataParallel

    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    for model in reversed(owners):
        if isinstance(model, DistributedDataParallel):
            names = [
                name
                for name, parameter in model.module.named_parameters()
                if parameter.requires_grad and name not in model.parameters_to_ignore
            ]
            return [names[index] for index in map(int, found[1].split()) if index < len(names)]
    return []
