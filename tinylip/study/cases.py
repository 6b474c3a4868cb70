"""One small example of every op. Gradient checks and back-end comparisons all run on this table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from tinylip import ops, random
from tinylip.ops.norm import normalise_by
from tinylip.tensor import Tensor
from tinylip_kernels import Array
from tinylip_kernels.geometry import Shape


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable[..., Tensor]
    shapes: tuple[Shape, ...]
    between: tuple[float, float] | None = None  # the inputs' range, if not the whole real line
    order: int = 2  # the highest derivative that the op has

    def inputs(self, seed: int = 0, dtype: DTypeLike = np.float64) -> list[Array]:
        generator = np.random.default_rng(seed)
        return [
            np.asarray(
                generator.uniform(*self.between, shape)
                if self.between
                else generator.normal(size=shape),
                dtype,
            )
            for shape in self.shapes
        ]


@random.preserved()
def _dropout(x: Tensor) -> Tensor:
    """Dropout with the same mask at every call."""
    random.manual_seed(0)
    return ops.dropout(x, 0.4)


def _fixed_batch_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    running = (Tensor(values, dtype=x.dtype).to(x.device) for values in RUNNING_STATISTICS)
    return normalise_by(x, gamma, beta, 1e-5, *running)


def _lstm(x: Tensor, w_ih: Tensor, w_hh: Tensor, b: Tensor, h: Tensor, c: Tensor) -> Tensor:
    outputs, state = ops.lstm(x, w_ih, w_hh, b, (h, c), lengths=[4, 1, 3])
    return _joined(outputs, *state)


def _gru(x: Tensor, w_ih: Tensor, w_hh: Tensor, b: Tensor, h: Tensor, b_hn: Tensor) -> Tensor:
    return _joined(*ops.gru(x, w_ih, w_hh, b, h, lengths=[4, 1, 3], reverse=True, b_hn=b_hn))


def _joined(outputs: Tensor, *state: Tensor) -> Tensor:
    return ops.concatenate([outputs, ops.stack(state, axis=1)], axis=1)


def _case(
    name: str,
    function: Callable[..., Tensor],
    *shapes: Shape,
    between: tuple[float, float] | None = None,
    order: int = 2,
) -> Case:
    return Case(name, function, shapes, between, order)


POSITIVE, PROBABILITY = (0.5, 2.0), (0.1, 0.9)
CLIP, IMAGE, SIGNAL = (2, 4, 5, 4, 2), (2, 5, 6, 2), (2, 7, 2)

RUNNING_STATISTICS = [0.3, -0.2, 0.0, 1.1], [0.5, 1.0, 2.0, 0.8]  # a mean and a variance

# fmt: off
CASES = (
    _case("add", lambda a, b: a + b, (2, 1, 3), (4, 1)),
    _case("subtract", lambda a, b: a - b, (3,), (2, 3)),
    _case("negate", lambda x: -x, (2, 3)),
    _case("multiply", lambda a, b: a * b, (2, 3), ()),
    _case("divide", lambda a, b: a / b, (2, 3), (2, 1), between=POSITIVE),
    _case("power", lambda a, b: a**b, (2, 3), (3,), between=POSITIVE),
    _case("power, constant", lambda x: x**3 + 2**x, (2, 3)),
    _case("matmul", lambda a, b: a @ b, (3, 4), (4, 2)),
    _case("matmul, vectors", lambda a, m, b: a @ m @ b, (3,), (3, 4), (4,)),
    _case("matmul, stacks", lambda a, b, c: a @ b @ c, (2, 1, 3, 2), (3, 2, 4), (4, 2)),
    _case("sum", lambda x: x.sum(axis=(0, -1)), (2, 3, 4)),
    _case("mean", lambda x: x.mean(axis=1, keepdims=True), (2, 3, 4)),
    _case("max", lambda x: x.max(axis=1), (2, 3, 4)),
    _case("min", lambda x: x.min(), (2, 3)),
    _case("reshape", lambda x: x.reshape(4, -1), (2, 3, 4)),
    _case("transpose", lambda x: x.transpose(2, 0, -2), (2, 3, 4)),
    _case("copy", lambda x: x.copy() + x.astype(x.dtype), (2, 3)),
    _case("broadcast", lambda x: x.broadcast_to((2, 3, 4)), (3, 1)),
    _case("index, slices", lambda x: x[1:, None, ..., ::2], (3, 2, 5)),
    _case("index, repeats", lambda x: x[[1, 0, 1], :, [2, 2, 2]], (2, 3, 4)),
    _case("concatenate", lambda a, b: ops.concatenate([a, b, a], axis=-1), (2, 3), (2, 1)),
    _case("stack", lambda a, b: ops.stack([a, b], axis=1), (2, 3), (2, 3)),
    _case("pad", lambda x: ops.pad(x, [(1, 0), (2, 1)], value=0.5), (2, 3)),
    _case("where", lambda a, b: ops.where(a > 0, a, b), (2, 3), (3,)),
    _case("exp", ops.exp, (2, 3)),
    _case("log", ops.log, (2, 3), between=POSITIVE),
    _case("sqrt", ops.sqrt, (2, 3), between=POSITIVE),
    _case("abs", ops.abs, (2, 3)),
    _case("tanh", ops.tanh, (2, 3)),
    _case("sigmoid", ops.sigmoid, (2, 3)),
    _case("softplus", ops.softplus, (2, 3)),
    _case("relu", ops.relu, (2, 3)),
    _case("dropout", _dropout, (4, 5)),
    _case("softmax", lambda x: ops.softmax(x, axis=0), (3, 4)),
    _case("log_softmax", ops.log_softmax, (3, 4)),
    _case("dense", ops.dense, (2, 3, 4), (4, 5), (5,)),
    _case("conv1d", partial(ops.conv1d, padding="same"), SIGNAL, (4, 2, 3), (3,)),
    _case("conv2d", partial(ops.conv2d, stride=(2, 1), padding=1, dilation=(1, 2)),
          IMAGE, (3, 2, 2, 3), (3,)),
    _case("conv3d", partial(ops.conv3d, padding=(1, 0, 1)), CLIP, (3, 2, 3, 2, 3), (3,)),
    _case("conv_transpose1d", partial(ops.conv_transpose1d, dilation=2), SIGNAL, (2, 3, 2)),
    _case("conv_transpose2d",
          partial(ops.conv_transpose2d, stride=2, padding=1, output_padding=(1, 0)),
          (2, 3, 2, 2), (3, 3, 3, 2), (3,)),
    _case("conv_transpose3d", partial(ops.conv_transpose3d, stride=(1, 2, 2)),
          (1, 2, 2, 3, 2), (2, 2, 2, 3, 2), (3,)),
    _case("max_pool1d", lambda x: ops.max_pool1d(x, 2, ceil_mode=True), SIGNAL),
    _case("max_pool2d", lambda x: ops.max_pool2d(x, 3, stride=2, padding=1), IMAGE),
    _case("max_pool3d", lambda x: ops.max_pool3d(x, 2), CLIP),
    _case("avg_pool1d", lambda x: ops.avg_pool1d(x, 3, stride=1), SIGNAL),
    _case("avg_pool2d", lambda x: ops.avg_pool2d(x, 3, 2, padding=1, ceil_mode=True), IMAGE),
    _case("avg_pool3d", lambda x: ops.avg_pool3d(x, (1, 2, 2)), CLIP),
    _case("conv_pool", partial(ops.conv_pool, padding="same"), CLIP, (3, 3, 3, 2, 3), (3,)),
    _case("conv_pool, no relu", partial(ops.conv_pool, relu=False), IMAGE, (2, 3, 2, 3)),
    _case("batch_norm", lambda *xs: ops.batch_norm(*xs)[0], (3, 2, 4), (4,), (4,)),
    _case("batch_norm, fixed", _fixed_batch_norm, (3, 2, 4), (4,), (4,)),
    _case("rnn", lambda *xs: _joined(*ops.rnn(*xs)), (3, 4, 2), (2, 3), (3, 3), (3,), (3, 3)),
    _case("lstm", _lstm, (3, 4, 2), (2, 12), (3, 12), (12,), (3, 3), (3, 3)),
    _case("gru", _gru, (3, 4, 2), (2, 9), (3, 9), (9,), (3, 3), (3,)),
    _case("cross_entropy", lambda x: ops.cross_entropy(x, [2, 0, 2], label_smoothing=0.1), (3, 4)),
    _case("cross_entropy, probabilities",
          lambda x, t: ops.cross_entropy(x, ops.softmax(t), label_smoothing=0.1), (3, 4), (3, 4)),
    _case("binary_cross_entropy", ops.binary_cross_entropy, (2, 3), (2, 3), between=PROBABILITY),
    _case("binary_cross_entropy_with_logits",
          lambda x, t: ops.binary_cross_entropy_with_logits(x, ops.sigmoid(t)), (2, 3), (2, 3)),
    _case("mse_loss", ops.mse_loss, (2, 3), (2, 3)),
    _case("l1_penalty", lambda *xs: ops.l1_penalty(xs), (2, 3), (4,)),
    _case("l2_penalty", lambda *xs: ops.l2_penalty(xs), (2, 3), (4,)),
    _case("ctc_loss", lambda x: ops.ctc_loss(x, [[1, 1, 2], [3, 0, 0]], [6, 4], [3, 1]),
          (2, 6, 4), order=1),
)
# fmt: on
