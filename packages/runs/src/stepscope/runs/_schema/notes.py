"""A type for each kind of note. A field named `time` is filled in when the note is written."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T", bound=type)

KIND_OF: dict[type, str] = {}

Frames = Sequence[Sequence[Any]]  # Each has the fields of a `Frame`.


class NoteWriter(Protocol):
    """Core's `Journal`, as far as notes need it."""

    def note(self, kind: str, /, **fields: object) -> None: ...


def write(journal: NoteWriter, note: Any) -> None:
    fields = note._asdict()
    fields.pop("time", None)
    journal.note(KIND_OF[type(note)], **fields)


def _kind(name: str) -> Callable[[T], T]:
    def register(note_type: T) -> T:
        KIND_OF[note_type] = name
        return note_type

    return register


@_kind("launch")
class Launched(NamedTuple):
    """A supervisor is starting the user's command."""

    id: str
    command: str
    hang_after: float | None


@_kind("signal")
class Interrupted(NamedTuple):
    """The supervisor got SIGINT, SIGTERM or SIGHUP."""

    number: int
    time: int = 0


@_kind("died")
class Died(NamedTuple):
    """The supervisor saw a process end."""

    pid: int
    returncode: int | None
    time: int = 0


@_kind("hang")
class HangAnnounced(NamedTuple):
    """The supervisor announced that these processes had hung."""

    pids: Sequence[int]
    time: int = 0


@_kind("finished")
class Finished(NamedTuple):
    """The user's command has ended."""

    returncode: int
    time: int = 0


@_kind("watch")
class Watching(NamedTuple):
    """This process is being watched."""

    launch: str | None
    cwd: str = ""


@_kind("exit")
class Exited(NamedTuple):
    """The process reached its exit handlers, or the end of `monitor()`."""

    phase: str
    frames: Frames = ()
    """Of the call of `sys.exit`, if that ended it."""


@_kind("lost")
class Lost(NamedTuple):
    """A hook or a probe failed, and its measurement is missing from here on."""

    name: str
    description: str
    error: str


@_kind("stopped")
class Stopped(NamedTuple):
    """Stepscope failed in a way that ended all watching of steps."""


@_kind("torch")
class TorchImported(NamedTuple):
    """The process uses torch."""

    version: str


@_kind("group")
class JoinedGroup(NamedTuple):
    """The process is in a process group, so it may wait for other ranks."""


@_kind("scaler")
class UsesScaler(NamedTuple):
    """The loss is scaled by a GradScaler, which skips the updates that overflow."""


@_kind("setup")
class Setup(NamedTuple):
    """What the first backward pass showed: its type of device, and if the model is sharded."""

    device: str
    sharded: bool


@_kind("loader")
class Loader(NamedTuple):
    """The DataLoader that feeds the training from here on, and the pids of its workers."""

    workers: Sequence[int]
    persistent: bool


@_kind("sampler")
class SamplerStarted(NamedTuple):
    """The sampler's native thread id, and faulthandler's id for the thread that it samples."""

    thread: int
    watching: int
    dumps: bool = True
    """Whether SIGURG makes faulthandler write out the stacks."""


@_kind("stack")
class SampledStack(NamedTuple):
    """A stack that rows of `samples` refer to by its id."""

    id: int
    frames: Frames
    flags: int


@_kind("compile")
class Compiled(NamedTuple):
    """One compilation by torch.compile. `id` is dynamo's, as in `FUNCTION/VERSION`."""

    step: int
    id: str
    seconds: float
    frames: Frames


@_kind("exception")
class Raised(NamedTuple):
    """The exception that ends the process. A launcher's gives its children's exit codes by pid."""

    type: str
    message: str
    frames: Frames
    flags: int
    step: int
    phase: str
    children: Mapping[Any, int]
    unused_parameters: Sequence[str] = ()
    """The names of those that DDP's error gives by their indices."""


@_kind("search")
class NanSearchStarted(NamedTuple):
    """`--find-nan` tracks every operation from this step on."""

    step: int


@_kind("nan")
class NanFound(NamedTuple):
    """The origin of the first NaN or Inf. `story` is the tracker's account of it."""

    step: int
    op: str
    module: str | None
    location: str | None
    phase: str
    options: Mapping[str, object]
    story: str
    picture: str | None


@_kind("thread")
class ThreadDied(NamedTuple):
    """An exception ended a thread that does not train."""

    name: str
    message: str
    frames: Frames


@_kind("collective")
class CollectiveSite(NamedTuple):
    """A line that calls one kind of collective in one process group."""

    id: int
    operation: str
    group: str
    dtype: str
    """Empty where the ranks need not agree on it."""
    frames: Frames


@_kind("members")
class GroupMembers(NamedTuple):
    """The global ranks of a process group."""

    group: str
    ranks: Sequence[int]


@_kind("collectives")
class LatestCollectives(NamedTuple):
    """The slots of the ring of collectives, where the file system could not map it."""

    slots: Sequence[Sequence[int]]
