"""The settings that turn a video into a clip, and the limits on what is accepted."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, get_args

from tinylip.errors import InputError

Crop = Literal["face", "fixed", "none"]

MAX_FRAME_SIDE = 8192  # pixels; 8K video fits
MAX_CLIP_SECONDS = 600
MAX_CROP_SIDE = 512
MAX_FPS = 240


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_FRAME_SIDE:
        raise InputError(
            f"its frames are {width}x{height}, over the limit of {MAX_FRAME_SIDE} pixels a side"
        )


@dataclass(frozen=True)
class Preprocessing:
    """Everything that decides a clip's pixels. It travels with prepared data and with runs.

    Attributes:
        crop: "face" follows the mouth, "fixed" cuts out `box`, "none" keeps the whole frame.
        height, width: the size of the stored frames.
        fps: the rate to which frames are resampled.
        folder_fps: the rate at which folders of frames, which state none, were filmed.
        box: left, top, width and height in pixels of the upright frame, for "fixed".
        box_frame: the frame width and height for which `box` is meant; None accepts any.
        mouth_width: the crop's width as a share of the face's, for "face".
        rest: the seconds of stillness that are kept before and after a word.
    """

    crop: Crop = "face"
    height: int = 30
    width: int = 60
    fps: float = 25.0
    folder_fps: float = 25.0
    box: tuple[int, int, int, int] | None = None
    box_frame: tuple[int, int] | None = None
    mouth_width: float = 0.5
    rest: float = 0.25

    def __post_init__(self) -> None:
        if self.crop not in get_args(Crop):
            raise InputError(f"the crop must be face, fixed or none, not {self.crop!r}")
        sides = (self.height, self.width)
        if not all(isinstance(side, int) and 1 <= side <= MAX_CROP_SIDE for side in sides):
            raise InputError(
                f"a crop's sides must be 1 to {MAX_CROP_SIDE} pixels, "
                f"not {self.height}x{self.width}"
            )
        for rate in (self.fps, self.folder_fps):
            if not 1 <= rate <= MAX_FPS:
                raise InputError(f"a frame rate must be 1 to {MAX_FPS}, not {rate:g}")
        if not 0.1 <= self.mouth_width <= 1.5:
            raise InputError(f"mouth_width must be 0.1 to 1.5 faces, not {self.mouth_width:g}")
        if not 0 <= self.rest <= MAX_CLIP_SECONDS:
            raise InputError(f"rest must be 0 to {MAX_CLIP_SECONDS} seconds, not {self.rest:g}")
        for name in "fps", "folder_fps", "mouth_width", "rest":  # 25 and 25.0 are one setting
            object.__setattr__(self, name, float(getattr(self, name)))
        if self.crop == "fixed" and self.box is None:
            raise InputError('`crop="fixed"` needs `box`: the left, top, width and height')
        if self.box is not None:
            if self.crop != "fixed":
                raise InputError(f'`box` goes with `crop="fixed"`, not `crop="{self.crop}"`')
            if len(self.box) != 4 or min(self.box[:2]) < 0 or min(self.box[2:]) < 1:
                raise InputError(f"the box {self.box} is not a left, top, width and height")

    def to_dict(self) -> dict[str, Any]:
        """The settings as values that JSON can hold."""
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`, also after a trip through JSON."""
        try:
            values: dict[str, Any] = {
                name: tuple(value) if isinstance(value, list) else value
                for name, value in stored.items()
            }
            return cls(**values)
        except (AttributeError, TypeError) as error:
            raise InputError(f"the stored preprocessing settings are damaged: {error}") from error
