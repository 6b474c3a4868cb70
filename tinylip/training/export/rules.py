"""Each op in ONNX's terms. A rule gets the op's result and its inputs, and returns a name."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tinylip.autograd import Node
from tinylip.study.graph import is_built_in
from tinylip.training.export.graph import DEPENDS_ON_BATCH, Graph, Value, cannot_export
from tinylip_kernels import Array
from tinylip_kernels.geometry import GATES, STATES, Window, pool_counts, unfold

Rule = Callable[..., str]

OPSET = 18  # ONNX's operators of 2023, which runtimes widely support

# ONNX orders the gates i o f g, and z r n.
GATE_ORDER = {"rnn": [0], "lstm": [0, 3, 1, 2], "gru": [1, 0, 2]}


def rule_for(node: Node) -> Rule:
    """The op's row in `RULES`. An op with no settings needs none if ONNX has it by that name."""
    if is_built_in(node):
        if node.name in RULES:
            return RULES[node.name]
        if not node.settings and (namesake := _plain_operators().get(node.name.replace(" ", ""))):
            return _same_as(namesake)
    raise cannot_export(f"there is no translation for the op '{node.name}'")


@cache
def _plain_operators() -> dict[str, str]:
    """ONNX's operators that take no attributes, by their names in lower case."""
    from onnx import defs

    schemas = (s for s in defs.get_all_schemas_with_history() if s.since_version <= OPSET)
    names = {schema.name for schema in schemas if not schema.domain}
    return {name.lower(): name for name in names if not defs.get_schema(name, OPSET).attributes}


def _same_as(op: str) -> Rule:
    return lambda graph, _, *inputs: graph.add(op, *inputs)


def _along_axis(op: str) -> Rule:
    return lambda graph, y, *inputs: graph.add(op, *inputs, axis=y.setting("axis"))


def _integers(*values: int) -> Array:
    return np.array(values, np.int64)


def _reshaped(graph: Graph, y: Value, x: Value | str) -> str:
    """Without `allowzero`, ONNX would read a size of 0 as "keep this axis as it is"."""
    return graph.add("Reshape", x, graph.shape_of(y), allowzero=1)


def _reduction(op: str) -> Rule:
    def rule(graph: Graph, y: Value, x: Value) -> str:
        axes = _integers(*y.setting("axes"))
        return _reshaped(graph, y, graph.add(op, x, axes, noop_with_empty_axes=1))

    return rule


def _index(graph: Graph, y: Value, x: Value) -> str:
    """Integers and slices. The final reshape drops and adds the axes of size one."""

    def bounds(index: tuple[Any, ...], shape: tuple[int, ...]) -> list[tuple[int, int, int]]:
        parts = [part for part in index if part is not None]
        if any(isinstance(part, np.ndarray) for part in parts):
            raise cannot_export("it indexes with an array. Multiply by a mask instead")
        at = parts.index(...) if ... in parts else len(parts)
        before, after = parts[:at], parts[at + 1 :]
        parts = [*before, *[slice(None)] * (len(shape) - len(before) - len(after)), *after]
        for part, size, grows in zip(parts, shape, follows_batch, strict=True):
            numbers = (part.start, part.stop, part.step) if isinstance(part, slice) else ()
            if grows and any(abs(number or 0) > max(size, 1) for number in numbers):
                # The slice is cut short here, but would not be in a larger batch.
                raise cannot_export(DEPENDS_ON_BATCH)
        spans = [
            (part if isinstance(part, slice) else slice(part, part + 1 or None)).indices(size)
            for part, size in zip(parts, shape, strict=True)
        ]
        # Running backwards to the start ends at −1, which ONNX would count from the end.
        return [(start, stop if stop >= 0 else -(2**40), step) for start, stop, step in spans]

    shapes = x.small.shape, x.large.shape
    follows_batch = np.not_equal(*shapes)
    small, large = (np.array(each).T for each in map(bounds, y.settings("index"), shapes))
    starts, stops, steps = map(graph.sizes, small, large)
    return _reshaped(graph, y, graph.add("Slice", x, starts, stops, "", steps))


def _stack(graph: Graph, y: Value, *parts: Value) -> str:
    axis = y.setting("axis")
    return graph.add(
        "Concat", *(graph.add("Unsqueeze", x, _integers(axis)) for x in parts), axis=axis
    )


def _pad(graph: Graph, y: Value, x: Value) -> str:
    widths, fill = y.setting("widths"), np.array(y.setting("fill"), y.small.dtype)
    return graph.add("Pad", x, widths.T.ravel().astype(np.int64), fill)  # all before, all after


def _dense(graph: Graph, _: Value, x: Value, w: Value, *bias: Value) -> str:
    product = graph.add("MatMul", x, w)
    return graph.add("Add", product, *bias) if bias else product


def _batch_norm(graph: Graph, y: Value, x: Value, gamma: Value, beta: Value) -> str:
    scale = graph.add("Div", gamma, np.sqrt(y.setting("variance") + y.setting("eps")))
    return graph.add("Add", graph.add("Mul", graph.add("Sub", x, y.setting("mean")), scale), beta)


def _channels_first(graph: Graph, x: Value) -> str:
    """ONNX has the channels before the spatial axes."""
    last = x.small.ndim - 1
    return graph.add("Transpose", x, perm=(0, last, *range(1, last)))


def _channels_last(graph: Graph, y: Value, name: str) -> str:
    return graph.add("Transpose", name, perm=(0, *range(2, y.small.ndim), 1))


def _kernel(graph: Graph, w: Value) -> Array:
    return np.moveaxis(graph.fixed(w), (-1, -2), (0, 1))


def _window(y: Value, name: str) -> Window:
    """With as many spatial axes as the op's result has."""
    return Window(*(unfold(field, y.small.ndim - 2) for field in y.setting(name)))


def _sliding(window: Window) -> dict[str, Any]:
    """The padding at the far end is whatever the last window needs, which covers `ceil_mode`."""
    ends = np.maximum(np.subtract(window.reach, window.size) - window.padding, 0).tolist()
    return {
        "kernel_shape": window.kernel,
        "strides": window.stride,
        "pads": [*window.padding, *ends],
    }


def _convolution(graph: Graph, y: Value, x: Value, w: Value, *bias: Value) -> str:
    """A convolution, with the pool and the ReLU that may have been fused into it."""
    window, first = _window(y, "window"), _channels_first(graph, x)
    weights = _kernel(graph, w)
    out = graph.add("Conv", first, weights, *bias, dilations=window.dilation, **_sliding(window))
    if y.op != "conv":
        out = graph.add("MaxPool", out, **_sliding(_window(y, "pool")))
    if y.op == "conv pool relu":
        out = graph.add("Relu", out)
    return _channels_last(graph, y, out)


def _conv_transpose(graph: Graph, y: Value, x: Value, w: Value, *bias: Value) -> str:
    window, first = _window(y, "window"), _channels_first(graph, x)
    unreached = np.maximum(np.add(window.size, window.padding) - window.reach, 0).tolist()
    how = _sliding(window) | {"dilations": window.dilation, "output_padding": unreached}
    out = graph.add("ConvTranspose", first, _kernel(graph, w), *bias, **how)
    return _channels_last(graph, y, out)


def _pool(graph: Graph, y: Value, x: Value) -> str:
    pool, first = _window(y, "pool"), _channels_first(graph, x)
    if y.op == "max pool":
        out = graph.add("MaxPool", first, **_sliding(pool))
    else:  # ONNX divides by the whole window, even where it overhangs the padding
        out = graph.add("AveragePool", first, count_include_pad=1, **_sliding(pool))
        shares = np.prod(pool.kernel) / pool_counts(y.setting("pool")).reshape(pool.out)
        out = graph.add("Mul", out, shares.astype(y.small.dtype))
    return _channels_last(graph, y, out)


def _recurrent(graph: Graph, y: Value, x: Value, *rest: Value) -> str:
    cell = str(y.op)
    count, states = 4 if cell == "gru" else 3, STATES[cell]  # weights; state vectors
    (w_ih, w_hh, bias, *b_hn), initial = map(graph.fixed, rest[:count]), rest[count:]
    hidden = len(w_hh)
    order = np.arange(len(bias)).reshape(-1, hidden)[GATE_ORDER[cell]].ravel()
    second_bias = np.zeros_like(bias)
    second_bias[-hidden:] = b_hn[0] if b_hn else 0
    arrays = w_ih.T[order], w_hh.T[order], np.concatenate([bias[order], second_bias])

    steps, starts = graph.add("Transpose", x, perm=(1, 0, 2)), []
    if initial:
        start = graph.add("Transpose", *initial, perm=(1, 0, 2))
        starts = graph.add_with_outputs(states, "Split", start, axis=0, num_outputs=states)
    how = {"hidden_size": hidden, "direction": "reverse" if y.setting("reverse") else "forward"}
    how |= {"linear_before_reset": 1} if cell == "gru" else {}
    inputs = [steps, *(graph.name(array[None]) for array in arrays), _lengths(graph, y), *starts]
    outputs, *finals = graph.add_with_outputs(1 + states, cell.upper(), *inputs, **how)
    if y.setting("part") == "last h":
        return graph.add("Squeeze", finals[0], _integers(0))
    history = graph.add("Squeeze", outputs, _integers(1))
    if y.setting("part") == "history":
        history = graph.add("Concat", history, *finals, axis=0)
    return graph.add("Transpose", history, perm=(1, 0, 2))


def _lengths(graph: Graph, y: Value) -> str:
    """The op keeps only a copy of the lengths, so their argument is recognised by its values."""
    small, large = y.settings("lengths")
    if small is None:
        return ""
    for x in graph.arguments:
        if np.array_equal(x.small.data, small) and np.array_equal(x.large.data, large):
            return graph.add("Cast", x, to=element_type(np.int32))
    return graph.constant(small.astype(np.int32), large.astype(np.int32))


def element_type(dtype: Any) -> int:
    from onnx.helper import np_dtype_to_tensor_dtype

    return int(np_dtype_to_tensor_dtype(np.dtype(dtype)))


RULES: dict[str, Rule] = {
    "subtract": _same_as("Sub"),
    "negate": _same_as("Neg"),
    "multiply": _same_as("Mul"),
    "divide": _same_as("Div"),
    "power": _same_as("Pow"),
    "copy": _same_as("Identity"),
    "zero padding": _same_as("Identity"),  # ONNX's recurrent ops never read the padding
    "astype": lambda graph, y, x: graph.add("Cast", x, to=element_type(y.small.dtype)),
    "where": lambda graph, y, a, b: graph.add(
        "Where", graph.constant(*y.settings("condition")), a, b
    ),
    "softmax": _along_axis("Softmax"),
    "log softmax": _along_axis("LogSoftmax"),
    "sum": _reduction("ReduceSum"),
    "max": _reduction("ReduceMax"),
    "reshape": _reshaped,
    "broadcast": lambda graph, y, x: graph.add("Expand", x, graph.shape_of(y)),
    "transpose": lambda graph, y, x: graph.add("Transpose", x, perm=y.setting("axes")),
    "index": _index,
    "concatenate": _along_axis("Concat"),
    "stack": _stack,
    "pad": _pad,
    "dense": _dense,
    "fixed batch norm": _batch_norm,
    **dict.fromkeys(("conv", "conv pool", "conv pool relu"), _convolution),
    "conv transpose": _conv_transpose,
    **dict.fromkeys(("max pool", "average pool"), _pool),
    **dict.fromkeys(GATES, _recurrent),
}
