"""Giving each distinct stack an id, so that a sample is one small row."""

from stepscope.runs._capture.sampling.stacks import Calls, summarize_calls
from stepscope.runs._capture.training import Training
from stepscope.runs._schema.notes import SampledStack
from stepscope.runs._schema.stacks import PREPARING

_MOST_STACKS = 10_000


class StackTable:
    """The stacks that have been written to the recording."""

    def __init__(self, training: Training) -> None:
        self._training, self._last_id = training, 0
        self._by_calls: dict[int, tuple[int, int]] = {}
        self._by_frames: dict[int, int] = {}

    def identify(self, calls: Calls, more_flags: int = 0) -> tuple[int, int]:
        """The stack's id and flags. A new one is written first."""
        known = self._by_calls.get(key := hash((calls, more_flags)))
        if known is None:
            if len(self._by_calls) >= _MOST_STACKS:
                self._by_calls.clear()
                self._by_frames.clear()
            frames, flags = summarize_calls(calls)
            flags |= more_flags
            if flags & PREPARING:  # Imports and compilers have endless stacks, of no interest.
                frames = [frame for frame in frames if frame.is_user]
            number = self._by_frames.get(summary := hash((*frames, flags)))
            if number is None:
                number = self._by_frames[summary] = self._last_id = self._last_id + 1
                self._training.note(SampledStack(number, frames, flags))
            known = self._by_calls[key] = number, flags
        return known
