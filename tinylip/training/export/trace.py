"""`to_onnx`: run a model, and translate the graph that autograd records."""

from collections.abc import Mapping
from copy import deepcopy
from importlib.util import find_spec

import numpy as np

from tinylip import nn
from tinylip.autograd import set_recording
from tinylip.errors import InputError
from tinylip.tensor import Tensor
from tinylip.training.export.graph import BATCH_SIZES, Graph, Value, cannot_export
from tinylip.training.export.rules import RULES, element_type, sources
from tinylip_kernels import Array

OPSET, IR_VERSION = 18, 8  # of 2023, which runtimes widely support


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

    if min(map(len, inputs.values())) < sum(BATCH_SIZES):
        raise ValueError(f"tracing a model needs {sum(BATCH_SIZES)} examples of each input")
    # With the weights frozen, the graph holds just the ops that depend on an input.
    model = deepcopy(model).to("cpu").eval().freeze()
    first, last = BATCH_SIZES
    arguments = {
        Value(Tensor(array[:first]), Tensor(array[first : first + last])): name
        for name, array in ((name, np.asarray(x)) for name, x in inputs.items())
    }
    for x in arguments:
        x.small.requires_grad = x.large.requires_grad = True
    with set_recording(True):
        result = Value(model(*(x.small for x in arguments)), model(*(x.large for x in arguments)))

    graph = Graph(arguments)
    for y, its_inputs in _steps(result):
        graph.names[y] = RULES[y.op](graph, y, *its_inputs)
    graph.nodes.append(helper.make_node("Identity", [graph.name(result)], [output]))

    def described(x: Value, name: str) -> object:
        sizes = zip(x.small.shape, x.large.shape, strict=True)
        shape = [a if a == b else "batch" if (a, b) == BATCH_SIZES else None for a, b in sizes]
        return helper.make_tensor_value_info(name, element_type(x.small.dtype), shape)

    ends = [described(*each) for each in arguments.items()], [described(result, output)]
    file = helper.make_model(
        helper.make_graph(graph.nodes, "tinylip", *ends, graph.weights),
        producer_name="tinylip",
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
    )
    helper.set_model_props(file, dict(metadata or {}))
    checker.check_model(file, full_check=True)
    return bytes(file.SerializeToString())


def _steps(result: Value) -> list[tuple[Value, list[Value]]]:
    """The ops behind the result, each with its inputs, oldest first."""
    found: dict[Value, list[Value]] = {}
    stack = [result]
    while stack:
        y = stack.pop()
        if y.op is not None and y not in found:
            if y.op not in RULES:
                raise cannot_export(f"there is no translation for the op '{y.op}'")
            found[y] = sources(y)
            stack += found[y]
    return sorted(found.items(), key=lambda step: step[0].small.node.time)  # type: ignore[union-attr]
