"""The experiments of Heimbach (2018) and of Parekh et al. (2018), by name."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tinylip.errors import InputError
from tinylip.lipreading.data.source import sorted_names
from tinylip.lipreading.experiments import features, heimbach, parekh, toy
from tinylip.lipreading.experiments.lab import Lab, claim
from tinylip.lipreading.experiments.report import Report
from tinylip_kernels.backends import to_device

__all__ = ["EXPERIMENTS", "Report", "reproduce"]

VIDEO = frozenset({"data", "words", "speakers", "crop", "box"})
NEEDED = {"data": "the clips to learn from", "target": "the clips to transfer to, such as UCF101"}


@dataclass(frozen=True)
class Experiment:
    """`options` are the fields of `Lab` that choose clips, and that this experiment takes."""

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
    seed: int = 0,
    seeds: int | None = None,
    **options: Any,
) -> Report:
    """Run an experiment, or go on with it, and write its tables and figures into `out`.

    Args:
        data: prepared data, or anything that `prepare` takes.
        seed, seeds: the first seed, and how many. More can be added later.
        options: the other fields of `Lab`, such as `words`, `epochs` and `device`.
    """
    name = name.strip().lower().replace("_", "-")
    if name not in EXPERIMENTS:
        raise InputError(f"there is no experiment {name!r}. Choose from {', '.join(EXPERIMENTS)}")
    experiment = EXPERIMENTS[name]
    seeds = experiment.seeds if seeds is None else seeds
    paths = {"data": data, "target": options.get("target")}
    options |= {option: Path(path) for option, path in paths.items() if path is not None}
    options |= {x: sorted_names(options.get(x)) for x in ("words", "target_words", "speakers")}
    lab = Lab(Path(out), range(seed, seed + seeds), **options)
    if seed < 0 or seeds < 1 or (lab.epochs is not None and lab.epochs < 1):
        raise InputError("`seed` must be 0 or more, and `seeds` and `epochs` 1 or more")
    for option in sorted(VIDEO | {"target", "target_words"}):
        given, taken = getattr(lab, option) is not None, option in experiment.options
        if given and not taken:
            raise InputError(f"{name} has no use for `{option}`")
        if taken and not given and option in NEEDED:
            raise InputError(f"{name} needs `{option}`: {NEEDED[option]}")
    to_device(np.zeros(1), lab.device)  # reports a missing GPU before the videos are prepared

    fixed = "words", "target_words", "speakers", "crop", "box", "epochs"
    with claim(lab.out, name, {option: getattr(lab, option) for option in fixed}):
        lab.report.title = f"{name}: {experiment.summary}"
        experiment.run(lab)
        lab.report.notes.append(
            f"Seeds: {', '.join(map(str, lab.seeds))}. Figures are means over the runs, ± their "
            "standard deviation. Published figures compare only if the data is the paper's."
        )
        lab.report.save(lab.out)
    return lab.report
