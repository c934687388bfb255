"""What every kind of finding declares about itself."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from stepscope.runs._analysis.model import Finding, Run


class Detector(NamedTuple):
    """One kind of finding, and the pure function that finds it."""

    kind: str
    find: Callable[[Run], Iterable[Finding]]
    needs: tuple[str, ...] = ()
    """Names of hooks and probes. If a rank lost one, this is not run, and the report says so."""
    may_miss_without: tuple[str, ...] = ()
    """The same, except that what it finds without them still holds, so it is run."""
    supersedes: tuple[str, ...] = ()
    """Kinds whose findings are dropped where one of this kind names the same line."""
    is_fatal: bool = False
    """Whether it ends a run or makes it worthless. Those come first, and in the live view too."""

    def can_run_on(self, run: Run) -> bool:
        return run.lost.keys().isdisjoint(self.needs)

    def can_clear(self, run: Run) -> bool:
        """Whether finding nothing means that nothing is there."""
        return run.lost.keys().isdisjoint(self.needs + self.may_miss_without)
