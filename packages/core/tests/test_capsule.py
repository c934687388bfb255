import collections
import ctypes
import subprocess
from pathlib import Path

import pytest

from stepscope.core import read, record
from stepscope.core.plugin import native_api

HERE = Path(__file__).parent


@pytest.mark.needs("cc")
def test_native_threads_write_through_the_capsule_without_the_gil(storage, tmp_path, out):
    library = tmp_path / "caller.so"
    flags = ["-shared", "-fPIC", "-pthread", f"-I{HERE.parent / 'native'}"]
    subprocess.run(["cc", *flags, HERE / "native_caller.c", "-o", library], check=True)
    unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    api = ctypes.c_void_p(unwrap(native_api, b"stepscope.core.plugin.native_api"))
    with record(out):
        assert ctypes.CDLL(library).run(api) == 1
    by_thread = collections.defaultdict(list)
    for event in read(out).processes[0].events():
        assert event.label == ("native", "c", 7, 0xFF00FF00)
        by_thread[event.lane].append(event.value)
    assert list(by_thread.values()) == [list(range(20_000))] * 4
