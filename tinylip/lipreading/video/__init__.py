"""From a video to a steady clip of the mouth. OpenCV loads with the first video."""

from tinylip.lipreading.video.mouth import Mouth, find_mouth, find_word
from tinylip.lipreading.video.settings import Crop, Preprocessing

__all__ = ["Crop", "Mouth", "Preprocessing", "find_mouth", "find_word"]
