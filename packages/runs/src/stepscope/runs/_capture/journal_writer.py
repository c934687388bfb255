"""Writing what the timeline finds into the recording."""

from collections.abc import Callable, Sequence
from functools import partial

from stepscope.core.plugin import Journal, Label, enter_phase, rename_phase
from stepscope.runs._capture.run_queue import RunQueue
from stepscope.runs._capture.torch_state import describe_loader
from stepscope.runs._schema import CHECKPOINT, PHASES, TABLES, VALIDATION

LABELS = [Label(name, "stepscope") for name in PHASES]

BRIEF_NS = 5_000_000
"""Steps shorter than this share the chores that each longer step does for itself."""


class JournalWriter:
    def __init__(self, journal: Journal) -> None:
        self.show: Sequence[Callable[[], None]] = [partial(enter_phase, each) for each in LABELS]
        self._mirror: Callable[[str | None], None] | None = None
        self.run_queue: RunQueue | None = None
        self.queue_every_ns = 10 * BRIEF_NS
        self._journal = journal
        self.append_step = journal.table("steps", TABLES["steps"], mapped=True)
        self._outside = journal.table("outside", TABLES["outside"])
        self._queued = self.queue_due = 0
        self._loader: dict[str, object] = {}

    def mirror_to(self, mirror: Callable[[str | None], None] | None) -> None:
        """Also tell `mirror` the name of each phase."""
        if mirror and not self._mirror:
            self._mirror = mirror

            def show(phase: int) -> None:
                enter_phase(LABELS[phase])
                mirror(PHASES[phase])

            self.show = [partial(show, phase) for phase in range(len(PHASES))]

    @property
    def is_mirrored(self) -> bool:
        return self._mirror is not None

    def rename(self, phase: int) -> None:
        rename_phase(LABELS[phase])

    def found_training_pass(self, iterator: object) -> None:
        loader = describe_loader(iterator)
        if loader != self._loader:
            self._loader = loader
            self._journal.note("loader", **loader)

    def read_queue(self, now: int) -> int:
        self.queue_due = now + self.queue_every_ns
        return self.run_queue.since_last() if self.run_queue else 0

    def completed(self, step: int, end: int, spent: list[int], flags: int, again: bool) -> None:
        queued = self.read_queue(end) if end > self.queue_due else 0
        self._queued = queued + self._queued * again
        data, forward, backward, optimizer, _, validation, checkpoint, _ = spent
        if validation or checkpoint:
            self.write_outside(step, spent)
        self.append_step(
            step,
            end,
            sum(spent) / 1e9,
            data / 1e9,
            forward / 1e9,
            backward / 1e9,
            optimizer / 1e9,
            self._queued / 1e9,
            flags,
        )

    def write_outside(self, step: int, spent: list[int]) -> None:
        if spent[VALIDATION] or spent[CHECKPOINT]:
            self._outside(step, spent[VALIDATION] / 1e9, spent[CHECKPOINT] / 1e9)

    def close(self) -> None:
        enter_phase(None)
        if self._mirror:
            self._mirror(None)
        if self.run_queue:
            self.run_queue.close()
