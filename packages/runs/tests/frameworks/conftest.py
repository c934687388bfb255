import shutil
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent / "scripts" / "planted.py"


@pytest.fixture
def planted(shell):
    """Puts the script in the shell's folder, and gives the location of each fault in it."""
    shutil.copy(SCRIPT, shell.folder)
    return {
        fault: f"planted.py:{number}"
        for number, line in enumerate(SCRIPT.read_text().splitlines(), 1)
        for fault in line.partition("  # ")[2].split()
    }
