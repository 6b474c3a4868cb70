"""A picture of what a model saw, and what it made of it."""

from collections.abc import Sequence

import numpy as np

from tinylip.lipreading.tasks.results import Prediction
from tinylip.training.plots import new_figure, render, short

COLUMNS, ROWS = 8, 3  # of frames, at most
MOST_VIDEOS = 40


def prediction_picture(predictions: Sequence[Prediction], form: str = "png") -> bytes:
    """For each video, its mouth crops in reading order beside the likeliest readings."""
    figure = new_figure(12, 2.4 * len(predictions))
    grid = figure.subplots(len(predictions), 2, squeeze=False, width_ratios=(3, 1))
    for (film, bars), prediction in zip(grid, predictions, strict=True):
        clip = prediction.mouth.clip
        shown = np.linspace(0, len(clip) - 1, min(len(clip), COLUMNS * ROWS)).round().astype(int)
        cells = np.pad(
            clip[shown], ((0, -len(shown) % COLUMNS), (1, 1), (1, 1)), constant_values=255
        )
        rows = [np.hstack(list(row)) for row in np.split(cells, len(cells) // COLUMNS)]
        film.imshow(np.vstack(rows), cmap="gray", vmin=0, vmax=255)
        title = "{}, {:.2f} to {:.2f} s".format(prediction.file[-80:], *prediction.seconds)
        film.set_title(title.encode(errors="replace").decode(), parse_math=False, loc="left")
        film.set_axis_off()

        labels, chances = zip(*prediction.ranking[:8], strict=True)
        drawn = bars.barh(range(len(labels)), chances)
        bars.bar_label(drawn, [f"{chance:.0%}" for chance in chances], padding=3)
        bars.set_yticks(range(len(labels)), [short(x, 40) for x in labels], parse_math=False)
        bars.set(xlim=(0, 1.2), ylim=(len(labels) - 0.5, -0.5), xticks=[], frame_on=False)
    return render(figure, form)
