"""An ONNX graph under construction, and the traced values that it is built from.

The model is run on two different batches, of N and of N + 1 examples. A size that differs between
the runs follows the batch, and the two samples give its formula, a·N + b. A constant that differs
was computed from the input behind autograd's back, and exporting it would be silently wrong.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tinylip.errors import InputError
from tinylip.tensor import Tensor
from tinylip_kernels import Array

DEPENDS_ON_BATCH = (
    "it does not treat every batch alike. It slices the batch axis at a fixed place, as x[:4] "
    "does, or takes a size or a branch from the batch, as len(x) // 2 and lengths.max() do. "
    "Do that outside the model"
)


@dataclass(frozen=True)
class Value:
    """One tensor of the forward pass, as it was in each of the two runs."""

    small: Tensor
    large: Tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self.small is other.small

    def __hash__(self) -> int:
        return id(self.small)

    @property
    def op(self) -> str | None:
        return self.small.node.name if self.small.node else None

    def settings(self, name: str) -> tuple[Any, Any]:
        """One of the settings that the op declared, in each run."""
        assert self.small.node and self.large.node
        return self.small.node.settings[name], self.large.node.settings[name]

    def setting(self, name: str) -> Any:
        return self.settings(name)[0]


def cannot_export(cause: str) -> InputError:
    return InputError(f"this model cannot be written as ONNX: {cause}")


class Graph:
    """Collects nodes and weights. Everything in it is known by a name."""

    def __init__(self, inputs: dict[Value, str]) -> None:
        self.arguments = inputs
        self.names = dict(inputs)
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.traced_batch = len(next(iter(inputs)).small)
        self.batch = self.add("Shape", next(iter(inputs.values())), start=0, end=1)

    def add(self, op: str, *inputs: str | Value | Array, **attributes: Any) -> str:
        return self.add_with_outputs(1, op, *inputs, **attributes)[0]

    def add_with_outputs(
        self, count: int, op: str, *inputs: str | Value | Array, **attributes: Any
    ) -> list[str]:
        from onnx.helper import make_node

        names = list(map(self.name, inputs))
        outputs = [f"{op.lower()}_{len(self.nodes)}_{number}" for number in range(count)]
        self.nodes.append(make_node(op, names, outputs, **attributes))
        return outputs

    def name(self, source: str | Value | Array) -> str:
        from onnx.numpy_helper import from_array

        if isinstance(source, str):
            return source
        if isinstance(source, Value):
            if source not in self.names:
                self.names[source] = self.constant(source.small.data, source.large.data)
            return self.names[source]
        self.weights.append(from_array(np.asarray(source), f"constant_{len(self.weights)}"))
        return str(self.weights[-1].name)

    def constant(self, small: Array, large: Array) -> str:
        """A weight; or something that is the same for every example, such as an initial state."""
        one = small[
            tuple(
                slice(None if a == b else 1) for a, b in zip(small.shape, large.shape, strict=True)
            )
        ]
        if not ((small == one).all() and (large == one).all()):
            raise cannot_export(
                "a constant changes with the batch. Compute it with Tensor ops, not with raw "
                "arrays or len(x)"
            )
        if small.shape == large.shape:
            return self.name(small)
        return self.add("Expand", one, self.sizes(small.shape, large.shape))

    def fixed(self, value: Value) -> Array:
        """The values of a weight that ONNX wants in another layout."""
        if value.op or value in self.arguments:
            raise cannot_export("a layer's weights depend on the input")
        return value.small.data

    def sizes(self, small: Sequence[int], large: Sequence[int]) -> str:
        """Integers that may depend on the batch size, given what they were in the two runs."""
        slope = np.array(large, np.int64) - np.array(small, np.int64)
        offset = np.array(small, np.int64) - self.traced_batch * slope
        if not slope.any():
            return self.name(offset)
        return self.add("Add", self.add("Mul", self.batch, slope), offset)

    def shape_of(self, value: Value) -> str:
        return self.sizes(value.small.shape, value.large.shape)
