"""
Document a Triton kernel
========================

Sphinx takes an autotuned kernel for data, and leaves it out. With ``stepscope.docs`` it is the
function that you wrote, without the parameter that the compiler fills in.
"""

# sphinx_gallery_requires = ["triton"]  # noqa: ERA001

import subprocess
import sys
import tempfile
from pathlib import Path

KERNELS = '''
import triton
import triton.language as tl

@triton.autotune(configs=[triton.Config({"BLOCK": 128})], key=["n"])
@triton.jit
def scale(pointer, n, BLOCK: tl.constexpr, _semantic=None):
    """Double ``n`` numbers in place."""
'''


def documented(extension):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels.py").write_text(KERNELS)
        Path(folder, "conf.py").write_text(f"extensions = [{extension!r}]")
        Path(folder, "index.rst").write_text(".. automodule:: kernels\n   :members:\n")
        build = [sys.executable, "-m", "sphinx", "-qW", "-b", "text", ".", "out"]
        subprocess.run(build, cwd=folder, check=True)
        return Path(folder, "out", "index.txt").read_text().strip() or "(an empty page)"


# %%
# With autodoc alone:
print(documented("sphinx.ext.autodoc"))

# %%
# With Stepscope:
print(documented("stepscope.docs"))
