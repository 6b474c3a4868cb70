"""Using a trained run: `evaluate` and `predict`."""

import os
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from tinylip.errors import InputError
from tinylip.lipreading.data import Dataset, is_prepared, load_data
from tinylip.lipreading.data.cache import is_cached
from tinylip.lipreading.runs.familiarity import add_overlap
from tinylip.lipreading.runs.run import Run, load_run
from tinylip.lipreading.tasks.results import Evaluation, Prediction
from tinylip.lipreading.video import Preprocessing
from tinylip_kernels import Array


def evaluate(
    run: Run | str | os.PathLike[str],
    data: Dataset | str | os.PathLike[str] | None = None,
    *,
    test_only: bool = False,
    device: str | None = None,
    progress: bool = False,
    **options: Any,
) -> Evaluation:
    """Score a run on its own test clips, or on every clip of `data`.

    Args:
        data: prepared data, or videos, which are cropped just as the run's were.
        test_only: score only the run's own test clips among `data`, which may have moved.
        options: for the run's task, such as how to decode a sentence.
    """
    run = load_run(run, device)
    if data is None:
        data, test_only = _own_data(run, progress), True
    elif not isinstance(data, Dataset):
        data = load_data(data, cropping_for(run, test_only), progress=progress)
    task = run.recipe.task
    data = task.view(data)
    indices, notes = _test_clips(run, data) if test_only else (np.arange(len(data)), [])
    result = add_overlap(task.evaluate(run, data, indices, **options), run, test_only)
    result.notes = (*notes, *result.notes)
    return result


def cropping_for(run: Run, own_clips: bool) -> Preprocessing:
    """The run's preprocessing. Its own clips keep the pauses that they had in training."""
    return replace(run.preprocessing, rest=run.origin["rest"]) if own_clips else run.preprocessing


def _own_data(run: Run, progress: bool) -> Dataset:
    prepared, source = Path(run.origin["path"]), Path(run.origin["source"])
    if is_prepared(prepared) and not is_cached(prepared):  # a cache must be brought up to date
        return load_data(prepared, run.preprocessing)
    if not source.exists():
        raise InputError(
            f"the run's data is no longer at {source}. "
            "Give its new place to `evaluate()` after the run, with `test_only=True`"
        )
    subset: dict[str, Any] = {name: run.options.get(name) for name in ("words", "speakers")}
    like = cropping_for(run, own_clips=True)
    return load_data(source, like, progress=progress, folder_fps=like.folder_fps, **subset)


def _test_clips(run: Run, data: Dataset) -> tuple[Array, list[str]]:
    wanted = run.split["test"]
    missing = int((~np.isin(wanted, data.fingerprints)).sum())
    if missing == len(wanted):
        raise InputError(f"none of the run's test clips is in {data.source}")
    note = f"{missing:,} of the run's {len(wanted):,} test clips are no longer in the data."
    return data.find(wanted), [note] if missing else []


def predict(
    run: Run | str | os.PathLike[str],
    video: str | os.PathLike[str],
    *,
    start: float | None = None,
    end: float | None = None,
    top: int = 5,
    device: str | None = None,
    **options: Any,
) -> Prediction:
    """Read a video, or a folder of frames, with exactly the run's own preprocessing.

    Args:
        start, end: read only this part, in seconds. Without them, a word is found between the
            still frames before and after it.
        top: how many of the likeliest readings to keep.
        options: for the run's task, such as how to decode a sentence.
    """
    span = None if start is None and end is None else (start or 0.0, inf if end is None else end)
    if span and not 0 <= span[0] < span[1]:
        raise InputError(f"`start` must be from 0 to below `end`, not {span[0]:g} and {span[1]:g}")
    if not os.fspath(video):  # such as an unset variable in a script; Path reads it as "."
        raise InputError("the video's name is empty")
    if top < 1:
        raise InputError(f"`top` must be at least 1, not {top}")
    run = load_run(run, device)
    result = run.recipe.task.read(run, os.fspath(video), span, **options)
    frames, fps, notes = len(result.mouth.clip), result.mouth.fps, result.notes
    if frames > 2 * run.longest_clip:
        notes += (
            f"This lasts {frames / fps:.1f} s, but the model reads {run.recipe.task.reads} of up "
            f"to {run.longest_clip / fps:.1f} s. Pick one with `start` and `end`.",
        )
    return replace(result, ranking=result.ranking[:top], notes=notes)
