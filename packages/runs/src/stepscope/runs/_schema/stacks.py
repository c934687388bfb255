"""Stacks, as notes hold them."""

from typing import NamedTuple

# Flags of a stack: in a module's forward, in communication, importing or compiling, and long
# outside the training loop or in eval mode.
IN_MODEL, WAITING, PREPARING, LEFT_LOOP = 1, 2, 4, 8


class Frame(NamedTuple):
    """One call of a stack. Only the user's own frames keep their source."""

    path: str
    line: int
    function: str
    is_user: bool
    source: str
