"""Builds the package's C extension, or leaves it to the Python twin where that cannot be done.

Set STEPSCOPE_REQUIRE_NATIVE=1 to make a failed build an error.
"""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from setuptools import Distribution, Extension
from setuptools.errors import BaseError, CCompilerError

FLAGS = ["-std=gnu11", "-O2", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-plt", "-flto"]


def compile_extension(root: Path, module: str, sources: str) -> Path:
    """Compile the C files in `root/sources` into `root/src`, and return the library's path."""
    extension = Extension(
        module,
        sorted(str(path) for path in (root / sources).glob("*.c")),
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("_GNU_SOURCE", "1")],
        extra_compile_args=FLAGS,
        extra_link_args=FLAGS,
        py_limited_api=True,
    )
    command: Any = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    with tempfile.TemporaryDirectory(dir=root) as scratch:
        command.build_temp = command.build_lib = scratch
        command.ensure_finalized()
        command.run()
        built = Path(command.get_ext_fullpath(module))
        # Renamed into place, because writing over a loaded library crashes whoever has it open.
        return built.replace(root / "src" / built.relative_to(scratch))


class NativeHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux" or sysconfig.get_config_var("Py_GIL_DISABLED"):
            return
        root = Path(self.root)
        try:
            library = compile_extension(root, self.config["module"], self.config["sources"])
        except (BaseError, CCompilerError, OSError) as error:
            if os.environ.get("STEPSCOPE_REQUIRE_NATIVE") == "1":
                raise
            self.app.display_warning(f"Using the slower Python twin, as C did not build: {error}")
            return
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["tag"] = f"cp311-abi3-{platform}"
        build_data["pure_python"] = False
        build_data["artifacts"].append(f"/{library.relative_to(root).as_posix()}")
