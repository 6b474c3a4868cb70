"""The stages: what each runs, what it needs, and its share of the time.

None needs Numba's kernels or the face detector, so most machines with CuPy and PyTorch have all
that they use.
"""

import sys
from importlib.util import find_spec
from pathlib import Path

from benchmarks.gpu.runner import Stage
from benchmarks.harness import cores

KERNEL_PACKAGES = "numpy", "cupy"
LIPREADING = *KERNEL_PACKAGES, "safetensors"
TRAINING = *LIPREADING, "cv2", "PIL", "filelock", "matplotlib", "rich"
TESTS = *LIPREADING, "pytest", "hypothesis", "typer"

GRAPH_TESTS = ["tests/cuda/test_capture.py", "tests/cuda/test_fit.py"]
ENGINES = "tinylip-cuda,torch-cuda-eager,torch-cuda,torch-cuda-tf32"
SANITIZERS = "memcheck", "racecheck", "synccheck", "initcheck"
# CuPy's memory pool would hide out-of-bounds accesses and uninitialized reads from the sanitizer.
NO_POOL = "import cupy, pytest, sys; cupy.cuda.set_allocator(None); sys.exit(pytest.main())"


def stages(out: Path, data: Path | None) -> dict[str, Stage]:
    """In order of importance, in case the run is stopped early."""
    python, module = sys.executable, [sys.executable, "-m"]
    options = ["-v", "--tb=short", "-m", "cuda and not emulated"]  # -v: a line for each result
    parallel = ["-n", "auto", "--maxprocesses=8"] if find_spec("xdist") else []
    pytest = [*module, "pytest", *options, *parallel]
    parity = [*pytest, "tests/cuda", *(f"--ignore={file}" for file in GRAPH_TESTS)]
    race = [*module, "benchmarks.race", "steps", "-e", ENGINES, f"-t{cores()}", f"--out={out}"]
    training = [*module, "benchmarks.gpu.training", *([str(data)] if data else [])]
    # A CuPy that is newer than the driver looks up functions that the driver lacks. That is
    # harmless, but the sanitizer would report each failed lookup as an error.
    sanitizer = ["compute-sanitizer", "--error-exitcode=1", "--report-api-errors", "no", "--tool"]
    kernel_tests = [python, "-c", NO_POOL, *options, "tests/cuda/test_kernels.py"]
    sanitized = {tool: [*sanitizer, tool, *kernel_tests] for tool in SANITIZERS}
    profile = [*module, "benchmarks.gpu.launches", "cnn3d", "lstm"]
    ladder = [python, "kernels/ladders/conv_cuda/ladder.py"]
    racing = *LIPREADING, "torch", "cloudpickle", "llvmlite", "matplotlib"
    return {
        "parity": Stage(6, {"parity": parity}, TESTS),
        "race": Stage(9, {"race": race}, racing),
        "graphs": Stage(4, {"graphs": [*pytest, *GRAPH_TESTS]}, (*TESTS, *TRAINING)),
        "training": Stage(2, {"training": training}, TRAINING),
        "sanitizer": Stage(4, sanitized, TESTS),
        "profile": Stage(2, {"profile": profile}, (*LIPREADING, "torch")),
        "ladder": Stage(1, {"ladder": ladder}, KERNEL_PACKAGES),
    }
