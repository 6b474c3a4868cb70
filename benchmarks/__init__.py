"""Races between tinylip and other frameworks. Start with `python -m benchmarks.race --help`."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# `python -m` finds the checkout's `tinylip`. Its kernels must come from the checkout too, whether
# or not some copy of them is installed.
sys.path.insert(0, str(ROOT / "kernels"))
