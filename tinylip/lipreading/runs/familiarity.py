"""The footage and the speakers that a run has seen in training, which inflate its scores."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from tinylip.errors import InputError
from tinylip.lipreading.data import Dataset, is_prepared, label_key, open_data
from tinylip.lipreading.data.footage.overlap import Footage, repeated
from tinylip.lipreading.runs.run import Run
from tinylip.lipreading.tasks.results import Evaluation
from tinylip_kernels import Array

LEARNED = "train", "inherited"
SEEN = (*LEARNED, "validation")
MOST_THUMBNAILS = 1 << 20  # 256 MB. Beyond that, a run stores none and reads them from its data


def among(run: Run, sides: tuple[str, ...], data: Dataset) -> Array:
    """(N,) whether each clip is on one of those sides, or has a copy in `data` that is."""
    own = data.find(np.concatenate([run.split[side] for side in sides]))
    return np.isin(data.footage_ids, data.footage_ids[own])


def has_seen(run: Run, data: Dataset, indices: Array) -> tuple[Array, bool]:
    """Whether the run has met each clip's footage, and whether pictures could be compared."""
    seen = among(run, SEEN, data)[indices]
    known, whole_frames = run.seen_footage(), True
    if not data.has_whole_frames:  # then only crops can be compared with crops
        known = None
    if known is None and (own := _stored_data(run)):
        whole_frames = own.has_whole_frames and data.has_whole_frames
        known = own.footage(np.flatnonzero(among(run, SEEN, own)), whole_frames)
    if known is not None and len(known.places) and not seen.all():
        seen[~seen] = repeated(data.footage(indices[~seen], whole_frames), known)
    return seen, known is not None


def footage_to_keep(data: Dataset, indices: Array, source: Run | None) -> Footage | None:
    """The thumbnails for a new run to store: of these clips, and all that `source` has seen."""
    if data.lengths[indices].sum() > MOST_THUMBNAILS or not data.has_whole_frames:
        return None
    footage = data.footage(indices)
    inherited = source and source.seen_footage()
    if source and inherited is None and (own := _stored_data(source)):
        inherited = own.footage(np.flatnonzero(among(source, SEEN, own)))
    return footage.followed_by(inherited.without(footage)) if inherited else footage


def trained_speakers(run: Run, data: Dataset) -> tuple[str, ...]:
    """Their names. Early releases did not store them, so they are then found from the clips."""
    if run.speakers is not None:
        return run.speakers
    own = _stored_data(run)
    clips = [data, run.recipe.task.view(own)] if own else [data]
    ids = ((x, np.unique(x.speaker_ids[among(run, LEARNED, x)])) for x in clips)
    return tuple(sorted({x.speakers[number] for x, numbers in ids for number in numbers}))


def add_overlap(result: Evaluation, run: Run, own_test: bool) -> Evaluation:
    """Add to a score how many of its clips and speakers the run has met before."""
    data, indices, notes = result.data, result.indices, []
    if own_test:  # whatever the `init` run had seen was moved out of these before training
        seen = among(run, SEEN, data)[indices]
        advice = "Train again, for a split that keeps copies on one side."
    else:
        seen, checked = has_seen(run, data, indices)
        has_test_clips = np.isin(run.split["test"], data.fingerprints).any()
        advice = "`test_only=True` leaves them out." if has_test_clips else "Score new recordings."
        if not checked:
            notes.append(
                "Re-encoded copies of the training clips would go unnoticed: that needs the run's "
                f"data, which is no longer at {run.origin['path']}."
            )
    result.overlap = int(seen.sum())
    if result.overlap:
        notes.append(
            f"The model was trained or validated on the footage of {result.overlap:,} of these "
            f"{result.clips:,} clips, so the score flatters it. {advice}"
        )
    result.notes = (*notes, *result.notes)

    trained = set(map(label_key, trained_speakers(run, data)))
    names = np.array([label_key(name) for name in data.speakers])[data.speaker_ids[indices]]
    known = np.isin(names, sorted(trained - {""}))
    # One matching name shows a known speaker. To show that all are new, all must have names.
    named = trained and "" not in trained and (names != "").all()
    result.known_speakers = int((known | seen).sum()) if known.any() or named else None
    return result


def _stored_data(run: Run) -> Dataset | None:
    """The run's own prepared data, if it still exists. It may be out of date."""
    with suppress(InputError):
        if is_prepared(path := Path(run.origin["path"])):
            data = open_data(path)
            sentences = data.sentences()
            return sentences if len(sentences.find(run.split["train"])) else data
    return None
