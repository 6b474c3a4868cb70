"""Single frames. Pillow reads them, because OpenCV accepts a truncated JPEG with only a warning."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from tinylip.errors import InputError
from tinylip.lipreading.video.settings import MAX_FRAME_SIDE, check_size

FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP")


def read_image(path: Path) -> NDArray[np.uint8]:
    """The upright grey pixels."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16 bits, which Pillow would clip instead of scale
            return np.asarray(np.asarray(image) >> 8, np.uint8)
        return np.asarray(image.convert("L"))


def tallness(path: Path) -> float:
    """The upright image's height over its width."""
    with _opened(path) as image:
        sideways = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return image.width / image.height if sideways else image.height / image.width


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file, formats=FORMATS)
            check_size(*image.size)  # only the header has been read so far
            yield image
        except InputError:
            raise
        except Image.DecompressionBombError:
            raise InputError(
                f"its frames are over the limit of {MAX_FRAME_SIDE} pixels a side"
            ) from None
        except (OSError, SyntaxError, ValueError):
            raise InputError(f"the frame {path.name} is damaged, or is not an image") from None
