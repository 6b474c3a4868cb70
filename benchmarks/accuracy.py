"""How well `tinylip` and `lipnet` read lips: the figures in docs/models.md and docs/sentences.md.

python benchmarks/accuracy.py words DATA        the default split, once for each seed
python benchmarks/accuracy.py speakers DATA     each speaker left out in turn
python benchmarks/accuracy.py ablation DATA     one change at a time, without the test clips
python benchmarks/accuracy.py sentences DATA    lipnet, decoded in each way

Runs are kept under --out, so a stopped command goes on where it was.
"""

import argparse
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tinylip.lipreading import Dataset, Run, Split, evaluate, load_data, split_data, train
from tinylip.lipreading.augment import Reframing, Retiming, count_to
from tinylip.lipreading.models.modern import TinyLip
from tinylip.lipreading.tasks.words import WordEvaluation
from tinylip.training.examples import Batch
from tinylip_kernels import Array


@dataclass(frozen=True)
class Masked(TinyLip):
    """Up to a quarter of each clip is replaced by its mean frame."""

    def augment(self, batch: Batch, noise: Array, classes: int, strength: float = 1) -> Batch:
        clips, *rest = super().augment(batch, noise, classes, strength)
        middle, reach = (noise[:, :2] * 1000 % 1).T[:, :, None]  # digits that nothing else uses
        times = (count_to(clips.shape[1], noise) + 0.5) / clips.shape[1]
        hidden = (np.abs(times - middle) < reach / 8)[:, :, None, None, None]
        return np.where(hidden, clips.mean(axis=1, keepdims=True), clips), *rest


VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {"model": TinyLip()},
    "no shift, zoom or mirror": {"model": TinyLip(reframing=Reframing(0, 0, 0))},
    "no speed jitter": {"model": TinyLip(retiming=Retiming(0, 0, 0))},
    "no mixup": {"model": TinyLip(mixup=0)},
    "with time masking": {"model": Masked()},
    "with weight averaging": {"model": TinyLip(), "average": 0.1},
}
DECODINGS: list[dict[str, Any]] = [{"beam": 1}, {}, {"vocabulary": "grid"}, {"grammar": "grid"}]


def trained(data: Dataset, folder: Path, **options: Any) -> Run:
    began = time.process_time()
    run = train(data, folder, resume=True, **options)
    print(f"{folder.name}: {time.process_time() - began:.0f} s of processor time", flush=True)
    return run


def scores(data: Dataset, out: Path, seeds: list[int], speakers: tuple[str | None, ...]) -> None:
    accuracies = []
    for seed in seeds:
        for speaker in speakers:
            run = trained(data, out / f"{speaker or 'all'}-{seed}", seed=seed, test_speaker=speaker)
            assert isinstance(run.evaluation, WordEvaluation)
            accuracies.append(run.evaluation.accuracy)
            print(" ", run.evaluation.headline(), flush=True)
    means = np.reshape(accuracies, (len(seeds), -1)).mean(axis=1)
    print(f"Mean {means.mean():.2%}; by seed {', '.join(f'{mean:.2%}' for mean in means)}")


def ablation(data: Dataset, out: Path, seed: int) -> None:
    """Every third speaker is left out of training, and no clip of seed 0's test split is read."""
    usual, unseen = split_data(data, seed=0), data.speaker_ids % 3 == 2
    known = [side[~unseen[side]] for side in (usual.train, usual.validation)]
    strangers = np.setdiff1d(np.flatnonzero(unseen), usual.test)
    sides = {"seen": known[1], "unseen": strangers} if len(strangers) else {"seen": known[1]}
    # With no strangers, one validation clip stands in for the test side, whose score is not used.
    validation, test = (known[1], strangers) if len(strangers) else (known[1][1:], known[1][:1])
    split = Split(known[0], validation, test, "for the ablation")
    for name, options in VARIANTS.items():
        run = trained(data, out / f"{name}-{seed}", seed=seed, split=split, **options)
        for side, indices in sides.items():
            clips, targets = [data.clip(i) for i in indices], data.targets[indices]
            plain, mirrored = run.logits(clips), run.logits([clip[..., ::-1] for clip in clips])
            alone, both = ((x.argmax(-1) == targets).mean() for x in (plain, plain + mirrored))
            print(
                f"  {len(clips)} {side}: {alone:.1%}; with its mirror image {both:.1%}", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("figure", choices=["words", "speakers", "ablation", "sentences"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs"))
    given = parser.parse_args()
    data, out = load_data(given.data), given.out / f"{given.data.name}-{given.figure}"
    if given.figure in ("words", "speakers"):
        scores(data, out, given.seeds, data.speakers if given.figure == "speakers" else (None,))
    for seed in given.seeds:
        if given.figure == "ablation":
            ablation(data, out, seed)
        if given.figure == "sentences":
            run = trained(data, out / f"lipnet-{seed}", model="lipnet", seed=seed)
            for options in DECODINGS:
                print(" ", evaluate(run, data, test_only=True, **options).headline(), flush=True)


if __name__ == "__main__":
    main()
