"""Asking for gradients: what `tl.grad` and `Tensor.backward` do before and after the walk."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tinylip.autograd import Node, backpropagate, set_recording
from tinylip.base import TensorBase
from tinylip.habits import Role
from tinylip_kernels.backends import full

if TYPE_CHECKING:
    from tinylip.tensor import Operand, Tensor


def grad(
    output: Tensor,
    inputs: Tensor | Sequence[Tensor],
    create_graph: bool = False,
    upstream: Operand | None = None,
    retain_graph: bool = False,
) -> list[Tensor]:
    """∂output/∂x for each x in `inputs`: zeros where it has no effect. No `.grad` is touched.

    With `create_graph` the results can be differentiated again.
    """
    inputs = listed(inputs)
    for position, x in enumerate(inputs):
        if not x.requires_grad:
            raise RuntimeError(f"input {position} was not created with requires_grad=True")
    found = gradients(output, upstream, set(inputs), create_graph, retain_graph)
    results = [found[x] if x in found else _filled(x, 0) for x in inputs]
    for x, result in zip(inputs, results, strict=True):
        result.role = Role.GRADIENT
        if create_graph and not result.requires_grad:  # a constant has a derivative too: zero
            result.node, result.requires_grad = Node("constant", (x,), lambda *_: [None], {}), True
    return results


def gradients(
    root: Tensor,
    upstream: Operand | None,
    targets: set[Tensor] | None,
    create_graph: bool,
    retain_graph: bool,
) -> dict[Tensor, Tensor]:
    """Check a caller's request, run the walk, and give each result memory of its own."""
    if not root.requires_grad:
        raise RuntimeError(
            "this tensor is not part of a graph: no input has requires_grad=True, or it was made "
            "under no_grad(), or it is a gradient that was taken without create_graph=True"
        )
    if upstream is None and root.size != 1:
        raise ValueError(f"a result of shape {root.shape} needs an upstream gradient, or sum()")
    upstream = _filled(root, 1) if upstream is None else root.operand(upstream)
    if upstream.shape != root.shape:
        raise ValueError(f"the upstream gradient has shape {upstream.shape}, not {root.shape}")
    found = backpropagate(root, upstream, targets, create_graph, retain_graph)
    taken = {upstream.storage}
    for x, share in found.items():
        if share.storage in taken or not share.data.flags.c_contiguous:
            with set_recording(create_graph):
                found[x] = share = share.copy()
        taken.add(share.storage)
    return found


def listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """One tensor, or several, as a list. Looping over a lone tensor would give its rows."""
    return [tensors] if isinstance(tensors, TensorBase) else list(tensors)


def _filled(like: Tensor, value: float) -> Tensor:
    return like.wrap(full(like.shape, value, like.dtype, like=like.data))
