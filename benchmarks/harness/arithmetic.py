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
    if not type(layer).__module__.startswith(nn.__name__):  # it may change the batch's size
        with tl.no_grad(), tl.use_backend("reference"):
            return tuple(layer(tl.Tensor(np.zeros(shape, np.float32))).shape)
    # An empty batch has every size but the first, and costs nothing to compute.
    with tl.no_grad(), tl.use_backend("reference"):
        return shape[0], *layer(tl.Tensor(np.zeros((0, *shape[1:]), np.float32))).shape[1:]


def multiply_adds(workload: Workload) -> int:
    """Those of the dense matrix products and direct convolutions, whatever an engine skips."""
    forward = "gradient" not in workload.task and workload.task != "backward"
    flowing, trained, total = workload.needs_input_gradient, set(workload.weights.values()), 0
    for layer, shape in with_shapes(layers_of(workload.model), workload.x.shape):
        learns = isinstance(layer, nn.Module) and not trained.isdisjoint(layer.parameters())
        on_input = on_state = 0
        if isinstance(layer, Conv):
            on_input = prod(_shape_after(layer, shape)[:-1]) * layer.weight.size
        elif isinstance(layer, ConvTranspose | nn.Dense):
            on_input = prod(shape[:-1]) * layer.weight.size
        elif isinstance(layer, Recurrent):
            on_input = prod(shape[:-1]) * sum(way.w_ih.size for way in layer.directions)
            on_state = prod(shape[:-1]) * sum(way.w_hh.size for way in layer.directions)
        total += on_input * (forward + flowing + learns)
        flowing = flowing or learns
        total += on_state * (forward + flowing + learns)
    return total
