"""The backward pass, step by step."""

import html
import sys
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from textwrap import indent, shorten
from typing import Any

import numpy as np

from tinylip.autograd import Grads, Observer
from tinylip.gradients import gradients
from tinylip.study.graph import Names, inputs_of, name_all, ops_behind, shape_text
from tinylip.study.rules import rule_for
from tinylip.study.steps import Share, Step, Summary, Value
from tinylip.study.text import rms
from tinylip.study.watching import source_of, watching
from tinylip.tensor import Operand, Tensor
from tinylip.text import printable
from tinylip_kernels import Array
from tinylip_kernels.geometry import Window, unfold

MOST_OPS = 5000


@dataclass(repr=False)
class Explanation:
    """The result of `explain`. Print it, let a notebook show it, or `save` it as a web page.

    Attributes:
        steps: The steps in the order of the backward pass.
    """

    steps: list[Step]

    def html(self) -> str:
        """One page that needs no network and no other file."""
        from tinylip.study.page import render  # Pygments is slow to import

        return render(self.steps)

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the page to `path`."""
        Path(path).write_text(self.html(), encoding="utf-8")
        return Path(path)

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" title="The backward pass" width="100%" height="640"'
        return f'<iframe {frame} style="border: 0" srcdoc="{html.escape(self.html())}"></iframe>'

    def __repr__(self) -> str:
        lines = [f"The backward pass from L = {self.steps[0].result.name}"]
        for number, step in enumerate(self.steps, 1):
            lines += ["", f"Step {number} of {len(self.steps)}: {step.call}"]
            if step.rule:
                lines += [f"  y = {step.rule.forward}", f"  {step.rule.backward}"]
            elif step.source:
                lines += [f"  {step.source}", *step.source.listing().splitlines()]
            lines += [f"  with {setting}" for setting in step.settings]
            rows = step.quantities()
            labels = [f"{symbol:<3} {meaning} ({remark})" for symbol, meaning, _, remark in rows]
            width = min(max(map(len, labels)), 60)
            for label, (_, _, summary, _) in zip(labels, rows, strict=True):
                label = f"    {label:<{width}}  "
                lines.append(label + indent(str(summary or "none"), " " * len(label))[len(label) :])
        return "\n".join(lines)


def explain(
    loss: Tensor, names: Names | None = None, upstream: Operand | None = None, values: int = 24
) -> Explanation:
    """Run the backward pass and keep every step. The graph and each `.grad` stay as they were.

    Args:
        loss: The tensor to start from. Call this before `loss.backward()` frees its graph.
        names: Tensors and modules by name, or a module. The default is the caller's variables.
        upstream: ∂L/∂loss, if `loss` is not a scalar.
        values: Arrays up to this size are shown in full, and larger ones by their size.
    """
    results = ops_behind(loss, MOST_OPS)
    if names is None:
        caller = sys._getframe(1)
        names = {**caller.f_globals, **caller.f_locals}
    recorder = _Recorder(name_all(results, names), values)
    with watching(recorder):
        gradients(loss, upstream, None, create_graph=False, retain_graph=True)
    # An op that no gradient reaches, because a rule gave None, still appears.
    return Explanation(
        [recorder.steps.get(x) or recorder.step(x, None, []) for x in reversed(results)]
    )


class _Recorder(Observer):
    def __init__(self, names: dict[Tensor, str], most_shown: int) -> None:
        self.most_shown = most_shown
        self.values = {x: self.value(x, name) for x, name in names.items()}
        self.totals: dict[Tensor, Array] = {}
        self.steps: dict[Tensor, Step] = {}

    def summary(self, array: Array) -> Summary:
        largest = float(np.abs(array).max(initial=0))
        return Summary(rms(array), largest, array if array.size <= self.most_shown else None)

    def value(self, x: Tensor, name: str) -> Value:
        kind = "op" if x.node else "leaf" if x.requires_grad else "constant"
        return Value(name, shape_text(x), self.summary(x.numpy()), kind)

    def backward(self, output: Tensor, grad: Tensor, input_grads: Grads) -> None:
        if output in self.values:  # and not in a graph that some rule has made for itself
            self.totals.pop(output, None)
            self.steps[output] = self.step(output, grad, input_grads)

    def step(self, output: Tensor, grad: Tensor | None, input_grads: Grads) -> Step:
        assert output.node is not None and output.node.backward is not None
        op, inputs, source = output.node.name, inputs_of(output), source_of(output.node.backward)
        rule = rule_for(output.node)
        symbols = rule.inputs if rule and rule.inputs else [f"x{at}" for at in range(len(inputs))]
        shares = []
        for at, (symbol, x) in enumerate(zip(symbols, inputs, strict=False)):
            gradient = total = None
            if input_grads and (share := input_grads[at]) is not None:
                array = share.numpy()
                gradient = self.summary(array)
                if x in self.totals:
                    array = np.asarray(array + self.totals[x])
                    total = self.summary(array)
                self.totals[x] = array
            broadcast = rule is not None and rule.inputs == ("a", "b") and x.size < output.size
            shares.append(Share(symbol, self.values[x], gradient, total, broadcast))
        upstream = None if grad is None else self.summary(grad.numpy())
        settings = [
            printable(f"{name} = {self.setting_text(value, output.ndim - 2)}")
            for name, value in output.node.settings.items()
            if value is not None
        ]
        return Step(printable(op), rule, source, self.values[output], upstream, shares, settings)

    def setting_text(self, value: Any, spatial_axes: int) -> str:
        if isinstance(value, Window):
            fields = "kernel", "stride", "padding", "dilation"
            return ", ".join(f"{f} {unfold(getattr(value, f), spatial_axes)}" for f in fields)
        if isinstance(value, slice):
            ends = ("" if end is None else end for end in (value.start, value.stop, value.step))
            return ":".join(map(str, ends)).removesuffix(":") or ":"
        if isinstance(value, tuple | list):
            return f"({', '.join(self.setting_text(x, spatial_axes) for x in value)})"
        if getattr(value, "shape", ()) and value.size > self.most_shown:
            return f"{shape_text(value)} values"
        if hasattr(value, "tolist"):
            return np.array2string(np.array(value.tolist()), 999, 4, separator=", ").replace(
                "\n", ""
            )
        return "..." if value is ... else shorten(str(value), 60)
