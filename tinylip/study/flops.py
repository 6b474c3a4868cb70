"""The floating-point operations in an op, from its description. A multiply-add counts as two.

These count the direct method, and only the work that the result needs. So a kernel that saves
multiplications by algebra can seem to run above the processor's peak.
"""

from collections.abc import Sequence
from math import prod

from tinylip.autograd import Needs, Node, Settings
from tinylip.tensor import Tensor
from tinylip_kernels.geometry import GATES


def forward(op: str, inputs: Sequence[Tensor], y: Tensor, settings: Settings) -> int:
    """0 for an op whose time goes on memory, not on arithmetic."""
    match op:
        case "matmul" | "dense" if len(inputs) > 1 and inputs[0].ndim:
            return 2 * y.size * inputs[0].shape[-1]
        case "conv" | "conv transpose" | "conv weight gradient" if "window" in settings:
            weights = y if op == "conv weight gradient" else inputs[1]
            return 2 * len(inputs[0]) * prod(settings["window"].out) * weights.size
        case "conv pool" | "conv pool relu" if "pool" in settings:
            return 2 * y.size * prod(settings["pool"].kernel) * prod(inputs[1].shape[:-1])
        case "rnn" | "lstm" | "gru" if "part" in settings:
            return 2 * prod(inputs[0].shape[:2]) * (inputs[1].size + inputs[2].size)
    return 0


def backward(node: Node, y: Tensor, needs: Needs) -> int:
    """A product's gradient for either factor costs as much as the product."""
    if not (count := forward(node.name, node.inputs, y, node.settings)):
        return 0
    if node.name in GATES:
        x, w_ih, w_hh, *_ = node.inputs
        products = w_hh.size + needs[0] * w_ih.size + any(needs[1:4]) * (w_ih.size + w_hh.size)
        return 2 * prod(x.shape[:2]) * products
    if "pool" in node.settings:  # only the winners that passed the ReLU have a gradient
        winners = int((y.data != 0).sum()) if node.name.endswith("relu") else y.size
        count = 2 * winners * prod(node.inputs[1].shape[:-1])
    return count * sum(needs[:2])
