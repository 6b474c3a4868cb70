"""A shape and a kernel of your own: python -m benchmarks.race benchmarks/suites/example.py"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.suites.kernels import passes
from benchmarks.workload import Workload, noise, perturbed
from tinylip import nn
from tinylip_kernels import Array


def im2col(x: Array, w: Array, b: Array) -> Array:
    patches = sliding_window_view(x, w.shape[:2], axis=(1, 2))  # (N, H, W, C, kH, kW)
    y: Array = np.tensordot(patches, w, ((4, 5, 3), (0, 1, 2))) + b
    return y


SUITE = {
    **passes("7×7", lambda: nn.Conv2D(3, 20, 7, stride=2), (4, 61, 61, 3)),
    "3×3": Workload(
        perturbed(nn.Conv2D(16, 32, 3)), noise(8, 30, 60, 16), "forward", own={"im2col": im2col}
    ),
}
