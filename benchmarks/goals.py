"""The project's speed and memory goals. `--check` makes a miss the exit status."""

from collections.abc import Iterator
from statistics import geometric_mean

from benchmarks.harness.results import Report

# Speed-ups over the fastest peer: for each training step, and for every workload of a suite.
STEPS = {"cnn3d": 3.5, "cnn3d-small": 2.5, "lstm": 2, "lstm-small": 2, "lstm-512": 1.3}
STEPS |= dict.fromkeys(["tinylip", "lipnet", "autoencoder"], 1.5)
STEPS_WITH_AVX2 = {"cnn3d": 2}
LOWEST = {"random": 1, "kernels": 0.9}
RANDOM_MEAN = 2  # the geometric mean of the speed-ups on the random models
CNN3D_MEMORY = 0.25  # as a fraction of tuned PyTorch's
EPOCH_OVER_STEPS = 1.15  # the time of an epoch, over that of its training steps alone
PREDICT_SECONDS, IMPORT_SECONDS = 1.5, 0.3


def misses(report: Report) -> Iterator[str]:
    ratios = report.speedups("tinylip")
    steps = {} if report.suite != "steps" else STEPS_WITH_AVX2 if report.avx2 else STEPS
    for name, ratio in ratios.items():
        if ratio < (goal := steps.get(name, LOWEST.get(report.suite, 0))):
            yield f"{name}: {ratio:.2f}×, for a goal of {goal}×"
    if report.suite == "random" and ratios:
        mean = geometric_mean(ratios.values())
        if mean < RANDOM_MEAN:
            yield f"the geometric mean: {mean:.2f}×, for a goal of {RANDOM_MEAN}×"
    for row in report.rows:
        if (seconds := row.times.get("tinylip")) is None:
            continue
        if (report.suite, row.name) == ("steps", "cnn3d") and "torch" in row.entries:
            ours, theirs = row.entries["tinylip"].memory, row.entries["torch"].memory
            if ours and theirs and ours > CNN3D_MEMORY * theirs:
                yield f"cnn3d: {ours / theirs:.2f} of torch's memory, for a goal of {CNN3D_MEMORY}"
        if report.suite == "interfaces":
            limit = {"import": IMPORT_SECONDS, "predict": PREDICT_SECONDS}.get(row.name.split()[0])
            if "bare steps" in row.times:
                limit = EPOCH_OVER_STEPS * row.times["bare steps"]
            if limit and seconds > limit:
                yield f"{row.name}: {seconds:.2f} s, for a goal of {limit:.2f} s"
