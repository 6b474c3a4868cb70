"""Heimbach's experiment 1.1: the toy models learn to tell one clip of 2×2×2 bits from seven."""

from itertools import product

import numpy as np

from tinylip.lipreading.experiments.figures import loss_curves
from tinylip.lipreading.experiments.lab import Lab
from tinylip.lipreading.experiments.report import Row, number
from tinylip.lipreading.models import build_model
from tinylip.lipreading.runs.training import say
from tinylip.random import manual_seed, preserved
from tinylip.training.examples import Examples
from tinylip.training.fit import fit
from tinylip.training.phase import OptimizerName, Phase, Settings, classification

MODELS = "cnn3d-toy", "rnn-toy"
EPOCHS: dict[OptimizerName, int] = {"sgd": 1000, "rmsprop": 100, "adam": 100}  # as in its figure
RATES = 0.025, 0.05, 0.1
NEAR_ZERO = 0.05  # always guessing the larger class, with its true odds, has a loss of 0.377

# The thesis prints only the first clip, a diagonal shown twice. The rest have "the same structure".
FRAMES = "1001", "0110", "1100", "0011", "1010", "0101", "0000", "1111"


def toy_examples() -> Examples:
    """The bits become ±1, centred like any other clip. As 0 and 1 they often saturate the tanh."""
    bits = np.array([list(map(int, 2 * frame)) for frame in FRAMES], np.float32)
    return Examples.of(2 * bits.reshape(8, 2, 2, 2, 1) - 1, (np.arange(8) == 0).astype(np.int64))


def toy_models(lab: Lab) -> None:
    """These take a moment each, so they are not saved as runs."""
    rows: list[Row] = []
    panels: dict[str, dict[str, list[list[float]]]] = {}
    for optimizer, lr, name in product(EPOCHS, RATES, MODELS):
        say(lab.progress, f"{name}, {optimizer} at {lr}")
        epochs = lab.epochs or EPOCHS[optimizer]
        settings = Settings(epochs, len(FRAMES), optimizer, lr, schedule="constant")
        curves = [_losses(name, settings, seed, lab.device) for seed in lab.seeds]
        panels.setdefault(f"{optimizer} at {lr}", {})[name] = curves
        arrivals = [np.argmax(below) + 1 for x in curves if any(below := np.less(x, NEAR_ZERO))]
        rows.append(
            {
                "optimizer": optimizer,
                "rate": lr,
                "model": name,
                "epochs": epochs,
                "last loss": number((curve[-1] for curve in curves), ".4f"),
                f"seeds that got below {NEAR_ZERO}": len(arrivals),
                "epochs to get there": number(arrivals, ".0f") if arrivals else None,
            }
        )
    lab.report.notes.append("Eight made-up clips. The thesis's loss got near zero in every case.")
    lab.report.tables["The 18 conditions"] = rows
    lab.report.pictures["loss.png"] = loss_curves(panels, columns=len(RATES))


@preserved()
def _losses(name: str, settings: Settings, seed: int, device: str) -> list[float]:
    manual_seed(seed)
    model = build_model(name, (2, 2, 2), classes=2)
    phase = Phase(name, model, classification(model), toy_examples(), settings=settings)
    return [row["train"]["loss"] for row in fit(model, phase, seed=seed, device=device)]
