"""Plots of a run, as the bytes of an image file. matplotlib is imported on first use."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tinylip_kernels import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_NAMED_CLASSES = 80  # with more classes, their names do not fit along an axis


def new_figure(width: float, height: float) -> Figure:
    """A figure with this size in inches. It does not use pyplot, so it needs no display."""
    from matplotlib.figure import Figure

    return Figure((width, height), layout="constrained")


def render(figure: Figure, file_format: str = "png") -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure.savefig(stream, format=file_format, dpi=110)
    return stream.getvalue()


def short(label: str, max_length: int = 24) -> str:
    """A label on one line. Draw it with `parse_math=False`, so that a $ stays a $."""
    text = " ".join(label.split())
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def curves(history: Sequence[Mapping[str, Any]]) -> bytes:
    """Learning curves: a row for each phase, a panel for each metric, a line at the kept epoch."""
    phases: dict[str, list[Mapping[str, Any]]] = {}
    for row in history:
        phases.setdefault(row["phase"], []).append(row)
    names = {
        phase: list(rows[0]["train"] | rows[0]["validation"]) for phase, rows in phases.items()
    }
    columns = max(map(len, names.values()))
    figure = new_figure(4.6 * columns, 3.2 * len(phases))
    for line, (phase, rows) in enumerate(phases.items()):
        epochs = [row["epoch"] for row in rows]
        for column, name in enumerate(names[phase]):
            axes = figure.add_subplot(len(phases), columns, line * columns + column + 1)
            for side, colour in ("train", "C0"), ("validation", "C1"):
                if name in rows[0][side]:
                    values = [row[side][name] for row in rows]
                    axes.plot(epochs, values, ".-" if len(rows) < 60 else "-", c=colour, label=side)
            kept = next(row["epoch"] for row in rows if row["kept"])
            axes.axvline(kept, color="grey", linestyle=":", label="kept")
            axes.set_title(f"{phase}: {name}", parse_math=False)
            axes.set_xlabel("epoch")
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
            axes.grid(alpha=0.3)
            axes.legend()
    return render(figure)


def confusion(counts: Array, labels: Sequence[str], title: str = "") -> bytes:
    """The confusion matrix. Each row is a true class, coloured as fractions of that row's total."""
    classes = len(labels)
    side = min(3.6 + 0.13 * classes, 12)
    figure = new_figure(side + 1, side)
    axes = figure.add_subplot()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    figure.colorbar(image, shrink=0.7, label="share of the row")
    if classes <= MAX_NAMED_CLASSES:
        names, size = [short(label) for label in labels], 9 if classes <= 20 else 7
        axes.set_xticks(range(classes), names, rotation=90, fontsize=size, parse_math=False)
        axes.set_yticks(range(classes), names, fontsize=size, parse_math=False)
    if classes <= 20:
        for row, column in np.argwhere(counts).tolist():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(counts[row, column]), color=colour, ha="center", va="center")
    axes.set(xlabel="predicted", ylabel="true")
    axes.set_title(title, parse_math=False)
    return render(figure)
