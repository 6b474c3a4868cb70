"""Initial weights, as float32 arrays of shape (*kernel, inputs, outputs)."""

from collections.abc import Callable
from math import prod, sqrt
from typing import TypeAlias

import numpy as np

from tinylip.random import generator
from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape

Initialiser: TypeAlias = Callable[[Shape], Array]


def xavier(shape: Shape) -> Array:
    """Uniform, with variance 2 / (fan in + fan out): signals keep their size in both directions."""
    return _uniform(shape, variance=2 / (prod(shape[:-2]) * (shape[-2] + shape[-1])))


def he(shape: Shape) -> Array:
    """Uniform, with variance 2 / fan in. The 2 makes up for the half that ReLU removes."""
    return _uniform(shape, variance=2 / prod(shape[:-1]))


def orthogonal(shape: Shape) -> Array:
    """Orthonormal rows or columns. Repeated products with these neither grow nor shrink."""
    rows, columns = prod(shape[:-1]), shape[-1]
    q, r = np.linalg.qr(generator.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # QR's choice of signs would favour some directions
    return (q if rows >= columns else q.T).reshape(shape).astype(np.float32, order="C")


def zeros(shape: Shape) -> Array:
    return np.zeros(shape, np.float32)


def _uniform(shape: Shape, variance: float) -> Array:
    limit = sqrt(3 * variance)
    return generator.uniform(-limit, limit, shape).astype(np.float32)


def initial(init: Initialiser, shape: Shape) -> Array:
    """What a layer makes of an initialiser: float32, whatever that returns."""
    weights = np.asarray(init(shape), np.float32)
    if weights.shape != shape:
        raise ValueError(f"the initialiser gave shape {weights.shape} for {shape}")
    return weights


def check_sizes(**sizes: int) -> None:
    for name, size in sizes.items():
        if not isinstance(size, int | np.integer) or size < 1:
            raise ValueError(f"{name} must be a positive integer, not {size!r}")
