"""`train`: from clips, or raw video, to a finished run."""

import json
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from tinylip.errors import InputError, listing
from tinylip.lipreading import runs
from tinylip.lipreading.data import Dataset, Scheme, Split, is_prepared, load_data, split_data
from tinylip.lipreading.data.splits import check_split
from tinylip.lipreading.familiarity import footage_to_keep, qualify, trained_speakers
from tinylip.lipreading.models import DEFAULT_MODEL, recipe_for
from tinylip.lipreading.options import checked_options
from tinylip.lipreading.reading import evaluate
from tinylip.lipreading.recipe import Job, Recipe, Tune
from tinylip.lipreading.runs import SIDES, Run, load_run
from tinylip.lipreading.transfer import inherit, same_split, thinned, without_seen
from tinylip.random import manual_seed, preserved
from tinylip.training import plots
from tinylip.training.fit import fit
from tinylip.training.parallel import Team
from tinylip.training.phase import Settings
from tinylip.training.storage import write_atomically, write_json
from tinylip_kernels.backends import to_device

SETTINGS = [field.name for field in fields(Settings)]
DEFAULTS = {"seed": 0, "split": "auto", "fraction": 1.0}


@preserved()
def train(
    data: Dataset | str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    model: str | Recipe | None = None,
    *,
    seed: int | None = None,
    split: Scheme | Split | None = None,
    test_speaker: str | None = None,
    fraction: float | None = None,
    frames: int | None = None,
    init: Run | str | os.PathLike[str] | None = None,
    tune: Tune | None = None,
    layers: int | None = None,
    crop: str | None = None,
    box: tuple[int, ...] | None = None,
    words: Iterable[str] | None = None,
    speakers: Iterable[str] | None = None,
    device: str = "cpu",
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = False,
    team: Team | None = None,
    **settings: Any,
) -> Run:
    """Train a model, calibrate it on the validation clips and score it on the test clips.

    An option that is None takes its default or, when resuming, the value that the run began with.

    Args:
        data: prepared data, or videos, which are prepared in the cache.
        out: the run's folder. Without one, nothing is written.
        seed: decides the split, the initial weights, the order of the clips and dropout.
        split, test_speaker: as for `split_data`, or a `Split` of your own, which is refused if
            it has the same footage on two sides.
        fraction: train on only this share of each word's training clips.
        frames: the input's length, which otherwise follows the clips'.
        init: start from this run's model, weights and preprocessing. The words may be new.
        tune, layers: with `init`, train "all" layers, or only the "last" so many (one).
        crop, box, words, speakers: as for `load_data`.
        resume: go on with the run in `out`, or start it if there is none.
        team: the MPI ranks that share the work, from `join_team`.
        settings: any field of `Settings`, such as `epochs` or `lr`.
    """
    if unknown := settings.keys() - SETTINGS:
        raise TypeError(f"train() has no option {listing(sorted(unknown))}")
    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it. Choose one")
    to_device(np.zeros(1), device)  # a missing GPU should not wait for the videos to be prepared
    team, folder = team or Team(), None if out is None else Path(out)
    progress = progress and team.leads

    def say(text: str) -> None:
        if progress:
            print(text, file=sys.stderr, flush=True)

    source = load_run(init) if init is not None else None
    if source and source.path and folder and source.path.resolve() == folder.resolve():
        raise InputError("--out must be another folder than --init, which stays as it is")

    given: dict[str, Any] = {
        "model": model and recipe_for(model).name,
        "seed": seed,
        "split": split.description if isinstance(split, Split) else split,
        "test_speaker": test_speaker,
        "fraction": fraction,
        "frames": frames,
        "init": source and str(source.path.resolve() if source.path else ""),
        "tune": tune,
        "layers": layers,
        "crop": crop,
        "box": box and list(box),
        "words": _sorted(words),
        "speakers": _sorted(speakers),
    }
    given = {name: value for name, value in (given | settings).items() if value is not None}
    with ExitStack() as stack:
        earlier = None
        if folder and team.leads:
            earlier = stack.enter_context(runs.claim(folder, resume, overwrite))
        earlier = team.broadcast(earlier)
        options = _resumed(given, earlier) if earlier else DEFAULTS | given
        if source is None and options.get("init"):
            source = load_run(str(options["init"]))
        recipe = _recipe(model, options, source)
        options["model"] = recipe.name
        clips = recipe.task.view(_clips(data, options, source, progress))
        say(clips.summary())
        job = _job(recipe, clips, split, options, source, device)
        run = _new_run(job, options, source, folder)
        if earlier:
            _check_same_data(run, earlier)
        if folder and earlier and earlier.get("finished"):
            say(f"{folder} has already finished training.")
            run = load_run(folder, device, recipe)
            run.evaluation = evaluate(run, clips, test_only=True)
            if team.leads:
                (folder / runs.CHECKPOINT).unlink(missing_ok=True)
            return run
        _announce(job, say)

        checkpoint = folder and folder / runs.CHECKPOINT
        if folder and team.leads:
            _begin(run, folder, afresh=not earlier)
        if checkpoint and checkpoint.exists():
            say(f"Going on from {checkpoint}")
        phases = [*([] if source else recipe.pretraining(job)), partial(recipe.phase, job)]
        how = {"seed": job.seed, "device": device, "team": team, "progress": progress}
        run.history = fit(job.model, *phases, checkpoint=checkpoint, **how)  # type: ignore[arg-type]
        run.temperature = recipe.task.calibrate(run, clips, job.split.validation)
        run.evaluation = qualify(recipe.task.evaluate(run, clips, job.split.test), run, True)
        run.footage = footage_to_keep(clips, np.r_[job.split.train, job.split.validation], source)
        if folder and team.leads:
            write_json(folder / runs.EVALUATION, run.evaluation.to_dict())
            pictures = {runs.CURVES: plots.curves(run.history)} | run.evaluation.pictures()
            for name, picture in pictures.items():
                write_atomically(folder / name, picture)
            run.save(folder)
    return run


def _sorted(names: Iterable[str] | None) -> list[str] | None:
    return None if names is None else sorted([names] if isinstance(names, str) else names)


def _resumed(given: Mapping[str, Any], manifest: Mapping[str, Any]) -> dict[str, Any]:
    """The options that the run began with. Only the rate may change, to recover from a NaN."""
    stored = manifest.get("options")
    if not isinstance(stored, dict) or not stored.keys() >= DEFAULTS.keys():
        raise InputError(f"the run to resume is damaged: {runs.MANIFEST} lacks its options")
    try:
        checked_options(stored)
    except ValueError as error:
        raise InputError(f"the run to resume is damaged: {error}") from None
    for name, value in given.items():
        if value != stored.get(name) and (name != "lr" or manifest.get("finished")):
            flag = f"--{name.replace('_', '-')}"
            began = f"with {flag} {stored[name]}" if name in stored else f"without {flag}"
            raise InputError(
                f"the run began {began}, so it cannot go on with {flag} {value}. Leave that "
                "out; or start again with --overwrite; or train a finished run further with --init"
            )
    return stored | dict(given)


def _recipe(model: str | Recipe | None, options: Mapping[str, Any], source: Run | None) -> Recipe:
    if source is None:
        if used := [f"--{name}" for name in ("tune", "layers") if name in options]:
            raise InputError(f"{used[0]} needs --init RUN, the run to start from")
        return recipe_for(model or options.get("model", DEFAULT_MODEL))
    if options.get("tune", "all") not in get_args(Tune):
        raise InputError(f"--tune must be all or last, not {options['tune']!r}")
    if "layers" in options and options.get("tune") != "last":
        raise InputError("--layers goes with --tune last")
    for name, own in ("model", source.recipe.name), ("frames", source.clip_shape[0]):
        if options.get(name, own) != own:
            raise InputError(f"the --init run has --{name} {own}, not {options[name]}")
    return model if isinstance(model, Recipe) else source.recipe


def _clips(
    data: Dataset | str | os.PathLike[str],
    options: Mapping[str, Any],
    source: Run | None,
    progress: bool,
) -> Dataset:
    subset = {name: options.get(name) for name in ("words", "speakers")}
    if isinstance(data, Dataset):
        return data.select(**subset) if any(subset.values()) else data
    crop = {"crop": options.get("crop"), "box": tuple(options.get("box", ())) or None}
    # Prepared clips are taken as they are: tuning adapts the model to them.
    like = source.preprocessing if source and not is_prepared(data) else None
    return load_data(data, like, progress=progress, **subset, **crop)


def _job(
    recipe: Recipe,
    data: Dataset,
    split: Scheme | Split | None,
    options: Mapping[str, Any],
    source: Run | None,
    device: str,
) -> Job:
    seed = options["seed"]
    by_default = options["split"] == "auto" and "test_speaker" not in options
    if isinstance(split, Split):
        check_split(data, split)
    elif source and by_default:
        split = same_split(data, source)
    if not isinstance(split, Split):
        split = split_data(data, options["split"], seed, test_speaker=options.get("test_speaker"))
    if source:
        split = without_seen(split, data, source)
    split = recipe.task.usable(data, thinned(split, data, options["fraction"], seed))
    size = data.preprocessing.height, data.preprocessing.width
    shape = source.clip_shape if source else recipe.clip_shape(data.lengths[split.train], *size)
    shape = options.get("frames", shape[0]), *shape[1:]
    if not 1 <= shape[0] <= (most := runs.MOST_PIXELS // (shape[1] * shape[2])):
        raise InputError(f"--frames must be 1 to {most:,}, not {shape[0]}")
    labels = recipe.task.vocabulary(data)
    manual_seed(seed)
    model = recipe.build(shape, len(labels))
    tune = options.get("tune", "all") if source else None
    if source:
        inherit(model, labels, source, options.get("layers", 1) if tune == "last" else None)
    overrides = {name: value for name, value in options.items() if name in SETTINGS}
    job = Job(recipe, model, shape, labels, data, split, seed, device, tune, overrides)
    job.chosen(recipe.settings(job))  # a bad setting is refused before anything is written
    return job


def _new_run(job: Job, options: dict[str, Any], source: Run | None, folder: Path | None) -> Run:
    data, fingerprints = job.data, job.data.fingerprints
    sides = {side: fingerprints[getattr(job.split, side)] for side in SIDES}
    seen = [source.split[side] for side in ("train", "validation", "inherited")] if source else []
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


def _check_same_data(run: Run, manifest: Mapping[str, Any]) -> None:
    stored = manifest.get("data")
    if not isinstance(stored, dict) or stored.get("identity") != run.origin["identity"]:
        raise InputError(
            f"these are not the clips that {run.path} began with, so it cannot be resumed. "
            "Give the same data, or start again with --overwrite"
        )


def _announce(job: Job, say: Callable[[str], None]) -> None:
    sizes = (f"{len(getattr(job.split, side)):,} {side}" for side in SIDES)
    say("\n".join([f"Split {job.split.description}: {', '.join(sizes)}", *job.split.notes]))
    parameters = job.model.parameters()
    frozen = sum(x.size for x in parameters if not x.requires_grad)
    say(
        f"{job.recipe.name}: {sum(x.size for x in parameters):,} parameters"
        + (f" ({frozen:,} frozen)" if frozen else "")
        + ", reading {} frames of {}x{} on the {}".format(*job.clip_shape, job.device)
    )


def _begin(run: Run, folder: Path, afresh: bool) -> None:
    """In this order, a kill cannot leave the old run's checkpoint under the new run's manifest."""
    if afresh:
        (folder / runs.CHECKPOINT).unlink(missing_ok=True)
    write_json(folder / runs.MANIFEST, run.manifest())
    for name in runs.RESULTS if afresh else ():
        (folder / name).unlink(missing_ok=True)
