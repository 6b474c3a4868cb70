"""What a gradient check found, and how it is printed."""

from dataclasses import dataclass, field
from math import inf, isfinite
from textwrap import fill
from typing import NamedTuple

from tinylip.study.text import table
from tinylip.study.watching import Source


class Element(NamedTuple):
    """One element of an input: its value, and the slopes of L there."""

    where: tuple[int, ...]
    value: float
    claimed: float
    measured: float
    left: float
    right: float

    @property
    def error(self) -> float:
        """The gap between the claimed and the measured slope, relative to the larger."""
        gap = abs(self.claimed - self.measured)
        return gap and gap / max(abs(self.claimed), abs(self.measured)) if isfinite(gap) else inf

    def named(self, name: str) -> str:
        index = f"[{', '.join(map(str, self.where))}]" if self.where else ""
        return f"{name}{index} = {self.value:.6g}"


@dataclass
class Row:
    """The check of one input, at one order."""

    name: str
    shape: tuple[int, ...]
    by_element: bool
    order: int = 1
    passed: bool = True
    checked: int = 0  # elements or directions
    error: float = 0.0
    error_bar: float = 0.0  # the relative error that rounding could hide
    measurable: bool = False  # whether any slope was clearly larger than the rounding error
    worst: Element | None = None
    kink: Element | None = None


class Fault(NamedTuple):
    """An op, its backward rule, the line that called it, and which of its inputs is affected."""

    op: str
    rule: Source | None
    called_at: Source | None
    input: str | None = None


@dataclass(repr=False)
class Report:
    """The result of `gradcheck`. It is true if the check passed, and prints as an explanation.

    Attributes:
        rows: The result for each input and order.
        problem: What went wrong, or None.
        fault: The op at fault, where one was found.
        cause: The likely mistake.
        notes: What the check did about float32, dropout, state and kinks.
    """

    rows: list[Row] = field(default_factory=list)
    problem: str | None = None
    fault: Fault | None = None
    cause: str | None = None
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.problem is None

    @property
    def error(self) -> float:
        """The largest relative error."""
        return max((row.error for row in self.rows), default=0.0)

    def __repr__(self) -> str:
        lines = ["Gradient check passed." if self else f"Gradient check FAILED: {self.problem}."]
        if self.rows:
            lines += ["", *self._table()]
        if not self:
            lines += ["", *self._diagnosis()]
        if self.notes:
            lines += ["", *(_labelled("Note", f"{note}.") for note in self.notes)]
        return "\n".join(lines).rstrip()

    def _table(self) -> list[str]:
        rows = [("input", "shape", "order", "checked", "error", "")]
        for row in self.rows:
            unit = "element" if row.by_element else "direction"
            checked = f"{row.checked} {unit}{'s' * (row.checked != 1)}" if row.passed else ""
            verdict = "ok" if row.passed else "WRONG" if row.worst else "not checked"
            cells = row.name, str(row.shape), str(row.order), checked, f"{row.error:.1e}", verdict
            rows.append(cells)
        return [f"  {line}" for line in table(rows)]

    def _diagnosis(self) -> list[str]:
        lines = []
        if wrong := [(row.worst, row.name) for row in self.rows if row.worst]:
            worst, name = max(wrong, key=lambda pair: pair[0].error)
            slopes = (
                f"for a random upstream gradient, backward gives {worst.claimed:.7g} but finite "
                f"differences give {worst.measured:.7g}"
            )
            lines.append(_labelled("Worst element", f"{worst.named(name)}: {slopes}"))
        if self.fault:
            op, rule, called_at, which = self.fault
            lines.append(
                _labelled("Op at fault", f"'{op}'" + (f", for its {which}" if which else ""))
            )
            if called_at:
                lines.append(f"{'Called at:':<15}{called_at}  {called_at.code}".rstrip())
            if rule:
                lines += [f"{'Its backward:':<15}{rule}", *rule.listing().splitlines()]
        if self.cause:
            lines.append(_labelled("Likely cause", self.cause + "." * (self.cause[-1] != "?")))
        return lines


def _labelled(label: str, text: str) -> str:
    return fill(text, 100, initial_indent=f"{label + ':':<15}", subsequent_indent=" " * 15)
