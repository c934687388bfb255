"""When a probe next looks, if it looks often at first and then more seldom."""

_SHORTEST_PAUSE_NS, _LONGEST_PAUSE_NS = 10_000_000, 250_000_000
_PAUSE_PER_AGE = 8


class Pacing:
    """Pauses that grow with the time since the first look. Most runs that go wrong do so early."""

    def __init__(self) -> None:
        self._first_look: int | None = None

    def next_look(self, now: int) -> int:
        if self._first_look is None:
            self._first_look = now
        pause = _SHORTEST_PAUSE_NS + (now - self._first_look) // _PAUSE_PER_AGE
        return now + min(pause, _LONGEST_PAUSE_NS)
