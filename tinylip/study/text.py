"""Numbers, names and tables as plain text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tinylip_kernels import Array


def numbers(values: Array) -> str:
    """An array to four significant digits, in aligned columns."""
    width = max((len(f"{value:.4g}") for value in values.flat), default=0)
    style: Any = {"all": lambda value: f"{value + 0:{width}.4g}"}  # adding 0 turns −0 into 0
    return np.array2string(values, 70, formatter=style)


def rms(values: Array) -> float:
    """The root mean square. In float64, so that a vanishing gradient stays above 0."""
    return float(np.sqrt(np.square(values, dtype=np.float64).mean())) if values.size else 0.0


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Aligned lines. The columns in `right` are right-aligned."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
