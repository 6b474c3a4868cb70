"""A graph's tensors, in order and with names."""

import inspect
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tinylip.autograd import Node, history
from tinylip.nn.module import Module
from tinylip.tensor import Tensor
from tinylip.text import printable

Names: TypeAlias = Mapping[str, Any] | Module


def ops_behind(root: Tensor, most: int) -> list[Tensor]:
    """The result of each op that a gradient from `root` passes through, oldest first."""
    if not isinstance(root, Tensor):
        raise TypeError(f"expected a Tensor, such as a loss, not {type(root).__name__}")
    if root.node is None:
        raise ValueError(
            "this tensor has no graph: it is a leaf, or no input has requires_grad=True, or it "
            "was made under no_grad()"
        )
    steps = history(root)
    if any(node.backward is None for _, node in steps):
        raise RuntimeError(
            "backward() has freed this graph. Look at it before calling backward(), or call "
            "backward(retain_graph=True)"
        )
    if len(steps) > most:
        raise ValueError(
            f"the graph has more than {most:,} ops, too many to show. Use a shorter sequence, or "
            "detach() the early part"
        )
    return [result for result, _ in steps]


def is_built_in(node: Node) -> bool:
    """False for an op of the user's own, whatever its name."""
    assert node.backward is not None
    module = getattr(inspect.unwrap(node.backward), "__module__", None) or ""
    return module.startswith(("tinylip.ops", "tinylip.tensor", "tinylip.gradients"))


def inputs_of(result: Tensor) -> tuple[Tensor, ...]:
    return result.node.inputs if result.node else ()


def name_all(results: list[Tensor], names: Names) -> dict[Tensor, str]:
    """A name for each result and each of its inputs: the user's own, or else one such as relu_2."""
    given = _given(names)
    found: dict[Tensor, str] = {}
    counts: Counter[str] = Counter()
    for result in results:
        for x in (*inputs_of(result), result):
            if x in found:
                continue
            if x in given:
                found[x] = printable(given[x])
            elif not x.requires_grad and not x.shape:
                found[x] = f"{x.item():.4g}"
            else:
                kind = x.node.name if x.node else "leaf" if x.requires_grad else "constant"
                counts[kind] += 1
                found[x] = f"{printable(kind).replace(' ', '_')}_{counts[kind]}"
    return found


def _given(names: Names) -> dict[Tensor, str]:
    if isinstance(names, Module):
        return {x: name for name, x in names.named_parameters().items()}
    given: dict[Tensor, str] = {}
    # Notebooks keep their outputs under names such as _3, which should not displace real ones.
    for name, value in sorted(names.items(), key=lambda item: str(item[0]).startswith("_")):
        if isinstance(value, Tensor):
            given.setdefault(value, name)
        elif isinstance(value, Module):
            for path, x in value.named_parameters().items():
                given.setdefault(x, f"{name}.{path}")
    return given


def shape_text(x: Tensor | np.ndarray[Any, Any]) -> str:
    return " × ".join(map(str, x.shape)) or "scalar"
