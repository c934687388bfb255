"""Compiles the extension on first use, once for each source, torch and Python."""

import fcntl
import hashlib
import importlib.util
import os
import subprocess
import sysconfig
from pathlib import Path
from types import ModuleType

import torch

SOURCES = Path(__file__).parent / "native"
CACHE = Path(__file__).parents[2] / "build" / "simgpu"


def _command() -> list[str]:
    root = Path(torch.__file__).parent
    return [
        *(os.environ.get("CXX", "g++"), "-std=c++20", "-O1", "-shared", "-fPIC"),
        *("-fvisibility=hidden", f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}"),
        *("-isystem", str(root / "include"), "-isystem", sysconfig.get_path("include")),
        *(str(SOURCES / "module.cpp"), f"-L{root / 'lib'}"),
        *("-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]


def load() -> ModuleType:
    digest = hashlib.sha256(f"{torch.__version__} {sysconfig.get_config_var('SOABI')}".encode())
    for source in (Path(__file__), *sorted(SOURCES.iterdir())):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("SIMGPU_CACHE") or CACHE)
    cache.mkdir(parents=True, exist_ok=True)
    library = cache / f"{digest.hexdigest()[:16]}.so"
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = library.with_suffix(".partial")
            subprocess.run([*_command(), "-o", str(partial)], check=True)
            partial.rename(library)
    spec = importlib.util.spec_from_file_location("_simgpu", library)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
