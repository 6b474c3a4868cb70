"""The compiled-code cache is never stale and never fatal, and other targets compute the same."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tinylip_kernels
from tinylip_kernels.cpu.runtime.jit import vector_bytes

PROGRAM = """
import numba.core.event, numpy as np
from tinylip_kernels import cpu
with numba.core.event.install_recorder("numba:compile") as compilations:
    y = cpu.relu(np.array([-1, 2], np.float32))
print(y.tolist(), "compiled" if compilations.buffer else "cached", end="")
"""


def test_the_cache_survives_damage_and_notices_changed_helpers(tmp_path):
    package, cache = tmp_path / "tinylip_kernels", tmp_path / "cache"
    shutil.copytree(Path(tinylip_kernels.__file__).parent, package)

    def run(cache=cache):
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert run() == "[0.0, 2.0] compiled"
    (stored,) = cache.rglob("*start*")
    stored.write_bytes(b"")
    assert run() == "[0.0, 2.0] compiled"
    assert run() == "[0.0, 2.0] cached"
    helper = package / "cpu" / "simd" / "vectors.py"
    helper.write_text(helper.read_text().replace('fcmp_ordered("<="', 'fcmp_ordered(">="'))
    assert run() == "[-1.0, 0.0] compiled"
    assert run(cache=stored / "not a folder") == "[-1.0, 0.0] compiled"


@pytest.mark.slow
def test_no_kernel_leaves_its_arrays_at_the_other_vector_width():
    """The parity tests again, with every access checked, and the tiles of another processor."""
    width = "32" if vector_bytes() == 64 else "64"
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "TINYLIP_VECTOR_BYTES": width}
    names = "test_cpu_parity.py", "test_routes.py", "test_guards.py"
    tests = [str(Path(__file__).with_name(name)) for name in names]
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-k", "not float64", *tests]
    subprocess.run(command, env=environment, check=True)
