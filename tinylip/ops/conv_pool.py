"""Convolution, max pooling and ReLU as one op. `nn.Sequential` uses it where those layers meet.

The full-size convolution is never stored. And because only each window's winner has a gradient,
the backward pass of a 2×2×2 pool does an eighth of the usual arithmetic.
"""

from tinylip.autograd import Grads, Needs, recording
from tinylip.ops import elementwise
from tinylip.ops._support import hashable, replay
from tinylip.ops.conv import Padding, convolve
from tinylip.ops.dense import check_bias, with_bias
from tinylip.ops.folding import folded, unfolded
from tinylip.ops.pool import maxima
from tinylip.tensor import Operand, Tensor, record
from tinylip_kernels.backends import kernels_for
from tinylip_kernels.geometry import PerAxis, Window, can_fuse, conv_window, pool_window, unfold


def conv_pool(
    x: Operand,
    w: Operand,
    b: Operand | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    pool: PerAxis = 2,
    pool_stride: PerAxis | None = None,
    pool_padding: PerAxis = 0,
    ceil_mode: bool = False,
    relu: bool = True,
) -> Tensor:
    """relu(max_pool(conv(x, w, b))), in as many dimensions as the weights have kernel axes."""
    x, w, bias = with_bias(x, w, b)
    dims = min(max(w.ndim - 2, 1), 3)
    window = conv_window(dims, x.shape, w.shape, *map(hashable, (stride, padding, dilation)))
    check_bias(bias, w.shape[-1])
    convolved = (x.shape[0], *unfold(window.out, dims), w.shape[-1])
    how = map(hashable, (pool, pool_stride, pool_padding, ceil_mode))
    pooling = pool_window(dims, convolved, *how)
    run = _fused if can_fuse(pooling) else _plain
    return run(window, pooling, relu, x, w, *bias)


def _plain(window: Window, pool: Window, relu: bool, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
    pooled = maxima(pool, convolve(window, x, w, *bias))
    return elementwise.relu(pooled) if relu else pooled


def _fused(window: Window, pool: Window, relu: bool, x: Tensor, w: Tensor, *bias: Tensor) -> Tensor:
    inputs, weights = folded(x.data), folded(w.data, 0)
    b = bias[0].data if bias else None
    y, winners = kernels_for(inputs).conv_pool_forward(inputs, weights, b, window, pool, relu)

    def backward(dy: Tensor, _: Tensor, needs: Needs) -> Grads:
        if recording.get():
            return replay(lambda *xs: _plain(window, pool, relu, *xs), (x, w, *bias), dy, needs)
        grads: list[Tensor | None] = [None] * 3
        kernels = kernels_for(inputs)
        if needs[0]:
            dx = kernels.conv_pool_input_grad(folded(dy.data), winners, weights, window, pool)
            grads[0] = Tensor.wrap(unfolded(dx, x.data))
        if any(needs[1:]):
            dw, db = kernels.conv_pool_weight_grad(inputs, folded(dy.data), winners, window, pool)
            grads[1:] = Tensor.wrap(unfolded(dw, w.data, 0)), Tensor.wrap(db)
        return grads

    name = "conv pool relu" if relu else "conv pool"
    return record(name, unfolded(y, x.data), (x, w, *bias), backward, window=window, pool=pool)
