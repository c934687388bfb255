"""Quantiles of any number of durations, in bounded memory."""

import array
import collections
import math

EXACT_UP_TO = 1024
_BUCKETS_PER_E = 200  # Neighbouring buckets are 0.5% apart.


class Durations:
    """Append to `recent`, and call `fold()` when it has more than `EXACT_UP_TO`."""

    __slots__ = ("_buckets", "_folded_count", "_folded_total", "recent")

    def __init__(self) -> None:
        self.recent = array.array("q")
        self._buckets: collections.Counter[int] = collections.Counter()
        self._folded_count = self._folded_total = 0

    @property
    def count(self) -> int:
        return self._folded_count + len(self.recent)

    @property
    def total(self) -> int:
        return self._folded_total + sum(self.recent)

    def fold(self) -> None:
        self._folded_count, self._folded_total = self.count, self.total
        self._buckets.update([round(math.log1p(each) * _BUCKETS_PER_E) for each in self.recent])
        del self.recent[:]

    def quantile(self, share: float) -> float:
        """Interpolated, like numpy's. Once folded, it is within 0.25%."""
        index, fraction = divmod(share * (self.count - 1), 1)
        below = self._nth(int(index))
        return below + fraction * (self._nth(int(index) + 1) - below) if fraction else below

    def _nth(self, index: int) -> float:
        if not self._buckets:
            return sorted(self.recent)[index]
        self.fold()
        for bucket in sorted(self._buckets):
            index -= self._buckets[bucket]
            if index < 0:
                break
        return math.expm1(bucket / _BUCKETS_PER_E)
