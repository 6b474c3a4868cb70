"""Race tinylip against other frameworks, after checking that they compute the same thing."""

import os
import runpy
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import tinylip as tl
from benchmarks import ROOT, goals
from benchmarks.harness import machine, output, tables
from benchmarks.harness.results import Report, Row
from benchmarks.harness.track import Track
from benchmarks.options import SECONDS, command_for, parse
from benchmarks.suites import Suite
from benchmarks.suites.drawn import drawn
from benchmarks.suites.interfaces import Interfaces
from benchmarks.suites.kernels import KERNELS
from benchmarks.suites.models import INFERENCE, STEPS

BUSY = 0.1  # of the processor's time, in other programs


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 1 if an engine of ours failed, or `--check` or `--publish` did."""
    given = parse(arguments)
    return int(any([_conclude(_race(suite, given), given) for suite in given.suites]))


def _race(suite: str, given: Namespace) -> Report:
    held = given.threads, given.avx2
    peak, described = machine.peak(*held), machine.describe(given.avx2)
    report = Report(Path(suite).stem, command_for(suite, given), *held, peak, described)
    print(f"{report.suite}: median, spread, share of peak, speed-up over the fastest peer")
    started, foreign = perf_counter(), machine.foreign_seconds()
    with Track(given.engines, *held) as track:
        for row in _rows(suite, track, given):
            report.rows.append(row)
            if given.out:  # so that a race which is cut short keeps what it has measured
                output.save(report, given.out)
            print(tables.line(report, row), flush=True)
    if not report.rows:
        sys.exit(f"Error: nothing in {suite} matches {' or '.join(given.only)}")
    available = (perf_counter() - started) * (os.cpu_count() or 1)
    report.disturbance = max(machine.foreign_seconds() - foreign, 0) / available
    report.peak = max(peak, machine.peak(*held))
    return report


def _rows(suite: str, track: Track, given: Namespace) -> Iterator[Row]:
    def wanted(name: str) -> bool:
        return not given.only or any(fnmatchcase(name, pattern) for pattern in given.only)

    seconds = given.seconds or SECONDS.get(suite, 0.5)
    if suite == "interfaces":
        with TemporaryDirectory() as scratch:
            yield from Interfaces(track, seconds, given.data, Path(scratch)).rows(wanted)
        return
    tl.manual_seed(0)
    for name, workload in _workloads(suite, given).items():
        if wanted(name):
            tl.manual_seed(0)
            yield track.race(name, workload() if callable(workload) else workload, seconds)
            if given.fresh:
                track.close()


def _workloads(suite: str, given: Namespace) -> Suite:
    if suite == "random":
        return drawn(given.seed, given.count)
    if suite in SECONDS:
        return {"steps": STEPS, "inference": INFERENCE, "kernels": KERNELS}[suite]
    sys.path.append(str(Path(suite).resolve().parent))  # for the modules beside it
    workloads: Suite = runpy.run_path(suite).get("SUITE", {})
    return workloads or sys.exit(f"Error: {suite} must define SUITE, a dict of workloads by name")


def _conclude(report: Report, given: Namespace) -> bool:
    missed = list(goals.misses(report))
    print("", *tables.summary(report), *(f"Missed {miss}" for miss in missed), sep="\n")
    print(tables.method(report), end="\n\n")
    if busy := (report.disturbance or 0) > BUSY:
        print("The machine was busy, which slows some engines far more than others. Race again.\n")
    broken = any(e.failure and not e.peer for row in report.rows for e in row.entries.values())
    if given.out:
        output.save(report, given.out)
    if given.publish:
        pages = [] if broken or busy else output.publish(report, ROOT)
        print(f"Pages updated: {', '.join(page.name for page in pages) or 'none'}\n")
    return broken or (busy and (given.publish or given.check)) or (given.check and bool(missed))


if __name__ == "__main__":
    sys.exit(main())
