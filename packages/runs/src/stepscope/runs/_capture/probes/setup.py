"""Learning the device and the kind of parallelism from the first backward pass."""

from stepscope.runs._capture.adapters.torch import devices, distributed, tensors
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._schema.boundaries import BEGIN_BACKWARD
from stepscope.runs._schema.notes import Setup


class SetupProbe(Probe):
    """Writes the note `setup`, and finds the device's clock for the other probes."""

    name, description = "setup", "which device the model is on"

    def start(self) -> None:
        self.listen([BEGIN_BACKWARD])

    def before(self, kind: int, subject: object) -> None:
        self.stop_listening([BEGIN_BACKWARD])
        device = tensors.device_of(tensors.first_of(subject))
        self.training.journal.note("process", worker=False)
        self.training.note(Setup(device.partition(":")[0], distributed.is_sharded()))
        self.training.device = devices.clock_of(device)
