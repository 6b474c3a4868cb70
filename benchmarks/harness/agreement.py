"""Whether two engines computed the same thing. Nothing is timed until they have."""

import numpy as np

from benchmarks.workload import Workload, layers_of
from tinylip import nn
from tinylip.nn.conv import MaxPool
from tinylip_kernels import Array

ELEMENT_TOLERANCE = 2e-4  # for the worst element, against the largest
NORM_TOLERANCE = 5e-3  # for the root mean square of the error, against that of the array


class DisagreementError(Exception):
    pass


def has_kinks(workload: Workload) -> bool:
    """Whether rounding can change a pool's winner, or the sign that a ReLU sees.

    That moves a few elements of a gradient a long way, so such gradients are compared by norm.
    """
    _, *later = layers_of(workload.model)  # the first layer's input is exact
    return bool(workload.gradient_names) and any(isinstance(x, nn.ReLU | MaxPool) for x in later)


def compare(
    workload: Workload, got: dict[str, Array], expected: dict[str, Array], slack: float = 1
) -> float:
    """The largest relative error, if it is within what float32 rounding explains."""
    if got.keys() != expected.keys():
        raise DisagreementError(f"it returned {list(got)}, not {list(expected)}")
    kinked = has_kinks(workload)
    largest = max(_root_mean_square(array) for name, array in expected.items() if name != "loss")
    worst = 0.0
    for name, right in expected.items():
        if (got[name].shape, got[name].dtype) != (right.shape, right.dtype):
            found, wanted = (f"{a.dtype} {a.shape}" for a in (got[name], right))
            raise DisagreementError(f"the {name} is {found}, not {wanted}")
        by_norm = kinked and name.startswith("gradient")
        size = _root_mean_square if by_norm else _peak
        # Some gradients, such as a bias's before batch norm, are zero but for rounding.
        error = size(got[name] - right) / max(size(right), 1e-2 * largest, 1e-30)
        if not error <= slack * (NORM_TOLERANCE if by_norm else ELEMENT_TOLERANCE):  # NaN fails too
            raise DisagreementError(f"the {name} has a relative error of {error:.2g}")
        worst = max(worst, error)
    return worst


def _root_mean_square(array: Array) -> float:
    return float(np.sqrt(np.square(array).mean()))


def _peak(array: Array) -> float:
    return float(np.abs(array).max())
