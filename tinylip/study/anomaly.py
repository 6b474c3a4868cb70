"""Stopping at the op that first makes a NaN."""

from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np

from tinylip.autograd import Backward, Grads, Observer, Settings
from tinylip.study.watching import Source, source_of, users_line, watching
from tinylip.tensor import Tensor


class AnomalyError(FloatingPointError):
    """An op made a NaN. The message names the op and the line that called it."""


@contextmanager
def detect_anomaly(infinity: bool = False) -> Iterator[None]:
    """Within the block, raise `AnomalyError` at the first NaN in a value or a gradient.

    Put the forward pass in the block too, so that a bad gradient can be traced to its line.

    Args:
        infinity: Stop at an infinity as well. Masks use −∞ on purpose, so this is off by default.
    """
    with watching(_Detector(infinity)), np.errstate(all="ignore"):
        yield


class _Detector(Observer):
    def __init__(self, infinity: bool) -> None:
        self.infinity = infinity
        # A rule lives exactly as long as its node is needed, and so does its entry here.
        self.lines: WeakKeyDictionary[Backward, Source | None] = WeakKeyDictionary()
        self.infinite_from = ""  # the rule that last turned a finite gradient into an infinite one

    def bad(self, x: Tensor) -> bool:
        return not np.isfinite(x.data).all() if self.infinity else bool(np.isnan(x.data).any())

    def forward(
        self, name: str, inputs: tuple[Tensor, ...], output: Tensor, settings: Settings
    ) -> None:
        if output.node is not None and output.node.backward is not None:
            self.lines[output.node.backward] = users_line()
        if self.rules_running or not self.bad(output):  # a rule is judged by what it returns
            return
        carriers = [at for at, x in enumerate(inputs) if self.bad(x)]
        if carriers:
            what = f"input {carriers[0]} of '{name}' already holds {_count(inputs[carriers[0]])}"
            what += ". It comes from the data, the weights or code outside this block"
        else:
            what = f"the forward pass of '{name}' made {_count(output)}"
        raise AnomalyError(self.message(what, users_line(), inputs))

    def backward(self, output: Tensor, grad: Tensor, input_grads: Grads) -> None:
        node = output.node
        assert node is not None and node.backward is not None
        line = self.lines.get(node.backward)
        for at, share in enumerate(input_grads):
            if self.rules_running or share is None or np.isfinite(share.data).all():
                continue
            if np.isfinite(grad.data).all():
                self.infinite_from = f"'{node.name}'" + (f" at {line}" if line else "")
            if self.bad(share):
                what = f"for input {at}, the backward of '{node.name}' made {_count(share)}"
                if self.bad(grad):
                    what = f"the upstream gradient of '{node.name}' already holds {_count(grad)}"
                details = f"\n  upstream gradient: {_range(grad)}"
                if np.isinf(grad.data).any() and self.infinite_from:
                    details += f", out of the backward of {self.infinite_from}"
                if rule := source_of(node.backward):
                    details += f"\n  its backward: {rule}"
                raise AnomalyError(self.message(what, line, node.inputs) + details)

    def message(self, what: str, line: Source | None, inputs: tuple[Tensor, ...]) -> str:
        where = f"at {line}  {line.code}".rstrip() if line else "before this block began"
        lines = [what, f"  called {where}"]
        for at, x in enumerate(inputs[:8]):
            lines.append(f"  input {at}: {_range(x)}")
            if x.node and x.node.backward and np.isinf(x.data).any():
                origin = self.lines.get(x.node.backward)
                lines[-1] += f", out of '{x.node.name}'" + (f" at {origin}" if origin else "")
        return "\n".join(lines)


def _count(x: Tensor) -> str:
    values = x.numpy()
    kind, bad = ("NaN", np.isnan(values)) if np.isnan(values).any() else ("inf", np.isinf(values))
    if not values.shape:
        return kind
    return (
        f"{kind} in {bad.sum():,} of {bad.size:,} elements, first at {np.argwhere(bad)[0].tolist()}"
    )


def _range(x: Tensor) -> str:
    values = x.numpy()
    known = values[~np.isnan(values)]
    span = f"from {known.min():.4g} to {known.max():.4g}" if known.size else "no numbers"
    return f"shape {x.shape}, {span}"
