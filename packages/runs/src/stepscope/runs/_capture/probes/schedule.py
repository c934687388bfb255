"""Calling each probe when it is due, under a guard of its own."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._capture.steps.segmenter import Step
from stepscope.runs._capture.training import Training
from stepscope.runs._schema.boundaries import KINDS
from stepscope.runs._schema.notes import Lost


class Schedule:
    """One session's probes. `set_due(kind, time)` tells the buffer when the first wants a kind."""

    def __init__(
        self,
        probe_types: Iterable[type[Probe]],
        training: Training,
        set_due: Callable[[int, int], None],
        on_loss: Callable[[Lost], None],
    ) -> None:
        self._set_due, self._on_loss = set_due, on_loss
        self._listeners: dict[int, dict[Probe, int]] = {kind: {} for kind in KINDS}
        self._guards: dict[Probe, Guard] = {}
        self._started: list[Probe] = []
        for probe_type in probe_types:
            probe = probe_type(training, self._listen)
            lost = functools.partial(self._drop, probe)
            self._guards[probe] = Guard(probe.name, probe.description, lost)

    def due(self, kind: int, now: int) -> list[tuple[Probe, Guard]]:
        listeners = self._listeners[kind].items()
        return [(probe, self._guards[probe]) for probe, since in listeners if since <= now]

    def start(self, *, in_worker: bool = False) -> None:
        self._started = [each for each in self._guards if each.runs_in_workers or not in_worker]
        self._call_each("start")

    def on_progress(self, steps: Sequence[Step], training_passes: Sequence[int]) -> None:
        self._call_each("on_progress", steps, training_passes)

    def tick(self, now: int) -> None:
        self._call_each("tick", now)

    def finish(self) -> None:
        self._call_each("finish")

    def _call_each(self, method: str, *arguments: Any) -> None:
        for probe in self._started:
            if getattr(type(probe), method) is not getattr(Probe, method):
                self._guards[probe].run(getattr(probe, method), *arguments)

    def _listen(self, probe: Probe, kind: int, since: int) -> None:
        listeners = self._listeners[kind]
        listeners[probe] = since
        self._set_due(kind, min(listeners.values()))

    def _drop(self, probe: Probe, lost: Lost) -> None:
        probe.stop_listening(kind for kind in KINDS if probe in self._listeners[kind])
        self._on_loss(lost)
        try:  # It may have something to undo, such as a mode that tracks every operation.
            probe.finish()
        except Exception as error:
            self._guards[probe].fail(error)
