"""Builds each package's sdist and wheel, and checks that they are fit to publish."""

import sys
import sysconfig
import zipfile
from os import environ, pathsep
from pathlib import Path

from packaging.metadata import Metadata
from packaging.utils import parse_wheel_filename

from tools.release.commands import ReleaseError, run
from tools.release.members import project_of

VARIABLES = {
    # auditwheel and build look on PATH for patchelf and uv, which are installed beside them.
    "PATH": sysconfig.get_path("scripts") + pathsep + environ["PATH"],
    "STEPSCOPE_REQUIRE_NATIVE": "1",
    # Inherited from a hatch shell, this would strip the umbrella of its requirements.
    "STEPSCOPE_WORKSPACE": "0",
}


def build(root: Path, name: str, output: Path) -> list[Path]:
    """Build into the empty folder `output`. The wheel comes from the sdist, which proves that."""
    project = root / project_of(name)
    _tool("build", "--installer", "uv", "--outdir", output, cwd=project)
    native = (project / "hatch_build.py").exists()
    if native:
        (wheel,) = output.glob("*.whl")
        _tool("auditwheel", "repair", "--wheel-dir", output, wheel, cwd=output)
        wheel.unlink()
    files = sorted(output.iterdir())
    _tool("twine", "check", "--strict", *files, cwd=output)
    (wheel,) = output.glob("*.whl")
    check_wheel(wheel, native=native)
    return files


def check_wheel(wheel: Path, *, native: bool) -> None:
    with zipfile.ZipFile(wheel) as archive:
        files = archive.namelist()
        (record,) = (file for file in files if file.endswith(".dist-info/METADATA"))
        metadata = Metadata.from_email(archive.read(record))
    tags = parse_wheel_filename(wheel.name)[3]
    faults = [
        f"requires {need}, which is not a range of versions"
        for need in metadata.requires_dist or []
        if not need.specifier
    ]
    if not any(file.endswith(".dist-info/licenses/LICENSE") for file in files):
        faults.append("has no LICENSE")
    if not any(file.endswith("/py.typed") for file in files):
        faults.append("has no py.typed")
    if native and not all(t.abi == "abi3" and t.platform.startswith("manylinux") for t in tags):
        faults.append("is not an abi3 manylinux wheel")
    if faults:
        raise ReleaseError(f"{wheel.name} {', and '.join(faults)}.")


def _tool(module: str, *arguments: str | Path, cwd: Path) -> None:
    # -P, or a folder named build in the project would stand in for the module.
    run(sys.executable, "-P", "-m", module, *arguments, cwd=cwd, variables=VARIABLES)
