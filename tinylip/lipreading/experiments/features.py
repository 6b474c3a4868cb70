"""What the two encoders of Parekh et al. learn: reconstructions, and first-layer feature maps."""

import zlib

import numpy as np

from tinylip import nn
from tinylip.autograd import no_grad
from tinylip.lipreading.data import Dataset, split_data
from tinylip.lipreading.experiments.figures import loss_curves, mosaics
from tinylip.lipreading.experiments.lab import RUNS, Lab
from tinylip.lipreading.experiments.parekh import AUTOENCODER, models_for
from tinylip.lipreading.experiments.report import Row, number
from tinylip.lipreading.models import recipe_for
from tinylip.lipreading.models.pretraining import mouths
from tinylip.lipreading.runs.options import storable
from tinylip.lipreading.runs.training import new_job, say
from tinylip.random import preserved
from tinylip.tensor import Tensor
from tinylip.training.fit import History, fit
from tinylip_kernels import Array

FRAMES, SHOWN = 256, 6  # test frames that are looked at, and drawn
FAINT = 0.1  # of the strongest filter's response: a map that looks empty beside that one


def features(lab: Lab) -> None:
    data = lab.load(lab.words)
    lab.describe("Data", data, split_data(data, seed=lab.seeds[0]))
    lab.report.notes.append(
        f"A filter is dead if ReLU silences it at every pixel of {FRAMES} test frames, and faint "
        f"if its root-mean-square output is under {FAINT:.0%} of the strongest filter's. "
        "The paper gives no counts: it shows many empty maps for cnn-lstm, and few for cae-lstm."
    )
    rows: list[Row] = []
    panels = {}
    for model in models_for(lab, data):
        strengths, histories = [], []
        for seed in lab.seeds:
            network, frames, history = _pretrained(lab, data, model, seed)
            with no_grad():
                maps = network[0][:2](Tensor(frames)).numpy()  # (N, H, W, filters), after ReLU
            strengths.append(np.sqrt(np.square(maps).mean(axis=(0, 1, 2))))
            histories.append(history)
            if seed == lab.seeds[0]:
                _draw(lab, model, network, frames, maps)
        losses = (min(row["validation"]["loss"] for row in history) for history in histories)
        rows.append(
            {
                "model": model,
                "filters": len(strengths[0]),
                "dead": number((x == 0).sum() for x in strengths),
                "dead or faint": number((x <= FAINT * x.max()).sum() for x in strengths),
                "validation loss": number(losses),
            }
        )
        panels[f"{model}: {histories[0][0]['phase']}"] = {
            side: [[row[side]["loss"] for row in history] for history in histories]
            for side in ("train", "validation")
        }
    lab.report.tables["First-layer filters"] = rows
    lab.report.pictures["loss.png"] = loss_curves(panels, len(panels), "loss")


@preserved()
def _pretrained(
    lab: Lab, data: Dataset, model: str, seed: int
) -> tuple[nn.Sequential, Array, History]:
    """A model's first phase alone: the encoder with its head, some test frames, and the history.

    An ordinary run drops the head, so this keeps the phase's own checkpoint instead.
    """
    say(lab.progress, f"\n{lab.report.title}: seed {seed}, {model}")
    recipe, split = recipe_for(model), split_data(data, seed=seed)
    options = storable({"seed": seed, "epochs": lab.epochs})
    job = new_job(recipe, data, split, options, None, lab.device)
    phase = recipe.pretraining(job)[0]()

    # The name ties the file to these clips, so that other data never resumes from it.
    clips = zlib.crc32(data.fingerprints.tobytes() + repr(data.preprocessing).encode())
    checkpoint = lab.out / RUNS / f"seed-{seed}" / f"{model}-{clips:08x}.safetensors"
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    network = phase.module
    assert isinstance(network, nn.Sequential)
    device, shown = lab.device, bool(lab.progress)
    history = fit(network, phase, seed=seed, device=device, checkpoint=checkpoint, progress=shown)
    ((frames,),) = mouths(job, split.test, FRAMES).in_order(FRAMES)
    return network.to("cpu"), frames, history


def _draw(lab: Lab, model: str, network: nn.Sequential, frames: Array, maps: Array) -> None:
    picture = mosaics({f"{model}: the first layer's maps": maps[0].transpose(2, 0, 1)}, columns=8)
    lab.report.pictures[f"features-{model}.png"] = picture
    if model == AUTOENCODER:
        with no_grad():
            redrawn = network(Tensor(frames[:SHOWN])).numpy()
        both = {"test frames": frames[:SHOWN, ..., 0], "reconstructions": redrawn[..., 0]}
        lab.report.pictures["reconstructions.png"] = mosaics(both, columns=SHOWN)
