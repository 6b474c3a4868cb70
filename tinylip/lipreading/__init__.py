"""Lip reading: video, mouth finding, data sets, models, and training and using them."""

from tinylip.lipreading.data import Dataset, Split, load_data, open_data, prepare, split_data
from tinylip.lipreading.models import MODELS, build_model
from tinylip.lipreading.models.recipe import Job, Recipe
from tinylip.lipreading.reports.page import report
from tinylip.lipreading.runs.exporting import export
from tinylip.lipreading.runs.options import Options
from tinylip.lipreading.runs.reading import evaluate, predict
from tinylip.lipreading.runs.run import Run, load_run
from tinylip.lipreading.runs.training import train
from tinylip.lipreading.video import Mouth, Preprocessing, find_mouth, find_word

__all__ = [
    "MODELS",
    "Dataset",
    "Job",
    "Mouth",
    "Options",
    "Preprocessing",
    "Recipe",
    "Run",
    "Split",
    "build_model",
    "evaluate",
    "export",
    "find_mouth",
    "find_word",
    "load_data",
    "load_run",
    "open_data",
    "predict",
    "prepare",
    "report",
    "split_data",
    "train",
]
