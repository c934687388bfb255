"""Noting which DataLoader feeds the training, so that its workers can be told from others."""

from collections.abc import Sequence

from stepscope.runs._capture import boundaries
from stepscope.runs._capture.adapters.torch.iterators import describe_iterator
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._capture.steps.segmenter import Step
from stepscope.runs._schema.boundaries import END_NEW_ITERATOR, Boundary
from stepscope.runs._schema.notes import Loader

_MOST_REMEMBERED = 256


class LoaderProbe(Probe):
    """Describes each iterator as it is made, since it may be gone when the segmenter judges it."""

    name, description = "loader", "the DataLoader's workers"

    def start(self) -> None:
        self._described: dict[int, Loader] = {}
        self._noted: Loader | None = None
        self.listen([END_NEW_ITERATOR])

    def after(self, boundary: Boundary, subject: object) -> None:
        self._described[boundary[1]] = describe_iterator(subject)
        if len(self._described) > _MOST_REMEMBERED:
            del self._described[next(iter(self._described))]

    def on_progress(self, steps: Sequence[Step], training_passes: Sequence[int]) -> None:
        for key in training_passes:
            loader = self._described.get(key) or describe_iterator(boundaries.subject_of(key))
            if loader != self._noted:
                self._noted = loader
                self.training.note(loader)
