import mmap
import weakref
from collections.abc import Callable
from typing import Any, Self

subjects: dict[int, tuple[int, weakref.ref[Any]]]

class Span:
    def __new__(
        cls,
        original: Callable[..., Any],
        begin: int,
        end: int,
        keyword: str,
        on_error: Callable[[BaseException], None],
        /,
    ) -> Self: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def attach(
    memory: mmap.mmap | None,
    graph_counter: Callable[[], int] | None,
    handler: Callable[[int, Any], None] | None,
    /,
) -> None: ...
def append(kind: int, key: int, graph: int, /) -> int: ...
def emit(kind: int, subject: object, /) -> None: ...
def begin_update(optimizer: object, /, *_: object) -> None: ...
def end_update(optimizer: object, /, *_: object) -> None: ...
def release(subject_id: int, reference: object, /) -> None: ...
def thread_id() -> int: ...
