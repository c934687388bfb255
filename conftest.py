"""The rules that every suite shares: markers, outside programs and the torch-free matrix."""

import importlib.util
import os
import runpy
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked full")
    parser.addoption(
        "--torch-free",
        action="store_true",
        help="leave out the folders named frameworks, which need torch and the like",
    )


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "frameworks" and config.getoption("--torch-free"):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [item for item in items if not item.get_closest_marker("full")]


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        for program in marker.args:
            if shutil.which(program) is None:
                stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
                stop(f"needs the program {program}, which is not on PATH")
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a CUDA device")


def has_gpu():
    if importlib.util.find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


@pytest.fixture(scope="session")
def perfetto():
    """`perfetto.load(path).query(sql)`, in Perfetto's real engine. It needs node."""
    module = runpy.run_path(str(Path(__file__).parent / "tools" / "perfetto_engine" / "engine.py"))
    with module["Engine"]() as engine:
        yield engine
