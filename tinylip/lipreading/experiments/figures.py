"""The papers' figures, as PNG files."""

from collections.abc import Mapping, Sequence
from math import ceil
from typing import TypeAlias

import numpy as np

from tinylip.training.plots import new_figure, render
from tinylip_kernels import Array

Panel: TypeAlias = Mapping[str, Sequence[Sequence[float]]]  # by name, one curve for each seed


def loss_curves(panels: Mapping[str, Panel], columns: int, label: str = "training loss") -> bytes:
    """A panel for each condition. The seeds of one name share a colour."""
    rows = ceil(len(panels) / columns)
    figure = new_figure(4.2 * columns, 2.9 * rows)
    for place, (title, panel) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, place + 1)
        for colour, (name, curves) in enumerate(panel.items()):
            for seed, curve in enumerate(curves):
                epochs, style = range(1, len(curve) + 1), ".-" if len(curve) < 10 else "-"
                axes.plot(epochs, curve, style, c=f"C{colour}", lw=1, label="" if seed else name)
        axes.set(title=title, xlabel="epoch", ylabel=label)
        axes.set_ylim(bottom=0)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.legend(loc="upper right")
    return render(figure)


def bars(values: Mapping[str, float], label: str, form: str) -> bytes:
    figure = new_figure(7, 1.2 + 0.3 * len(values))
    axes = figure.add_subplot()
    drawn = axes.barh(range(len(values)), list(values.values()))
    axes.bar_label(drawn, [f"{value:{form}}" for value in values.values()], padding=3)
    axes.set_yticks(range(len(values)), list(values), parse_math=False)
    axes.set_xlabel(label)
    axes.margins(x=0.15)
    axes.invert_yaxis()
    return render(figure)


def mosaics(groups: Mapping[str, Array], columns: int) -> bytes:
    """Each group of images (N, H, W) as a grid under its title, all on one scale of greys."""
    low, high = np.percentile(np.concatenate([x.ravel() for x in groups.values()]), [0.2, 99.8])
    sheets = {}
    for title, images in groups.items():
        margins = (0, -len(images) % columns), (0, 1), (0, 1)
        cells = np.pad(images, margins, constant_values=np.nan)  # NaN is drawn as background
        sheets[title] = np.block([list(row) for row in np.split(cells, len(cells) // columns)])
    figure = new_figure(10, sum(0.4 + 10 * len(x) / x.shape[1] for x in sheets.values()))
    for place, (title, sheet) in enumerate(sheets.items()):
        axes = figure.add_subplot(len(sheets), 1, place + 1)
        axes.imshow(sheet, cmap="gray", vmin=low, vmax=high)
        axes.set_title(title)
        axes.set_axis_off()
    return render(figure)
