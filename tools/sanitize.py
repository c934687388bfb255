"""Runs the native packages' tests under AddressSanitizer and UBSan. Arguments go to pytest.

The packages are copied and built in a temporary folder, so the checkout's libraries stay fast.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.native import build, native_packages

FLAGS = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g"
# The twins run no C, and ASan holds on to freed memory, which spoils any measure of growth.
SELECTION = "not twin and not memory_stays_flat"
# The rest of runs' tests time real training, and reach no more of its C than these do.
TESTS = {"runs": ["tests/test_boundaries.py"]}
IN_USE = "import importlib, sys; print(importlib.import_module(sys.argv[1]).__file__)"


def runtime(library: str) -> str:
    return subprocess.check_output(["cc", f"-print-file-name={library}"], text=True).strip()


def run_tests(scratch: Path, arguments: list[str]) -> int:
    os.environ.update(CFLAGS=FLAGS, LDFLAGS=FLAGS)
    copies = [shutil.copytree(package, scratch / package.name) for package in native_packages()]
    modules = [build(copy) for copy in copies]
    del os.environ["CFLAGS"], os.environ["LDFLAGS"]
    # Reports go to files, or one from a child that a test expects to die would pass unseen.
    log = f"log_path={scratch / 'report'}"
    os.environ.update(
        PYTHONPATH=os.pathsep.join(str(copy / "src") for copy in copies),
        PYTHONMALLOC="malloc",
        # ASan must find the C++ runtime as it starts, to follow the exceptions that torch throws.
        LD_PRELOAD=f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        # CPython does not free all it holds at exit, and some tests crash on purpose.
        ASAN_OPTIONS=f"{log}:detect_leaks=0:handle_segv=0:allocator_may_return_null=1",
        UBSAN_OPTIONS=f"{log}:print_stacktrace=1",
    )
    for module in modules:
        check = [sys.executable, "-c", IN_USE, module]
        loaded = subprocess.run(check, stdout=subprocess.PIPE, text=True, check=False).stdout
        if not Path(loaded).is_relative_to(scratch):
            print(f"The sanitized build of {module} did not load. {loaded}", file=sys.stderr)
            return 1
    pytest = [sys.executable, "-m", "pytest", "-n", "auto", "-k", SELECTION]
    tests = [each / path for each in native_packages() for path in TESTS.get(each.name, ["tests"])]
    return subprocess.call([*pytest, *(arguments or tests)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="stepscope-sanitize-") as folder:
        status = run_tests(Path(folder), sys.argv[1:])
        reports = [file.read_text(errors="replace") for file in Path(folder).glob("report.*")]
    sys.exit("\n".join(reports) or status)
