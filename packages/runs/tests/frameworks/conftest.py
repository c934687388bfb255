import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parent / "scripts"
TOOLS = Path(__file__).parents[4] / "tools"


def copy_script(name, shell):
    """Puts the script in the shell's folder, and gives the location of each fault in it."""
    shutil.copy(SCRIPTS / name, shell.folder)
    return {
        fault: f"{name}:{number}"
        for number, line in enumerate((SCRIPTS / name).read_text().splitlines(), 1)
        for fault in line.partition("  # ")[2].split()
    }


@pytest.fixture
def planted(shell):
    return copy_script("planted.py", shell)


class Device:
    """Builds the commands that run on_device.py on one type of device."""

    def __init__(self, kind, shell):
        self.kind, self.lines = kind, copy_script("on_device.py", shell)

    def command(self, words, *options, ranks=0):
        launcher = []
        if ranks:
            import torch

            if self.kind == "cuda" and torch.cuda.device_count() < ranks:
                pytest.skip(f"needs {ranks} CUDA devices")
            launcher = ["--", sys.executable, "-m", "torch.distributed.run", "--standalone"]
            launcher += ["--local-addr", "127.0.0.1", "--nproc-per-node", str(ranks)]
        return [
            "run",
            "--out",
            "out",
            *options,
            *launcher,
            "on_device.py",
            self.kind,
            *words.split(),
        ]


@pytest.fixture(scope="session")
def _built_simulator():
    """Compiling it within a watched script would look like a hang."""
    subprocess.run([sys.executable, "-c", "import simgpu"], cwd=TOOLS, check=True)


@pytest.fixture(
    params=[
        pytest.param("simgpu", marks=pytest.mark.needs("g++")),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def device(request, shell):
    """The simulated GPU, and a real one where there is one."""
    if request.param == "simgpu":
        paths = filter(None, [shell.env.get("PYTHONPATH"), str(TOOLS)])
        shell.env["PYTHONPATH"] = ":".join(paths)
        request.getfixturevalue("_built_simulator")
    return Device(request.param, shell)
