"""The contact sheet: a picture of some of the prepared clips, to check the crops by eye."""

import io
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tinylip.lipreading.data.dataset import Dataset

SHEET = "contact-sheet.png"
CLIPS, FRAMES = 36, 8
CELL_WIDTH, CAPTION, GAP = 72, 16, 12  # pixels


def font_file() -> Path:
    """matplotlib's font, which covers more scripts than Pillow's. Importing matplotlib is slow."""
    package = find_spec("matplotlib")
    assert package is not None and package.origin is not None
    return Path(package.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"


def contact_sheet(data: Dataset) -> bytes:
    """A PNG file of clips from all over the data, each as a strip of evenly spaced frames."""
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.truetype(font_file(), 11)
    shown = np.sort(np.random.default_rng(0).permutation(len(data))[:CLIPS])
    settings = data.preprocessing
    height = min(max(round(CELL_WIDTH * settings.height / settings.width), 8), 2 * CELL_WIDTH)
    columns, width = min(len(shown), 2), FRAMES * CELL_WIDTH
    rows = -(-len(shown) // columns)
    sheet = Image.new("L", (columns * (width + GAP) - GAP, rows * (CAPTION + height)), "white")
    for place, index in enumerate(shown.tolist()):
        clip = data.clip(index)
        frames = clip[np.linspace(0, len(clip) - 1, min(FRAMES, len(clip))).round().astype(int)]
        strip = Image.fromarray(np.hstack(list(frames))).resize((len(frames) * CELL_WIDTH, height))
        tile = Image.new("L", (width, CAPTION + height), "white")
        tile.paste(strip, (0, CAPTION))
        caption = f"{data.labels[data.targets[index]][:60]}   ({data.name(index)[-80:]})"
        ImageDraw.Draw(tile).text((0, 2), " ".join(caption.split()), "black", font)
        sheet.paste(tile, (place // rows * (width + GAP), place % rows * (CAPTION + height)))
    stream = io.BytesIO()
    sheet.save(stream, "PNG", compress_level=3)
    return stream.getvalue()
