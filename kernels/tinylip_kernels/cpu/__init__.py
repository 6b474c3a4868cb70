"""Numba kernels."""

from tinylip_kernels.reference import *  # noqa: F403
