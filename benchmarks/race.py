"""Race tinylip against other frameworks."""

import argparse
from fnmatch import fnmatchcase

import tinylip as tl
from benchmarks.engines import ENGINES
from benchmarks.harness.track import Track
from benchmarks.suites.kernels import KERNELS
from benchmarks.suites.models import INFERENCE, STEPS

SUITES = {"steps": (STEPS, 1.0), "inference": (INFERENCE, 0.3), "kernels": (KERNELS, 0.12)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="steps", choices=SUITES)
    parser.add_argument("-k", "--only", action="append")
    parser.add_argument("-e", "--engines", default="tinylip,torch")
    parser.add_argument("-s", "--seconds", type=float)
    parser.add_argument("-t", "--threads", type=int, default=tl.get_num_threads())
    parser.add_argument("--avx2", action="store_true")
    given = parser.parse_args()
    suite, seconds = SUITES[given.suite]
    engines = [ENGINES[name] for name in given.engines.split(",")]
    with Track(engines, given.threads, given.avx2) as track:
        for name, build in suite.items():
            if any(fnmatchcase(name, pattern) for pattern in given.only or ["*"]):
                tl.manual_seed(0)
                row = track.race(
                    name, build() if callable(build) else build, given.seconds or seconds
                )
                cells = [
                    f"{engine} {e.failure or f'{e.median * 1e3:8.3f} ms {e.variant[9:]:5}'}"
                    for engine, e in row.entries.items()
                ]
                print(f"{name:40}{row.speedup('tinylip') or 0:6.2f}x ", *cells, flush=True)


if __name__ == "__main__":
    main()
