"""An LSTM's forward pass on the CPU, from the equations to the shipped kernel, one idea a step.

    python kernels/ladders/lstm_cpu.py

x is (N, T, F), w_ih (F, 4H), w_hh (H, 4H) and b (4H,), with the gates in the order i, f, g, o.
The result is every step's h: (N, T, H). To stay short, the vector step needs H to be a multiple
of 16. A small LSTM does little arithmetic per step, so most steps here remove overhead.
"""

import numba
import numpy as np
from climb import Problem, Step, climb

from tinylip_kernels import Array, cpu, reference
from tinylip_kernels.cpu.simd import vector_math
from tinylip_kernels.cpu.simd.vectors import lanes, load, store


def sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(0.5 * x)


def blanks(x: Array, w_hh: Array) -> tuple[Array, Array, Array]:
    """Zeros for the outputs, for h and for c."""
    h, c = np.zeros((2, len(x), len(w_hh)), x.dtype)
    return np.zeros((*x.shape[:2], len(w_hh)), x.dtype), h, c


def equations(x: Array, w_ih: Array, w_hh: Array, b: Array) -> Array:
    """One sample, one step and one gate at a time. Nearly all the time goes on calling NumPy."""
    outputs, hs, cs = blanks(x, w_hh)
    gates = list(zip(np.hsplit(w_ih, 4), np.hsplit(w_hh, 4), np.hsplit(b, 4), strict=True))
    for n, (h, c) in enumerate(zip(hs, cs, strict=True)):
        for t in range(x.shape[1]):
            i, f, g, o = (x[n, t] @ w + h @ u + bias for w, u, bias in gates)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = outputs[n, t] = sigmoid(o) * np.tanh(c)
    return outputs


def batched(x: Array, w_ih: Array, w_hh: Array, b: Array) -> Array:
    """All the samples at once. The calls are N times fewer, and each weight is loaded once."""
    outputs, h, c = blanks(x, w_hh)
    gates = list(zip(np.hsplit(w_ih, 4), np.hsplit(w_hh, 4), np.hsplit(b, 4), strict=True))
    for t in range(x.shape[1]):
        i, f, g, o = (x[:, t] @ w + h @ u + bias for w, u, bias in gates)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = outputs[:, t] = sigmoid(o) * np.tanh(c)
    return outputs


def project(x: Array, w_ih: Array, b: Array) -> Array:
    """The input's part of every gate at every step. None of it depends on h."""
    return cpu.matmul(x.reshape(-1, x.shape[-1]), w_ih, b).reshape(*x.shape[:2], -1)


def hoisted(x: Array, w_ih: Array, w_hh: Array, b: Array) -> Array:
    """Fewer, larger products: one for the whole input, and then one a step for all four gates."""
    (outputs, h, c), projected = blanks(x, w_hh), project(x, w_ih, b)
    for t in range(x.shape[1]):
        i, f, g, o = (projected[:, t] + h @ w_hh).reshape(len(x), 4, -1).swapaxes(0, 1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = outputs[:, t] = sigmoid(o) * np.tanh(c)
    return outputs


@numba.njit(fastmath={"contract"})
def _add_product(sums: Array, h: Array, w_hh: Array) -> None:
    for k in range(len(h)):
        value, row = h[k], w_hh[k]
        for j in range(len(sums)):
            sums[j] += value * row[j]


@numba.njit
def _scalar_loop(outputs: Array, hs: Array, cs: Array, projected: Array, w_hh: Array) -> None:
    hidden = len(w_hh)
    for n, t in np.ndindex(outputs.shape[:2]):
        sums, h, c = projected[n, t], hs[n], cs[n]
        _add_product(sums, h, w_hh)
        for j in range(hidden):
            i, f = 1 / (1 + np.exp(-sums[j])), 1 / (1 + np.exp(-sums[hidden + j]))
            g, o = np.tanh(sums[2 * hidden + j]), 1 / (1 + np.exp(-sums[3 * hidden + j]))
            c[j] = f * c[j] + i * g
            h[j] = outputs[n, t, j] = o * np.tanh(c[j])


def compiled(x: Array, w_ih: Array, w_hh: Array, b: Array) -> Array:
    """The whole time loop in one call, with no temporary arrays. Yet this is a step back: NumPy's
    tanh works on whole vectors, and the C library's, which this calls, on one number."""
    outputs, h, c = blanks(x, w_hh)
    _scalar_loop(outputs, h, c, project(x, w_ih, b), w_hh)
    return outputs


@numba.njit
def _vector_loop(outputs: Array, hs: Array, cs: Array, projected: Array, w_hh: Array) -> None:
    hidden, width = len(w_hh), lanes(hs[0])
    for n, t in np.ndindex(outputs.shape[:2]):
        sums, h, c = projected[n, t], hs[n], cs[n]
        _add_product(sums, h, w_hh)
        for j in range(0, hidden, width):
            i = vector_math.sigmoid(load(sums, j, width))
            f = vector_math.sigmoid(load(sums, hidden + j, width))
            g = vector_math.tanh(load(sums, 2 * hidden + j, width))
            o = vector_math.sigmoid(load(sums, 3 * hidden + j, width))
            new_c = f * load(c, j, width) + i * g
            new_h = o * vector_math.tanh(new_c)
            store(c, j, width, new_c)
            store(h, j, width, new_h)
            store(outputs[n, t], j, width, new_h)


def vectorised(x: Array, w_ih: Array, w_hh: Array, b: Array) -> Array:
    """Sigmoid and tanh as short polynomials on whole vectors, from the sums to h in registers."""
    outputs, h, c = blanks(x, w_hh)
    _vector_loop(outputs, h, c, project(x, w_ih, b), w_hh)
    return outputs


def shipped(x: Array, w_ih: Array, w_hh: Array, b: Array) -> Array:
    """h·W_hh in register tiles, over a group of samples. It also keeps a tape for the backward."""
    rows = range(x.shape[1])
    return cpu.recurrent_forward("lstm", x, (w_ih, w_hh, b), None, None, False, rows)[0]


STEPS = (
    Step("the equations", equations),
    Step("batch the samples", batched),
    Step("fewer, larger products", hoisted),
    Step("compile the time loop", compiled),
    Step("vector sigmoid and tanh", vectorised),
    Step("register tiles (shipped)", shipped),
    Step("threads (shipped)", shipped, threaded=True),
)


def problem(batch: int, steps: int, features: int, hidden: int) -> Problem:
    generator = np.random.default_rng(0)
    shapes = (batch, steps, features), (features, 4 * hidden), (hidden, 4 * hidden), (4 * hidden,)
    arguments = tuple(0.3 * generator.standard_normal(shape, "f4") for shape in shapes)
    x, *weights = (array.astype("f8") for array in arguments)
    outputs, _ = reference.recurrent_forward("lstm", x, weights, None, None, False, range(steps))
    return Problem(arguments, outputs, 2 * batch * steps * (features + hidden) * 4 * hidden)


if __name__ == "__main__":
    climb("LSTM: forward", STEPS, small=problem(3, 5, 7, 16), full=problem(32, 29, 16, 32))
