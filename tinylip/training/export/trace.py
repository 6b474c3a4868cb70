"""`to_onnx`: run a model, and translate the graph that autograd records."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from importlib.util import find_spec
from typing import Any

import numpy as np

from tinylip import nn, random
from tinylip.autograd import Node, history, set_recording
from tinylip.errors import InputError
from tinylip.tensor import Tensor
from tinylip.training.export.graph import DEPENDS_ON_BATCH, Graph, Value, cannot_export
from tinylip.training.export.rules import OPSET, element_type, rule_for
from tinylip_kernels import Array

IR_VERSION = 8  # the file format that goes with OPSET
FEWEST_EXAMPLES = 5  # for batches of 2 and of 3 with none in common
LARGE_BATCH_VALUES = 2**18  # of input, in a batch of 8 to 256 examples


@random.preserved()
def to_onnx(
    model: nn.Module,
    inputs: Mapping[str, Array],
    output: str = "logits",
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """An ONNX file of the model in evaluation mode, for any batch size.

    Args:
        inputs: a batch for each of the model's arguments, by name: five or more examples, which
            must differ from each other. All sizes but the batch's are fixed in the file.
    """
    if find_spec("onnx") is None:
        raise InputError("writing ONNX needs the onnx package: pip install 'tinylip[onnx]'")
    from onnx import checker, helper

    examples = {name: np.asarray(x) for name, x in inputs.items()}
    if min(map(len, examples.values())) < FEWEST_EXAMPLES:
        raise ValueError(f"tracing a model needs {FEWEST_EXAMPLES} examples of each input")
    for name, x in examples.items():
        if x.dtype.kind != "f" and (x == x[0]).all():  # such as lengths
            raise ValueError(
                f"the examples of '{name}' are all the same, so what the model computes from them "
                "would pass for a constant. Give examples that differ"
            )
    # With the weights frozen, the graph holds just the ops that depend on an input.
    model = deepcopy(model).to("cpu").eval().freeze()
    graph = _translated(*_traced(model, examples, batch=2), output)

    # Two sizes cannot tell a constant from len(x) // 2 or min(len(x), 4). Other sizes can.
    values = sum(x[0].size for x in examples.values())
    for batch in 1, int(np.clip(LARGE_BATCH_VALUES // max(values, 1), 8, 256)):
        try:
            trace = _traced(model, examples, batch)
        except (ValueError, IndexError):
            continue  # the model itself does not take a batch of this size
        if _translated(*trace, output) != graph:
            raise cannot_export(DEPENDS_ON_BATCH)

    file = helper.make_model(
        graph,
        producer_name="tinylip",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    helper.set_model_props(file, dict(metadata or {}))
    checker.check_model(file, full_check=True)
    return bytes(file.SerializeToString())


def _traced(
    model: nn.Module, examples: Mapping[str, Array], batch: int
) -> tuple[dict[Value, str], Value]:
    """The model's arguments and its result, for `batch` examples and for the next `batch` + 1."""
    rows = np.split(np.arange(batch, 3 * batch + 1), [batch])  # each size starts elsewhere
    arguments = {
        Value(*(Tensor(array.take(each, axis=0, mode="wrap")) for each in rows)): name
        for name, array in examples.items()
    }
    for x in arguments:
        x.small.requires_grad = x.large.requires_grad = True
    with set_recording(True):
        result = Value(model(*(x.small for x in arguments)), model(*(x.large for x in arguments)))
    return arguments, result


def _translated(arguments: dict[Value, str], result: Value, output: str) -> Any:
    """ONNX's graph. It is the same whatever the batch size, if it is right for all of them."""
    from onnx import helper

    graph = Graph(arguments)
    for y, node, inputs in _steps(result):
        graph.names[y] = rule_for(node)(graph, y, *inputs)
    graph.nodes.append(helper.make_node("Identity", [graph.name(result)], [output]))

    def described(x: Value, name: str) -> object:
        sizes = zip(x.small.shape, x.large.shape, strict=True)
        batches = graph.traced_batch, graph.traced_batch + 1
        shape = [a if a == b else "batch" if (a, b) == batches else None for a, b in sizes]
        return helper.make_tensor_value_info(name, element_type(x.small.dtype), shape)

    ends = [described(*each) for each in arguments.items()], [described(result, output)]
    return helper.make_graph(graph.nodes, "tinylip", *ends, graph.weights)


def _steps(result: Value) -> Iterator[tuple[Value, Node, list[Value]]]:
    """The ops behind the result, oldest first, each with its node and its inputs."""
    small, large = history(result.small), history(result.large)
    outlines = [[(node.name, len(node.inputs)) for _, node in run] for run in (small, large)]
    if outlines[0] != outlines[1]:
        raise cannot_export(DEPENDS_ON_BATCH)
    for (small_y, node), (large_y, large_node) in zip(small, large, strict=True):
        yield Value(small_y, large_y), node, list(map(Value, node.inputs, large_node.inputs))
