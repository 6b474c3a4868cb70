"""Lip reading: video, mouth finding, data sets and models."""

from tinylip.lipreading.data import Dataset, Split, load_data, open_data, prepare, split_data
from tinylip.lipreading.video import Mouth, Preprocessing, find_mouth, find_word

__all__ = [
    "Dataset",
    "Mouth",
    "Preprocessing",
    "Split",
    "find_mouth",
    "find_word",
    "load_data",
    "open_data",
    "prepare",
    "split_data",
]
