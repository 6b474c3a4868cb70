"""Layers in a row, with neighbours fused where a faster op does the same work."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from inspect import signature
from typing import Any, overload

import numpy as np

from tinylip import ops
from tinylip.nn.conv import Conv, MaxPool
from tinylip.nn.layers import ReLU
from tinylip.nn.module import Module
from tinylip.tensor import Operand, Tensor

Layer = Callable[..., Any]

# The methods as they are defined, so that one that is overridden or patched later does not match.
_PLAIN_CALL = Module.__call__
_FUSIBLE: dict[Any, type] = {Conv.forward: Conv, ReLU.forward: ReLU, MaxPool.forward: MaxPool}


class Sequential(Module):
    """Apply modules, or plain functions, one after another.

    A convolution followed by a max pool, with or without a ReLU on either side of the pool,
    runs as `ops.conv_pool`. `lengths` goes to each layer whose `forward` takes it.
    """

    def __init__(self, *layers: Layer) -> None:
        for layer in layers:
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(f"write Sequential(nn.ReLU(), ...): {layer!r} is not a layer")
        self.layers = list(layers)

    def forward(self, x: Operand, lengths: Operand | None = None) -> Any:
        at, steps = 0, None if lengths is None else np.shape(x)[1:2]
        while at < len(self.layers):
            layer = self.layers[at]
            if isinstance(layer, Conv) and (fused := _conv_pool(x, self.layers[at : at + 3])):
                x, count = fused
            elif lengths is not None and _takes_lengths(layer):
                if np.shape(x)[1:2] != steps:
                    raise ValueError(
                        f"the lengths count the steps of the input, but before layer {at} their "
                        f"number has changed from {steps} to {np.shape(x)[1:2]}. Split the model "
                        "there, and give the second part the new lengths"
                    )
                x, count = layer(x, lengths=lengths), 1
            else:
                x, count = layer(x), 1
            at += count
        return x

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Sequential: ...
    def __getitem__(self, index: int | slice) -> Any:
        """One layer, or a Sequential that shares a slice of them."""
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self.layers[index]

    def __len__(self) -> int:
        return len(self.layers)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)


def _takes_lengths(layer: Layer) -> bool:
    if isinstance(layer, Sequential):
        return any(map(_takes_lengths, layer))
    return isinstance(layer, Module) and _names_lengths(type(layer).forward)


@cache
def _names_lengths(forward: Layer) -> bool:
    return "lengths" in signature(forward).parameters


def _plain_kind(layer: Any) -> type | None:
    """Conv, ReLU or MaxPool, if calling this layer runs that class's own code and nothing else."""
    forward = getattr(layer, "forward", None)
    if type(layer).__call__ is not _PLAIN_CALL or getattr(forward, "__self__", None) is not layer:
        return None
    return _FUSIBLE.get(getattr(forward, "__func__", None))


def _conv_pool(x: Operand, layers: Sequence[Any]) -> tuple[Tensor, int] | None:
    """If `layers` opens with a block that can be fused: its result, and how many layers it took."""
    steps = list(map(_plain_kind, layers))
    if steps == [Conv, ReLU, MaxPool]:
        pool, relu = layers[2], True
    elif steps[:2] == [Conv, MaxPool]:
        pool, relu = layers[1], steps[2:] == [ReLU]
    else:
        return None
    conv = layers[0]
    if conv.dims != pool.dims:
        return None
    convolution = conv.weight, conv.bias, conv.stride, conv.padding, conv.dilation
    pooling = pool.kernel, pool.stride, pool.padding, pool.ceil_mode
    return ops.conv_pool(x, *convolution, *pooling, relu), 3 if relu else 2
