"""Acting on a part of torch once the program imports it, without importing torch."""

import sys
from collections.abc import Callable
from types import ModuleType


class _ImportWatcher:
    """An import finder that finds nothing. Each import only gives it a chance to look."""

    def __init__(self, module: str, act: Callable[[ModuleType], None]) -> None:
        self._module, self._act, self.done = module, act, False

    def find_spec(self, *_: object, **__: object) -> None:
        # It stays in the list when done, as leaving would make this import skip the next finder.
        module = None if self.done else sys.modules.get(self._module)
        if module is not None and not getattr(module.__spec__, "_initializing", False):
            self.done = True
            self._act(module)


def when_imported(module: str, act: Callable[[ModuleType], None]) -> None:
    """Call `act` with `module`: now if it is loaded, or else at the first import after its own.

    That suits the inner modules of torch, which are always followed by more of its imports.
    """
    watcher = _ImportWatcher(module, act)
    watcher.find_spec()
    if not watcher.done:
        sys.meta_path.insert(0, watcher)
