"""Saving the latest collectives on a file system that cannot be mapped."""

from stepscope.runs import _thresholds as thresholds
from stepscope.runs._capture.probes.probe import Probe

_SAVES_PER_DOUBLING = 10


class CollectivesProbe(Probe):
    """Saves them when the training thread has stopped making progress, and at the end."""

    name, description = "collectives", "the latest collectives"

    _saved_since = _saves = 0

    def tick(self, now: int) -> None:
        since = self.training.progress().intervals.since
        # In a run of very long steps, the wait grows until an ordinary step is no reason to save.
        least_s = thresholds.STUCK_S * 2 ** (self._saves // _SAVES_PER_DOUBLING)
        if now - since > least_s * 1e9:
            self._saves += since != self._saved_since
            self._saved_since = since
            self.training.collectives.save()

    def finish(self) -> None:
        self.training.collectives.save()
