"""Whether two engines computed the same thing. Nothing is timed until they have."""

import numpy as np

from benchmarks.workload import Workload, layers_of
from tinylip import nn
from tinylip.nn.conv import MaxPool
from tinylip.study.text import rms
from tinylip_kernels import Array

ELEMENT_TOLERANCE = 2e-4  # for max |error| / max |expected|
NORM_TOLERANCE = 5e-3  # for rms(error) / rms(expected)


class DisagreementError(Exception):
    pass


def has_kinks(workload: Workload) -> bool:
    """Whether rounding can change a max pool's argmax, or the sign of a ReLU's input.

    That changes a few elements of a gradient by a lot, so such gradients are compared by norm.
    """
    _, *later = layers_of(workload.model)  # the first layer's input is exact
    return bool(workload.gradient_names) and any(isinstance(x, nn.ReLU | MaxPool) for x in later)


def compare(
    workload: Workload,
    got: dict[str, Array],
    expected: dict[str, Array],
    tolerance_factor: float = 1,
) -> float:
    """Return the largest relative error. Raise if it is more than float32 rounding explains."""
    if got.keys() != expected.keys():
        raise DisagreementError(f"it returned {list(got)}, not {list(expected)}")
    kinks = has_kinks(workload)
    largest = max(rms(array) for name, array in expected.items() if name != "loss")
    worst = 0.0
    for name, correct in expected.items():
        if (got[name].shape, got[name].dtype) != (correct.shape, correct.dtype):
            found, wanted = (f"{a.dtype} {a.shape}" for a in (got[name], correct))
            raise DisagreementError(f"the {name} is {found}, not {wanted}")
        by_norm = kinks and name.startswith("gradient")
        size = rms if by_norm else _max_abs
        # Some gradients, such as a bias's before batch norm, are zero except for rounding.
        error = size(got[name] - correct) / max(size(correct), 1e-2 * largest, 1e-30)
        tolerance = tolerance_factor * (NORM_TOLERANCE if by_norm else ELEMENT_TOLERANCE)
        if not error <= tolerance:  # NaN fails too
            raise DisagreementError(f"the {name} has a relative error of {error:.2g}")
        worst = max(worst, error)
    return worst


def _max_abs(array: Array) -> float:
    return float(np.abs(array).max())
