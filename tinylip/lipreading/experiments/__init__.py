"""The experiments of Heimbach (2018) and of Parekh et al. (2018), by name."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tinylip.errors import InputError
from tinylip.lipreading.experiments import features, heimbach, parekh, toy
from tinylip.lipreading.experiments.lab import Lab, claim
from tinylip.lipreading.experiments.report import Report
from tinylip_kernels.backends import to_device

__all__ = ["EXPERIMENTS", "Report", "reproduce"]

VIDEO = frozenset({"data", "words", "speakers", "crop", "box"})
NEEDED = {"data": "the clips to learn from", "target": "the clips to transfer to, such as UCF101"}


@dataclass(frozen=True)
class Experiment:
    """`options` names those that it takes, of the ones that say which clips to use."""

    run: Callable[[Lab], None]
    summary: str
    seeds: int = 1
    options: frozenset[str] = VIDEO


EXPERIMENTS = {
    "heimbach-1.1": Experiment(toy.toy_models, "toy models in 18 conditions", 3, frozenset()),
    "heimbach-1.2": Experiment(heimbach.small_models, "small models, three optimizers", 3),
    "heimbach-1.3": Experiment(heimbach.full_models, "a 3D CNN against an LSTM", 3),
    "heimbach-2.1": Experiment(
        heimbach.same_domain, "transfer to new words", 3, VIDEO | {"target_words"}
    ),
    "heimbach-2.2": Experiment(
        heimbach.other_domain, "transfer to another domain", 3, VIDEO | {"target", "target_words"}
    ),
    "parekh-lrw": Experiment(parekh.lrw, "9 simple and 27 confusing words"),
    "parekh-miracl-dependent": Experiment(parekh.miracl_dependent, "known speakers"),
    "parekh-miracl-independent": Experiment(parekh.miracl_independent, "each speaker left out"),
    "parekh-grid": Experiment(parekh.grid, "words cut from sentences"),
    "parekh-features": Experiment(features.features, "reconstructions and feature maps"),
}


def reproduce(
    name: str,
    out: str | os.PathLike[str],
    data: str | os.PathLike[str] | None = None,
    *,
    target: str | os.PathLike[str] | None = None,
    words: Sequence[str] | None = None,
    target_words: Sequence[str] | None = None,
    speakers: Sequence[str] | None = None,
    crop: str | None = None,
    box: tuple[int, ...] | None = None,
    seed: int = 0,
    seeds: int | None = None,
    epochs: int | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> Report:
    """Run an experiment, or go on with it, and write its tables and figures into `out`.

    Args:
        data: prepared data, or anything that `prepare` takes.
        target, target_words: the data and the words to transfer to.
        words: by default the paper's, where it names them and the data is its own.
        speakers, crop, box: as for `load_data`.
        seed, seeds: the first seed, and how many. More can be added later.
        epochs: train each model for this many, in place of the experiment's own number.
    """
    name = name.strip().lower().replace("_", "-")
    if name not in EXPERIMENTS:
        raise InputError(f"there is no experiment {name!r}. Choose from {', '.join(EXPERIMENTS)}")
    experiment = EXPERIMENTS[name]
    seeds = experiment.seeds if seeds is None else seeds
    if seed < 0 or seeds < 1 or (epochs is not None and epochs < 1):
        raise InputError("--seed must be 0 or more, and --seeds and --epochs 1 or more")
    lab = Lab(
        Path(out),
        range(seed, seed + seeds),
        None if data is None else Path(data),
        None if target is None else Path(target),
        words=_names(words),
        target_words=_names(target_words),
        speakers=_names(speakers),
        crop=crop,
        box=box,
        epochs=epochs,
        device=device,
        progress=progress,
    )
    for option in sorted(VIDEO | {"target", "target_words"}):
        given, taken = getattr(lab, option) is not None, option in experiment.options
        if given and not taken:
            raise InputError(f"{name} has no use for --{option.replace('_', '-')}")
        if taken and not given and option in NEEDED:
            raise InputError(f"{name} needs --{option}: {NEEDED[option]}")
    to_device(np.zeros(1), device)  # a missing GPU should not wait for the videos to be prepared

    binding = "words", "target_words", "speakers", "crop", "box", "epochs"
    with claim(lab.out, name, {option: getattr(lab, option) for option in binding}):
        lab.report.title = f"{name}: {experiment.summary}"
        experiment.run(lab)
        lab.report.notes.append(
            f"Seeds: {', '.join(map(str, lab.seeds))}. Figures are means over the runs, ± their "
            "standard deviation. Published figures compare only if the data is the paper's."
        )
        lab.report.save(lab.out)
    return lab.report


def _names(names: Sequence[str] | None) -> list[str] | None:
    return None if names is None else sorted([names] if isinstance(names, str) else names)
