"""What every kind of finding declares about itself."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._analysis.model import Finding, Run


class Detector(NamedTuple):
    """One kind of finding, and the pure function that finds it."""

    kind: str
    find: Callable[[Run], Iterable[Finding]]
    needs: tuple[str, ...] = ()
    """Names of hooks and probes. If a rank lost one, this is not run, and the report says so."""
    supersedes: tuple[str, ...] = ()
    """Kinds whose findings are dropped where one of this kind has the same cause."""
    is_fatal: bool = False
    """Whether it ends a run or makes it worthless. Those come first, and in the live view too."""

    def can_run_on(self, run: Run) -> bool:
        return run.lost.keys().isdisjoint(self.needs)


def have_same_cause(finding: Finding, other: Finding) -> bool:
    """By their steps if both are about particular steps, and else by their line."""
    if finding.steps is not None and other.steps is not None:
        return bool(np.isin(other.steps, finding.steps).mean() > thresholds.MAJORITY)
    return finding.line == other.line
