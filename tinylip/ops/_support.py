"""What ops with compiled kernels share: integer arguments, and higher derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinylip.autograd import Grads, Needs, backpropagate
from tinylip.tensor import Operand, Tensor, record
from tinylip_kernels import Array
from tinylip_kernels.backends import to_device
from tinylip_kernels.geometry import Shape, expect, expect_range


def integers(name: str, values: Operand, shape: Shape, low: int, high: int, like: Tensor) -> Array:
    """Labels or lengths as int64 on the device of `like`, checked to lie in low..high."""
    array = values.data if isinstance(values, Tensor) else values
    array = array.copy() if type(array) is np.ndarray else Tensor(values).data
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    array = array.astype(np.int64, copy=False)
    expect(name, array, shape, np.int64)
    expect_range(name, array, low, high)
    return array if type(array) is type(like.data) else to_device(array, like.device)


def hashable(setting: Any) -> Any:
    """Geometry is cached by its arguments, so a list of sizes has to become a tuple."""
    setting = setting.tolist() if isinstance(setting, np.ndarray) else setting
    return tuple(setting) if isinstance(setting, list) else setting


def replay(
    plain: Callable[..., Tensor], inputs: Sequence[Tensor], grad: Tensor, needs: Needs
) -> Grads:
    """A fused op's gradients, from running it again as its `plain` composition of basic ops.

    A kernel's results are constants. These are in the graph, so they have derivatives too.
    """
    # Copies keep the inputs apart where one is passed twice, or was computed from another.
    stand_ins = [x.copy() for x in inputs]
    targets = {x for x, need in zip(stand_ins, needs, strict=True) if need}
    found = backpropagate(plain(*stand_ins), grad, targets, create_graph=True)
    return [found.get(x) for x in stand_ins]


def final_gradient(name: str, value: Array, depends_on: tuple[Tensor, ...]) -> Tensor:
    """A gradient with no derivative of its own. Asking for one is an error, not a silent zero."""

    def backward(*_: object) -> Grads:
        raise NotImplementedError(f"'{name}' has no second derivative: its backward uses arrays")

    return record(f"{name} gradient", value, depends_on, backward)
