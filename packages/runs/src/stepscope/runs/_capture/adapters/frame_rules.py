"""What an adapter knows of its library's frames. It is plain data, so it imports no framework."""

from typing import NamedTuple


class FrameRules(NamedTuple):
    """Each field but the last lists parts of paths, written with forward slashes."""

    model: tuple[str, ...] = ()
    """Code that runs in a model's forward pass."""
    communication: tuple[str, ...] = ()
    """Code in which a rank waits for others, if it is the innermost."""
    backward_engine: tuple[str, ...] = ()
    """Code that waits while other threads run a backward pass, if it is the innermost."""
    compiler: tuple[str, ...] = ()
    fetching: tuple[str, ...] = ()
    """Code in which a loader's worker makes a batch."""
    hook_callers: tuple[str, ...] = ()
    """Code that calls our hooks in a loop, which is not the training loop."""
    worker_functions: tuple[str, ...] = ()
    """The outermost function of a loader's worker. After a fork, its callers are the parent's."""
