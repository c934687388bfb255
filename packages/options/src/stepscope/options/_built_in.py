"""The options that every process has."""

import difflib
import logging
import os

from stepscope.core import get_logger
from stepscope.options._conversion import count, of_type, one_of, proportion, size
from stepscope.options._layers import process_values
from stepscope.options._registry import PREFIX, add_built_in

AMP = add_built_in("amp", proportion, "The share of a device's memory for temporaries")
PARTIALTYPE = add_built_in("partialtype", one_of(["half", "float"]), "The type of partial sums")
SERIAL_FACTOR = add_built_in("serial_factor", count, "The number of chunks")
SERIAL_MODE = add_built_in(
    "serial_mode",
    one_of(["none", "input_channels", "reducing_dim", "output_channels"]),
    "The dimension to cut into chunks",
)
add_built_in("memory_budget", size, "The bytes that an operation may use for temporaries")
add_built_in("logger", of_type(logging.Logger), "Where scopes log", get_logger("options"))


def _warn_of_misspelt_variables() -> None:
    # No error, as a library may yet register an option of that name.
    known = [name.upper() for name in process_values]
    for name in (key.removeprefix(PREFIX) for key in os.environ if key.startswith(PREFIX)):
        if name not in known:
            for near in difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.9):
                message = "%s names no built-in option. Did you mean %s?"
                get_logger("options").warning(message, PREFIX + name, PREFIX + near)


_warn_of_misspelt_variables()
