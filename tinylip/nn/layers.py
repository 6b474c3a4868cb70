"""Dense layers, activations, dropout and batch norm."""

from collections.abc import Sequence
from math import prod

import numpy as np

from tinylip import ops
from tinylip.nn.init import Initialiser, check_sizes, initial, xavier, zeros
from tinylip.nn.module import Buffer, Module, Parameter
from tinylip.ops.norm import normalise, normalise_by
from tinylip.tensor import Operand, Tensor, operands


class Dense(Module):
    """y = x·W + b over the last axis."""

    def __init__(
        self, inputs: int, outputs: int, bias: bool = True, init: Initialiser = xavier
    ) -> None:
        check_sizes(inputs=inputs, outputs=outputs)
        self.weight = Parameter(initial(init, (inputs, outputs)))
        self.bias = Parameter(zeros((outputs,))) if bias else None

    def forward(self, x: Operand) -> Tensor:
        return ops.dense(x, self.weight, self.bias)


class ReLU(Module):
    def forward(self, x: Operand) -> Tensor:
        return ops.relu(x)


class Sigmoid(Module):
    def forward(self, x: Operand) -> Tensor:
        return ops.sigmoid(x)


class Tanh(Module):
    def forward(self, x: Operand) -> Tensor:
        return ops.tanh(x)


class Softmax(Module):
    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Operand) -> Tensor:
        return ops.softmax(x, self.axis)


class Flatten(Module):
    """Merge the axes from `start` on. `Flatten(2)` turns a clip into a sequence of vectors."""

    def __init__(self, start: int = 1) -> None:
        self.start = start

    def forward(self, x: Operand) -> Tensor:
        (x,) = operands(x)
        shape = x.data.shape
        return x.reshape(*shape[: self.start], prod(shape[self.start :]))


class Reshape(Module):
    """Give each sample a new shape."""

    def __init__(self, *shape: int | Sequence[int]) -> None:
        self.shape = tuple(np.ravel(shape).tolist())

    def forward(self, x: Operand) -> Tensor:
        (x,) = operands(x)
        return x.reshape(len(x), *self.shape)


class Dropout(Module):
    """In training, zero each element with probability p."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"the dropout probability must be between 0 and 1, not {p}")
        self.p = p

    def forward(self, x: Operand) -> Tensor:
        return ops.dropout(x, self.p, self.training)


class BatchNorm(Module):
    """Normalise each channel: by the batch in training, and by running averages otherwise."""

    def __init__(self, channels: int, momentum: float = 0.1, eps: float = 1e-5) -> None:
        check_sizes(channels=channels)
        if not (0 <= momentum <= 1 and eps >= 0):
            raise ValueError(
                f"momentum must be from 0 to 1 and eps not negative: {momentum}, {eps}"
            )
        self.weight = Parameter(np.ones(channels, np.float32))
        self.bias = Parameter(zeros((channels,)))
        self.running_mean = Buffer(zeros((channels,)))
        self.running_var = Buffer(np.ones(channels, np.float32))
        self.momentum, self.eps = momentum, eps

    def forward(self, x: Operand) -> Tensor:
        arguments = x, self.weight, self.bias, float(self.eps), self.running_mean, self.running_var
        if self.frozen or not self.training:
            return normalise_by(*arguments)
        return normalise(*arguments, momentum=self.momentum)[0]
