"""`train`: from clips, or raw video, to a finished run."""

import json
import os
import sys
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, Unpack, cast, get_args

import numpy as np

from tinylip import nn
from tinylip.errors import InputError, with_argument
from tinylip.lipreading.data import Dataset, Scheme, Split, is_prepared, load_data, split_data
from tinylip.lipreading.data.splits import check_split
from tinylip.lipreading.models import DEFAULT_MODEL, MODELS, recipe_for
from tinylip.lipreading.models.own import OwnModule
from tinylip.lipreading.models.recipe import Job, Recipe, Tune
from tinylip.lipreading.runs import files
from tinylip.lipreading.runs.familiarity import SEEN, add_overlap, footage_to_keep, trained_speakers
from tinylip.lipreading.runs.options import SETTINGS, Options, StoredOptions, completed, storable
from tinylip.lipreading.runs.reading import evaluate
from tinylip.lipreading.runs.run import MOST_PIXELS, SIDES, Run, load_run
from tinylip.lipreading.runs.transfer import (
    freezing_undone,
    inherit,
    same_split,
    thinned,
    without_seen,
)
from tinylip.random import manual_seed, preserved
from tinylip.training import plots
from tinylip.training.fit import fit
from tinylip.training.parallel import Team
from tinylip.training.storage import write_atomically, write_json
from tinylip_kernels.backends import to_device

Progress: TypeAlias = bool | Callable[[str], None]


def say(progress: Progress, note: str) -> None:
    if callable(progress):
        progress(note)
    elif progress:
        print(note, file=sys.stderr, flush=True)


@preserved()
def train(
    data: Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    model: str | Recipe | nn.Module | None = None,
    *,
    split: Scheme | Split | None = None,
    init: Run | str | os.PathLike[str] | None = None,
    device: str = "cpu",
    resume: bool = False,
    overwrite: bool = False,
    progress: Progress = False,
    team: Team | None = None,
    **options: Unpack[Options],
) -> Run:
    """Train a model, calibrate it on the validation clips and score it on the test clips.

    Args:
        data: prepared data, or videos, which are prepared in the cache.
        out: the run's folder. Without one, nothing is written.
        model: a name in `MODELS`, a `Recipe`, or your own module from clips (N, T, H, W, 1) to
            logits (N, words). A module is trained in place, from the weights that it has.
        split: as for `split_data`, or your own `Split`, without the same footage on two sides.
        init: start from this run's model, weights and preprocessing. The words may be new.
        resume: go on with the run in `out`, or start it if there is none. Whatever is left out
            takes the value that the run began with.
        progress: show progress on standard error. A function also receives the notes on the data.
        team: the MPI ranks that share the work, from `join_team`.
        options: see `Options`.
    """
    if resume and overwrite:
        raise InputError("`resume=True` keeps a run and `overwrite=True` replaces it. Choose one")
    to_device(np.zeros(1), device)  # reports a missing GPU before the videos are prepared
    team, folder = team or Team(), None if out is None else Path(out)
    # With MPI, only the leading rank prints and writes.
    progress, written = (progress, folder) if team.leads else (False, None)
    recipe = None if model is None else recipe_for(model)
    own = None if isinstance(model, str) else recipe  # a model that the user made
    source = None if init is None else _source(init, own, folder)
    as_text = {
        "model": recipe and recipe.name,
        "split": split.description if isinstance(split, Split) else split,
        "init": source and str(source.path.resolve() if source.path else ""),
    }
    given = storable({**options, **as_text})

    claim = files.claim(written, resume, overwrite) if written else nullcontext()
    with claim as manifest, freezing_undone(model):
        earlier = team.broadcast(manifest)  # of the run to resume, if there is one
        chosen = completed(given, earlier)
        if source is None and chosen.get("init"):
            source = _source(chosen["init"], own, folder)
        recipe = _recipe(own, chosen, source)
        chosen["model"] = recipe.name
        clips = recipe.task.view(_clips(data, chosen, source, bool(progress)))
        say(progress, clips.summary())
        job = new_job(recipe, clips, _split(clips, split, chosen, source), chosen, source, device)
        run = _new_run(job, chosen, source, folder)
        if earlier:
            _check_same_data(run, earlier)
        if folder and earlier and earlier.get("finished"):
            say(progress, f"{folder} has already finished training.")
            run = load_run(folder, device, recipe)
            run.evaluation = evaluate(run, clips, test_only=True)
            if written:  # a kill at the very end leaves it behind
                (written / files.CHECKPOINT).unlink(missing_ok=True)
            return run
        say(progress, _plan(job))
        if written:
            files.begin(written, run.manifest(), afresh=not earlier)
        _fit_and_score(run, job, source, team, progress)
    return run


def _fit_and_score(run: Run, job: Job, source: Run | None, team: Team, progress: Progress) -> None:
    task, data, split, folder = job.recipe.task, job.data, job.split, run.path
    checkpoint = folder and folder / files.CHECKPOINT
    if checkpoint and checkpoint.exists():
        say(progress, f"Going on from {checkpoint}")
    phases = ([] if source else job.recipe.pretraining(job)) + [partial(job.recipe.phase, job)]
    how: dict[str, Any] = {"seed": job.seed, "device": job.device, "team": team}
    run.history = fit(job.model, *phases, checkpoint=checkpoint, progress=bool(progress), **how)
    run.temperature = task.calibrate(run, data, split.validation)
    run.evaluation = add_overlap(task.evaluate(run, data, split.test), run, own_test=True)
    run.footage = footage_to_keep(data, np.r_[split.train, split.validation], source)
    if folder and team.leads:
        write_json(folder / files.EVALUATION, run.evaluation.to_dict())
        pictures = {files.CURVES: plots.curves(run.history)} | run.evaluation.pictures()
        for name, picture in pictures.items():
            write_atomically(folder / name, picture)
        run.save(folder)


def _source(init: Run | str | os.PathLike[str], own: Recipe | None, out: Path | None) -> Run:
    """The run to start from. A user's model is copied for it, so that the two share no weights."""
    if not isinstance(init, Run) and own and own.name not in MODELS:
        init = load_run(init, recipe=deepcopy(own))
    source = load_run(init)
    if source.path and out and source.path.resolve() == out.resolve():
        raise InputError("`out` must be another folder than `init`, which stays as it is")
    return source


def _recipe(given: Recipe | None, options: StoredOptions, source: Run | None) -> Recipe:
    """The model to train, after checking that the options of transfer learning fit together."""
    if source is None:
        if used := [name for name in ("tune", "layers") if name in options]:
            raise InputError(f"`{used[0]}` needs `init`, the run to start from")
        return given or recipe_for(options.get("model", DEFAULT_MODEL))
    if options.get("tune", "all") not in get_args(Tune):
        raise InputError(f"`tune` must be all or last, not {options['tune']!r}")
    if "layers" in options and options.get("tune") != "last":
        raise InputError('`layers` goes with `tune="last"`')
    for name, own in ("model", source.recipe.name), ("frames", source.clip_shape[0]):
        if (asked := options.get(name, own)) != own:
            raise InputError(f"the `init` run was trained {with_argument(name, own)}, not {asked}")
    if given is None and isinstance(source.recipe, OwnModule):
        return OwnModule(deepcopy(source.model).unfreeze())
    return given or source.recipe


def _clips(
    data: Dataset | str | os.PathLike[str], options: Options, source: Run | None, progress: bool
) -> Dataset:
    words, speakers = options.get("words"), options.get("speakers")
    if isinstance(data, Dataset):
        return data.select(words, speakers) if words or speakers else data
    crop = {"crop": options.get("crop"), "box": tuple(options.get("box", ())) or None}
    # Raw video is cropped as the source's was. Prepared clips stay, and the model adapts to them.
    like = source.preprocessing if source and not is_prepared(data) else None
    return load_data(data, like, words=words, speakers=speakers, progress=progress, **crop)


def _split(data: Dataset, given: object, options: StoredOptions, source: Run | None) -> Split:
    """The `given` split if it is one; else that of `source` on the same clips; else a new one."""
    seed, test_speaker = options["seed"], options.get("test_speaker")
    split = None
    if isinstance(given, Split):
        check_split(data, split := given)
    elif source and options["split"] == "auto" and test_speaker is None:
        split = same_split(data, source)
    if split is None:
        split = split_data(data, cast(Scheme, options["split"]), seed, test_speaker=test_speaker)
    if source:
        split = without_seen(split, data, source)
    return thinned(split, data, options["fraction"], seed)


def new_job(
    recipe: Recipe, data: Dataset, split: Split, options: Options, source: Run | None, device: str
) -> Job:
    """Build the model, with the weights of `source` if there is one."""
    split, labels = recipe.task.usable(data, split), recipe.task.vocabulary(data)
    size = data.preprocessing.height, data.preprocessing.width
    shape = source.clip_shape if source else recipe.clip_shape(data.lengths[split.train], *size)
    shape = options.get("frames", shape[0]), *shape[1:]
    if not 1 <= shape[0] <= (most := MOST_PIXELS // (shape[1] * shape[2])):
        raise InputError(f"`frames` must be 1 to {most:,}, not {shape[0]}")
    manual_seed(options["seed"])
    model = recipe.build(shape, len(labels))
    tune = options.get("tune", "all") if source else None
    if source:
        inherit(model, labels, source, options.get("layers", 1) if tune == "last" else None)
    overrides = {name: value for name, value in options.items() if name in SETTINGS}
    job = Job(recipe, model, shape, labels, data, split, options["seed"], device, tune, overrides)
    job.chosen(recipe.settings(job))  # refuses a bad setting before anything is written
    return job


def _new_run(job: Job, options: StoredOptions, source: Run | None, folder: Path | None) -> Run:
    data, fingerprints = job.data, job.data.fingerprints
    sides = {side: fingerprints[getattr(job.split, side)] for side in SIDES}
    seen = [source.split[side] for side in SEEN] if source else []
    # By this checksum, a resumed run knows that its clips and their split are the same.
    identity = zlib.crc32(json.dumps([job.labels, data.preprocessing.to_dict()]).encode())
    for array in (*sides.values(), data.targets):
        identity = zlib.crc32(array.tobytes(), identity)
    speakers = {data.speakers[number] for number in np.unique(data.speaker_ids[job.split.train])}
    return Run(
        recipe=job.recipe,
        model=job.model,
        clip_shape=job.clip_shape,
        labels=job.labels,
        preprocessing=job.recipe.task.preprocessing(data, job.split.train),
        longest_clip=int(data.lengths[job.split.train].max()),
        options=options,
        origin={
            "path": str(data.path.resolve()),
            "source": str(data.source),
            "rest": data.preprocessing.rest,
            "split": job.split.description,
            "identity": identity,
        },
        split=sides | {"inherited": np.unique(np.concatenate([fingerprints[:0], *seen]))},
        path=folder,
        speakers=tuple(sorted(speakers.union(trained_speakers(source, data) if source else ()))),
    )


def _check_same_data(run: Run, manifest: dict[str, Any]) -> None:
    stored = manifest.get("data")
    if not isinstance(stored, dict) or stored.get("identity") != run.origin["identity"]:
        raise InputError(
            f"these are not the clips that {run.path} began with, so it cannot be resumed. "
            "Give the same data, or start again with `overwrite=True`"
        )


def _plan(job: Job) -> str:
    sizes = ", ".join(f"{len(getattr(job.split, side)):,} {side}" for side in SIDES)
    parameters = job.model.parameters()
    frozen = sum(x.size for x in parameters if not x.requires_grad)
    model = f"{job.recipe.name}: {sum(x.size for x in parameters):,} parameters"
    model += f" ({frozen:,} frozen)" if frozen else ""
    model += ", reading {} frames of {}x{} on the {}".format(*job.clip_shape, job.device)
    return "\n".join([f"Split {job.split.description}: {sizes}", *job.split.notes, model])
