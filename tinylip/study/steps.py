"""One step of an explained backward pass, as plain data that text and the web page both show."""

from dataclasses import dataclass
from typing import NamedTuple

from tinylip.study.rules import Rule
from tinylip.study.text import numbers
from tinylip.study.watching import Source
from tinylip_kernels import Array


class Summary(NamedTuple):
    """An array's typical and largest element, and its values if there are few."""

    rms: float
    largest: float
    values: Array | None

    def __str__(self) -> str:
        if self.values is not None:
            return numbers(self.values)
        return f"rms {self.rms:.3g}, largest {self.largest:.3g}"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph."""

    name: str
    shape: str
    summary: Summary
    kind: str  # "op", "leaf" or "constant"


class Share(NamedTuple):
    """What a step hands to one input. `total` is there if an earlier step had handed it some."""

    symbol: str
    value: Value
    gradient: Summary | None
    total: Summary | None
    broadcast: bool


class Step(NamedTuple):
    """One application of the chain rule. An op of the user's own has a source, but no `rule`."""

    op: str
    rule: Rule | None
    source: Source | None
    result: Value
    upstream: Summary | None
    shares: list[Share]
    settings: list[str]  # each as "axis = 1"

    @property
    def call(self) -> str:
        return f"{self.result.name} = {self.op}({', '.join(s.value.name for s in self.shares)})"

    def quantities(self) -> list[tuple[str, str, Summary | None, str]]:
        """The symbol, meaning, value and a remark for each input, the result and each gradient."""
        name = self.result.name
        rows: list[tuple[str, str, Summary | None, str]] = [
            (share.symbol, share.value.name, share.value.summary, share.value.shape)
            for share in self.shares
        ]
        rows.append(("y", name, self.result.summary, self.result.shape))
        rows.append(("g", f"∂L/∂{name}", self.upstream, self.result.shape))
        for symbol, value, gradient, total, broadcast in self.shares:
            if value.kind != "constant":
                remark = value.shape + ", summed over copies" * broadcast
                rows.append((f"d{symbol}", f"to ∂L/∂{value.name}", gradient, remark))
            if total is not None:
                rows.append(("", f"∂L/∂{value.name} so far", total, "the shares add up"))
        return rows
