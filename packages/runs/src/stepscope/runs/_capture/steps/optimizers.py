"""Deciding whether an update starts a new step, or adds to the last one."""

from collections.abc import Iterable


class OptimizerPairing:
    """Optimizers that each update once make one step. It ends when one of them updates again."""

    def __init__(self, known: Iterable[int] = ()) -> None:
        self.known = set(known)
        """The keys of the optimizers that have updated, and still exist."""
        self._in_last_step = set(self.known)

    def joins_last_step(self, key: int, has_own_batch: bool) -> bool:
        """Take note of an update. A new optimizer with its own batch starts another training."""
        if key in self.known:
            joins = key not in self._in_last_step
        else:
            joins = not has_own_batch and not self._in_last_step.isdisjoint(self.known)
            self.known.add(key)
        if joins:
            self._in_last_step.add(key)
        else:
            self._in_last_step = {key}
        return joins
