"""Data sets: recognising them, preparing them, opening them and splitting them."""

from tinylip.lipreading.data.cache import cache_folder, load_data
from tinylip.lipreading.data.dataset import Dataset, is_prepared, open_data
from tinylip.lipreading.data.grid import GRAMMAR as GRID_GRAMMAR
from tinylip.lipreading.data.preparation import prepare
from tinylip.lipreading.data.source import label_key
from tinylip.lipreading.data.splits import Scheme, Split, split_data
from tinylip.lipreading.data.synthetic import DEMO_WORDS, render_words

__all__ = [
    "DEMO_WORDS",
    "GRID_GRAMMAR",
    "Dataset",
    "Scheme",
    "Split",
    "cache_folder",
    "is_prepared",
    "label_key",
    "load_data",
    "open_data",
    "prepare",
    "render_words",
    "split_data",
]
