"""Where a replayed step's time goes: `python -m benchmarks.gpu.launches MODEL...`.

PyTorch's profiler sees every kernel in the process, ours too.
"""

import sys

import torch.profiler

from benchmarks.engines.ours import runner
from benchmarks.suites.models import STEPS

REPLAYS = 20


def main(*models: str) -> None:
    torch.cuda.init()
    for name in models:
        step = runner(STEPS[name](), "cuda", graph=True).call
        for _ in range(3):  # run, record, replay
            step().item()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as seen:
            for _ in range(REPLAYS):
                loss = step()
            loss.item()  # waits for the GPU
        launches = [x for x in seen.events() if x.device_type == torch.profiler.DeviceType.CUDA]
        if not launches:
            sys.exit("The profiler saw no kernels.")
        launches.sort(key=lambda launch: launch.time_range.start)
        print(f"\n{name}: the last step's launches in order, in microseconds")
        for launch in launches[-(len(launches) // REPLAYS) :]:
            print(f"{launch.time_range.elapsed_us():9.1f}  {launch.name[:70]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
