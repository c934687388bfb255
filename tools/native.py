"""Rebuilds each C extension whose sources have changed. Editable installs do not notice that."""

import runpy
import shutil
import sys
import tomllib
from pathlib import Path

from setuptools.errors import CCompilerError

PACKAGES = Path(__file__).resolve().parents[1] / "packages"


def native_packages() -> list[Path]:
    return sorted(hook.parent for hook in PACKAGES.glob("*/hatch_build.py"))


def extension_of(package: Path) -> tuple[str, str]:
    """The module's name and its folder of sources, as the package gives them to its build hook."""
    settings = tomllib.loads((package / "pyproject.toml").read_text(encoding="utf-8"))
    hook = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["hooks"]["custom"]
    return hook["module"], hook["sources"]


def is_stale(package: Path) -> bool:
    module, sources = extension_of(package)
    library = package / "src" / f"{module.replace('.', '/')}.abi3.so"
    inputs = [package / "hatch_build.py", *(package / sources).iterdir()]
    return not library.exists() or any(f.stat().st_mtime > library.stat().st_mtime for f in inputs)


def build(package: Path) -> str:
    """Compile the package's extension in place, and return the module's name."""
    module, sources = extension_of(package)
    print(f"Compiling {module}", file=sys.stderr)
    try:
        runpy.run_path(str(package / "hatch_build.py"))["compile_extension"](
            package, module, sources
        )
    except CCompilerError as error:
        sys.exit(f"{module} did not compile: {error}")
    return module


if __name__ == "__main__" and sys.platform == "linux" and shutil.which("cc"):
    for package in filter(is_stale, native_packages()):
        build(package)
