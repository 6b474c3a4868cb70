"""Check the CUDA kernels on a real GPU, race them, and train with them.

Each stage runs in processes of its own, and a failure does not stop the rest. The time is shared
among the stages, and what one leaves over goes to those after it.
"""

import argparse
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import ROOT
from benchmarks.gpu.runner import missing, run
from benchmarks.gpu.stages import KERNEL_PACKAGES, stages

SECONDS = 540  # on a GPU rented for ten minutes, this leaves one for starting and stopping


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parse(arguments)
    all_stages = stages(options.out.resolve(), options.data and options.data.resolve())
    chosen = {name: all_stages[name] for name in options.stage or all_stages}
    if absent := missing(KERNEL_PACKAGES):
        sys.exit(f"CUDA needs {' and '.join(absent)}. See docs/cuda.md for how to install.")
    from tinylip_kernels.cuda import CudaUnavailableError, use_gpu  # needs those packages

    try:
        use_gpu(0)  # without one, the tests would pass on the emulator
    except CudaUnavailableError as error:
        sys.exit(str(error))
    # Either signal ends the running stage too. A shell's background job starts with SIGINT
    # ignored, which the stages would inherit.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    try:
        passed = run(chosen, options.seconds, options.out)
    except KeyboardInterrupt:
        sys.exit(f"Interrupted. The results so far are in {options.out}")
    sys.exit(0 if passed else 1)


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    names = list(stages(Path(), None))
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("stage", nargs="*", help=f"any of {', '.join(names)}; all by default")
    add("--data", type=Path, help="prepared clips to train on; synthetic ones by default")
    add("--seconds", type=int, default=SECONDS, help="for all stages together (%(default)s)")
    add("--out", type=Path, default=ROOT / "build" / "gpu", help="the folder for the results")
    options = parser.parse_intermixed_args(arguments)
    if unknown := set(options.stage) - set(names):
        parser.error(f"there is no stage {', '.join(sorted(unknown))}")
    if options.seconds < 1:
        parser.error(f"--seconds must be at least 1, not {options.seconds}")
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    if options.out.exists() and not options.out.is_dir():
        parser.error(f"{options.out} is not a folder")
    return options


if __name__ == "__main__":
    main()
