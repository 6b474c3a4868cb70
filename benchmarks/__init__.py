"""Benchmarks of tinylip against other frameworks. Start with `python -m benchmarks.race --help`.

A *race* times several *engines* on the same *workloads*. A *peer* is an engine that serves as a
baseline: PyTorch or JAX. The other engines are tinylip's back ends, and a user's own kernels.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# `python -m` imports `tinylip` from the checkout, so import the kernels from the checkout too.
sys.path.insert(0, str(ROOT / "kernels"))
