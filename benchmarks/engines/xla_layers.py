"""A tinylip model as a pure JAX function. The layouts are the same on both sides."""

from collections.abc import Callable
from itertools import chain
from math import prod
from typing import Any

import jax
import numpy as np
import optax
from jax import lax
from jax import numpy as jnp

from benchmarks.engines.rewrites import tuned_layers
from benchmarks.harness.arithmetic import output_shape
from benchmarks.workload import CTC, CrossEntropy, SquaredError, Workload
from tinylip import Tensor, nn
from tinylip.nn.conv import Conv, ConvTranspose, MaxPool, Pool
from tinylip.nn.recurrent import Direction, Recurrent
from tinylip_kernels import Array
from tinylip_kernels.geometry import STATES

ACTIVATIONS = {nn.ReLU: jax.nn.relu, nn.Sigmoid: jax.nn.sigmoid, nn.Tanh: jnp.tanh}
Values = dict[Tensor | None, Any]  # the traced array for each tensor; a missing bias is 0


def translate(workload: Workload) -> tuple[Callable[..., Any], dict[str, Array]]:
    """apply(arrays, key) -> (y, new batch-norm statistics), and the arrays by name, with x."""
    layers, training = tuned_layers(workload), workload.task != "inference"
    names = {x: name for name, x in workload.model.named_parameters().items()}
    for module in nn.Sequential(*layers).named_modules().values():
        for x in vars(module).values():
            if isinstance(x, Tensor):
                names.setdefault(x, f"constant {len(names)}")

    def apply(arrays: dict[str, Any], key: Any) -> tuple[Any, dict[str, Any]]:
        values: Values = {None: 0, **{x: arrays[name] for x, name in names.items()}}
        y = arrays["x"]
        for index, layer in enumerate(layers):
            y = _layer(layer, y, values, training, jax.random.fold_in(key, index))
        return y, {name: values[x] for x, name in names.items() if values[x] is not arrays[name]}

    return apply, {"x": workload.x} | {name: x.numpy() for x, name in names.items()}


def _layer(layer: Any, x: Any, values: Values, training: bool, key: Any) -> Any:
    match layer:
        case Conv() | ConvTranspose():
            return _convolution(layer, x, values[layer.weight]) + values[layer.bias]
        case Pool():
            return _pool(layer, x)
        case Recurrent():
            directions = enumerate(layer.directions)
            return jnp.concatenate([_scan(layer, d, x, values, i == 1) for i, d in directions], -1)
        case nn.Dense():
            return x @ values[layer.weight] + values[layer.bias]
        case nn.BatchNorm():
            return _batch_norm(layer, x, values, training)
        case nn.ReLU() | nn.Sigmoid() | nn.Tanh():
            return ACTIVATIONS[type(layer)](x)
        case nn.Dropout() if training and layer.p:
            return jnp.where(jax.random.bernoulli(key, layer.p, x.shape), 0, x / (1 - layer.p))
        case nn.Dropout():
            return x
        case nn.Softmax():
            return jax.nn.softmax(x, layer.axis)
        case nn.Flatten():
            return x.reshape(*x.shape[: layer.start], -1)
        case nn.Reshape():
            return x.reshape(len(x), *layer.shape)
        case CrossEntropy():
            return optax.softmax_cross_entropy_with_integer_labels(x, values[layer.targets]).mean()
        case SquaredError():
            return jnp.square(x - values[layer.targets]).mean()
        case CTC():
            targets = values[layer.targets]
            return optax.ctc_loss(
                x, jnp.zeros(x.shape[:2]), targets, jnp.zeros(targets.shape)
            ).mean()
        case nn.Module():
            raise NotImplementedError(f"{type(layer).__name__} has no JAX translation")
    return layer(x)


def _convolution(layer: Conv | ConvTranspose, x: Any, w: Any) -> Any:
    axes = "THW"[-layer.dims :]
    layout = f"N{axes}C", f"{axes}IO", f"N{axes}C"
    stride, dilation = _sizes(layer, "stride"), _sizes(layer, "dilation")
    padding: Any = layer.padding.upper() if isinstance(layer.padding, str) else None
    if isinstance(layer, Conv):
        padding = padding or [(p, p) for p in _sizes(layer, "padding")]
        return lax.conv_general_dilated(x, w, stride, padding, None, dilation, layout)
    sides = w.shape, dilation, _sizes(layer, "padding"), _sizes(layer, "output_padding")
    padding = [((k - 1) * d - p, (k - 1) * d - p + o) for k, d, p, o in zip(*sides, strict=False)]
    return lax.conv_transpose(x, w, stride, padding, dilation, layout, transpose_kernel=True)


def _pool(layer: Pool, x: Any) -> Any:
    kernel, padding, size = _sizes(layer, "kernel"), _sizes(layer, "padding"), x.shape[1:-1]
    stride = kernel if layer.stride is None else _sizes(layer, "stride")
    is_max = isinstance(layer, MaxPool)
    if layer.ceil_mode and not is_max:
        raise NotImplementedError("average pooling that rounds up has no JAX translation")
    out = output_shape(layer, x.shape)[1:-1]
    # Padding at the far end makes the last window fit exactly. A negative amount drops rows.
    axes = zip(size, out, kernel, stride, padding, strict=True)
    edges = [(0, 0), *((p, (o - 1) * s + k - n - p) for n, o, k, s, p in axes), (0, 0)]
    fill, combine = (-np.inf, lax.max) if is_max else (0.0, lax.add)
    x = lax.pad(x, np.float32(fill), [(*edge, 0) for edge in edges])
    if stride == kernel:  # as a reshape, which XLA differentiates much faster than a window
        x = x.reshape(len(x), *chain(*zip(out, kernel, strict=True)), -1)
        return (x.max if is_max else x.mean)(tuple(range(2, x.ndim - 1, 2)))
    y = lax.reduce_window(x, fill, combine, (1, *kernel, 1), (1, *stride, 1), "VALID")
    return y if is_max else y / prod(kernel)


def _batch_norm(layer: nn.BatchNorm, x: Any, values: Values, training: bool) -> Any:
    mean, variance = values[layer.running_mean], values[layer.running_var]
    if training:
        axes, count = tuple(range(x.ndim - 1)), prod(x.shape[:-1])
        mean, variance = x.mean(axes), x.var(axes)
        latest = {layer.running_mean: mean, layer.running_var: variance * count / (count - 1)}
        for running, value in latest.items():
            values[running] += layer.momentum * (value - values[running])
    scale = values[layer.weight] * lax.rsqrt(variance + layer.eps)
    return (x - mean) * scale + values[layer.bias]


def _scan(layer: Recurrent, direction: Direction, x: Any, values: Values, reverse: bool) -> Any:
    """x·W_ih for all the steps is one matrix product, outside the loop."""

    def step(state: Any, p: Any) -> Any:
        q = state[0] @ values[direction.w_hh]
        if layer.cell == "lstm":
            i, f, g, o = jnp.split(p + q, 4, -1)
            c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            state = jax.nn.sigmoid(o) * jnp.tanh(c), c
        elif layer.cell == "gru":
            (p_r, p_z, p_n), (q_r, q_z, q_n) = jnp.split(p, 3, -1), jnp.split(q, 3, -1)
            n = jnp.tanh(p_n + jax.nn.sigmoid(p_r + q_r) * (q_n + values[direction.b_hn]))
            state = (n + jax.nn.sigmoid(p_z + q_z) * (state[0] - n),)
        else:
            state = (jnp.tanh(p + q),)
        return state, state[0]

    projected = (x @ values[direction.w_ih] + values[direction.bias]).swapaxes(0, 1)
    start = (jnp.zeros((len(x), len(direction.w_hh))),) * STATES[layer.cell]
    final, outputs = lax.scan(step, start, projected, reverse=reverse)
    return outputs.swapaxes(0, 1) if layer.return_sequences else final[0]


def _sizes(layer: Any, setting: str) -> tuple[int, ...]:
    return tuple(np.broadcast_to(getattr(layer, setting), layer.dims).tolist())
