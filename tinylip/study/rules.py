"""Each built-in op's backward rule as an equation, for `explain`.

y is the op's result, g is ∂L/∂y, and dx is what the op adds to ∂L/∂x. An elementwise op
needs no row here: its docstring, "y = tanh x, so dy/dx = 1 − y².", says it all.
"""

import re
import sys
from operator import attrgetter
from typing import NamedTuple

from tinylip.autograd import Node
from tinylip.study.graph import is_built_in


class Rule(NamedTuple):
    inputs: tuple[str, ...]  # the symbol for each input; empty if there can be any number
    forward: str
    backward: str


def rule_for(node: Node) -> Rule | None:
    """None for an op of the user's own, which is shown by its source."""
    if node.backward is None or not is_built_in(node):
        return None
    if node.name in RULES:
        return RULES[node.name]
    function = node.backward.__qualname__.partition(".<locals>")[0]  # the op that defines the rule
    docstring = attrgetter(function)(sys.modules[node.backward.__module__]).__doc__
    if not (found := re.match(r"y = (.+), so dy/dx = (.+?)(, which|\.$)", docstring or "", re.M)):
        return None
    value, slope, _ = found.groups()
    if re.search(" ([+−-]|if|where|for) ", re.sub(r"\(.*?\)", "", slope)):  # a sum, or cases
        slope = f"({slope})"
    return _rule("x", value, f"dx = g·{slope}".replace("g·1 /", "g /"))


def _rule(inputs: str, forward: str, backward: str) -> Rule:
    return Rule(tuple(inputs.split()), forward, backward)


_PRODUCTS = "p = x[t]·U + b and q = h[t − 1]·W"
_TIME_LOOP = (
    "from the last step to the first: dh += g[t];  dp and dq from the cell's equations;  "
    "dx[t] = dp·Uᵀ;  dU += x[t]ᵀ·dp;  db += dp;  dW += hᵀ·dq;  dh ← dq·Wᵀ"
)
_SPARSE = "for each window's winner only: dW += g·patch;  dx[patch] += g·W;  db += g"

# fmt: off
RULES = {
    "add": _rule("a b", "a + b", "da = g;  db = g"),
    "subtract": _rule("a b", "a − b", "da = g;  db = −g"),
    "negate": _rule("x", "−x", "dx = −g"),
    "multiply": _rule("a b", "a·b", "da = g·b;  db = g·a"),
    "divide": _rule("a b", "a / b", "da = g / b;  db = −g·y / b"),
    "power": _rule("a b", "aᵇ", "da = g·b·aᵇ⁻¹;  db = g·y·log a"),
    "matmul": _rule("A B", "A·B", "dA = g·Bᵀ;  dB = Aᵀ·g"),
    "sum": _rule("x", "Σ x", "dx = g, copied to every term"),
    "max": _rule("x", "max x", "dx = g at the maximum, and 0 elsewhere"),
    "reshape": _rule("x", "x, reshaped", "dx = g, in the shape of x"),
    "transpose": _rule("x", "x, with its axes reordered", "dx = g, with the axes put back"),
    "broadcast": _rule("x", "x, copied along new axes", "dx = Σ g over the copies"),
    "index": _rule("x", "x[index]", "dx = 0;  dx[index] += g"),
    "scatter": _rule("x", "zeros, with x added at the index", "dx = g[index]"),
    "copy": _rule("x", "x", "dx = g"),
    "astype": _rule("x", "x, in another dtype", "dx = g, in the dtype of x"),
    "to": _rule("x", "x, on another device", "dx = g, on the device of x"),
    "constant": _rule("x", "a gradient that does not depend on x", "dx = 0"),
    "concatenate": _rule("", "the inputs, end to end", "each input takes its own slice of g"),
    "stack": _rule("", "the inputs, along a new axis", "input k takes g[k]"),
    "pad": _rule("x", "x, with a border", "dx = g, without the border"),
    "where": _rule("a b", "a where the condition holds, else b",
                   "da = g·[condition];  db = g·[not condition]"),
    "relu": _rule("x", "max(x, 0)", "dx = g·[y > 0]"),
    "relu mask": _rule("x", "x·mask", "dx = g·mask"),
    "dropout": _rule("x", "x·mask / (1 − p)", "dx = g·mask / (1 − p)"),
    "softmax": _rule("x", "eˣ / Σ eˣ", "dx = y·(g − Σ g·y)"),
    "log softmax": _rule("x", "x − log Σ eˣ", "dx = g − eʸ·Σ g"),
    "dense": _rule("x W b", "x·W + b", "dx = g·Wᵀ;  dW = xᵀ·g;  db = Σ g over rows"),
    "bias gradient": _rule("x", "Σ x over rows", "dx = g, copied to every row"),
    "conv": _rule("x W b", "Σₖ x[o + k]·W[k] + b",
                  "dx[o + k] += g[o]·W[k]ᵀ;  dW[k] = Σₒ x[o + k]ᵀ·g[o];  db = Σₒ g[o]"),
    "conv transpose": _rule("x W b", "b + the sum of x[o]·W[k]ᵀ, each placed at o + k",
                            "dx[o] = Σₖ g[o + k]·W[k];  dW[k] = Σₒ g[o + k]ᵀ·x[o];  db = Σ g"),
    "conv weight gradient": _rule("x u", "Σₒ x[o + k]ᵀ·u[o]",
                                  "dx[o + k] += u[o]·g[k]ᵀ;  du[o] = Σₖ x[o + k]·g[k]"),
    "conv pool": _rule("x W b", "max pool(conv(x, W) + b)", _SPARSE),
    "conv pool relu": _rule("x W b", "relu(max pool(conv(x, W) + b))", f"where y > 0, {_SPARSE}"),
    "max pool": _rule("x", "the maximum of each window", "dx[winner] += g"),
    "max unpool": _rule("x", "x, placed at the winners", "dx = g[winner]"),
    "average pool": _rule("x", "the mean of each window of n", "dx[window] += g / n"),
    "average unpool": _rule("x", "x / n, spread over each window", "dx = the mean of g's window"),
    "batch norm": _rule("x γ β", "γ·x̂ + β, with x̂ = (x − μ) / σ",
                        "dx = γ / σ·(g − mean g − x̂·mean(g·x̂));  dγ = Σ g·x̂;  dβ = Σ g"),
    "fixed batch norm": _rule("x γ β", "γ·x̂ + β, with x̂ = (x − μ) / σ for a constant μ and σ",
                              "dx = g·γ / σ;  dγ = Σ g·x̂;  dβ = Σ g"),
    "zero padding": _rule("x", "x, with zeros past each sample's length",
                          "dx = g, with the same zeros"),
    "rnn": _rule("x U W b h₀", f"every h[t] = tanh(p + q), with {_PRODUCTS}", _TIME_LOOP),
    "lstm": _rule("x U W b state", f"every h[t] = o·tanh c, with c ← f·c + i·g̃, {_PRODUCTS}",
                  f"{_TIME_LOOP};  dc ← dc·f"),
    "gru": _rule("x U W b bₙ h₀", f"every h[t] = (1 − z)·n + z·h[t − 1], with {_PRODUCTS}",
                 f"{_TIME_LOOP} + dh·z"),
    "cross entropy": _rule("x", "−Σ target·log softmax x / N", "dx = g·(softmax x − target) / N"),
    "binary cross entropy": _rule("p t", "−t·log p − (1 − t)·log(1 − p)",
                                  "dp = g·(p − t) / (p·(1 − p));  dt = g·log((1 − p) / p)"),
    "binary cross entropy with logits": _rule("x t", "(1 − t)·softplus x + t·softplus(−x)",
                                              "dx = g·(sigmoid x − t);  dt = −g·x"),
    "shift": _rule("x", "x − c, with each row's largest value as the constant c", "dx = g"),
    "ctc": _rule("x", "−log Σ P(path), over the paths that spell the target",
                 "dx = g·(softmax x − the share of those paths that emits each class)"),
}
# fmt: on
