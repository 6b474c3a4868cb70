"""The shapes that flow through a model, and the multiply-adds that its textbook form needs."""

from collections.abc import Iterable, Iterator
from math import prod
from typing import Any

import numpy as np

import tinylip as tl
from benchmarks.workload import Loss, Workload, layers_of
from tinylip import nn
from tinylip.nn.conv import Conv, ConvTranspose
from tinylip.nn.recurrent import Recurrent
from tinylip_kernels.geometry import Shape


def with_shapes(layers: Iterable[Any], shape: Shape) -> Iterator[tuple[Any, Shape]]:
    """Each layer with the shape of its input."""
    for layer in layers:
        yield layer, shape
        shape = _shape_after(layer, shape)


def output_shape(model: nn.Module, shape: Shape) -> Shape:
    for layer in layers_of(model):
        shape = _shape_after(layer, shape)
    return shape


def _shape_after(layer: Any, shape: Shape) -> Shape:
    if isinstance(layer, Loss):
        return ()
    if isinstance(layer, nn.BatchNorm | nn.Dropout):
        return shape
    with tl.no_grad(), tl.use_backend("reference"):
        if not type(layer).__module__.startswith(nn.__name__):  # it may change the batch's size
            return tuple(layer(tl.Tensor(np.zeros(shape, np.float32))).shape)
        # An empty batch gives every size but the first, and costs nothing to compute.
        return shape[0], *layer(tl.Tensor(np.zeros((0, *shape[1:]), np.float32))).shape[1:]


def multiply_adds(workload: Workload) -> int:
    """Count those of dense products and direct convolutions, even if an engine skips some.

    A product costs the same in each of three passes: forward, input gradient and weight gradient.
    """
    forward = workload.task not in ("input gradient", "weight gradient", "backward")
    input_grad, trained, total = workload.needs_input_gradient, set(workload.weights.values()), 0
    for layer, shape in with_shapes(layers_of(workload.model), workload.x.shape):
        weight_grad = isinstance(layer, nn.Module) and not trained.isdisjoint(layer.parameters())
        on_input = on_state = 0
        if isinstance(layer, Conv):
            on_input = prod(_shape_after(layer, shape)[:-1]) * layer.weight.size
        elif isinstance(layer, ConvTranspose | nn.Dense):
            on_input = prod(shape[:-1]) * layer.weight.size
        elif isinstance(layer, Recurrent):
            on_input = prod(shape[:-1]) * sum(d.w_ih.size for d in layer.directions)
            on_state = prod(shape[:-1]) * sum(d.w_hh.size for d in layer.directions)
        total += on_input * (forward + input_grad + weight_grad)
        input_grad = input_grad or weight_grad  # for this layer's state, and all later layers
        total += on_state * (forward + input_grad + weight_grad)
    return total
