"""Convolution and pooling layers, channels last. Sizes are one integer, or one per axis."""

from typing import ClassVar

from tinylip.nn.init import Initialiser, check_sizes, initial, xavier, zeros
from tinylip.nn.module import Module, Parameter
from tinylip.ops._support import hashable
from tinylip.ops.conv import Padding, conv, conv_transpose
from tinylip.ops.pool import avg_pool, max_pool
from tinylip.tensor import Operand, Tensor
from tinylip_kernels.geometry import PerAxis, per_axis


class Conv(Module):
    """Convolution. Padding is numbers, "same" or "valid"."""

    dims: ClassVar[int]

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        bias: bool = True,
        init: Initialiser = xavier,
    ) -> None:
        check_sizes(inputs=inputs, outputs=outputs)
        kernel = per_axis("kernel", hashable(kernel), self.dims)
        self.weight = Parameter(initial(init, (*kernel, inputs, outputs)))
        self.bias = Parameter(zeros((outputs,))) if bias else None
        self.stride, self.padding, self.dilation = stride, padding, dilation

    def forward(self, x: Operand) -> Tensor:
        return conv(self.dims, x, self.weight, self.bias, self.stride, self.padding, self.dilation)


class ConvTranspose(Module):
    """Transposed convolution, which enlarges its input by about the stride."""

    dims: ClassVar[int]

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        dilation: PerAxis = 1,
        bias: bool = True,
        init: Initialiser = xavier,
    ) -> None:
        check_sizes(inputs=inputs, outputs=outputs)
        kernel = per_axis("kernel", hashable(kernel), self.dims)
        self.weight = Parameter(initial(init, (*kernel, inputs, outputs)).swapaxes(-1, -2))
        self.bias = Parameter(zeros((outputs,))) if bias else None
        self.stride, self.padding = stride, padding
        self.output_padding, self.dilation = output_padding, dilation

    def forward(self, x: Operand) -> Tensor:
        how = self.stride, self.padding, self.output_padding, self.dilation
        return conv_transpose(self.dims, x, self.weight, self.bias, *how)


class Pool(Module):
    """The stride defaults to the kernel. `ceil_mode` keeps a last window that does not fit."""

    dims: ClassVar[int]

    def __init__(
        self,
        kernel: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
    ) -> None:
        self.kernel, self.stride, self.padding, self.ceil_mode = kernel, stride, padding, ceil_mode


class MaxPool(Pool):
    def forward(self, x: Operand) -> Tensor:
        return max_pool(self.dims, x, self.kernel, self.stride, self.padding, self.ceil_mode)


class AvgPool(Pool):
    def forward(self, x: Operand) -> Tensor:
        return avg_pool(self.dims, x, self.kernel, self.stride, self.padding, self.ceil_mode)


class Conv1D(Conv):
    dims = 1


class Conv2D(Conv):
    dims = 2


class Conv3D(Conv):
    dims = 3


class ConvTranspose1D(ConvTranspose):
    dims = 1


class ConvTranspose2D(ConvTranspose):
    dims = 2


class ConvTranspose3D(ConvTranspose):
    dims = 3


class MaxPool1D(MaxPool):
    dims = 1


class MaxPool2D(MaxPool):
    dims = 2


class MaxPool3D(MaxPool):
    dims = 3


class AvgPool1D(AvgPool):
    dims = 1


class AvgPool2D(AvgPool):
    dims = 2


class AvgPool3D(AvgPool):
    dims = 3
