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
from benchmarks.suites.interfaces import Interfaces
from benchmarks.suites.kernels import KERNELS
from benchmarks.suites.models import INFERENCE, STEPS
from benchmarks.suites.random_models import random_models

BUSY = 0.1  # the machine counts as busy if other programs use this fraction of the processor


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 1 if an engine of ours failed, or `--check` or `--publish` did."""
    options = parse(arguments)
    return int(any([_finish(_race(suite, options), options) for suite in options.suites]))


def _race(suite: str, options: Namespace) -> Report:
    limits = options.threads, options.avx2
    peak, described = machine.peak(*limits), machine.describe(options.avx2)
    report = Report(Path(suite).stem, command_for(suite, options), *limits, peak, described)
    print(f"{report.suite}: median, spread, share of peak, speed-up over the fastest peer")
    started, others_before = perf_counter(), machine.others_cpu_seconds()
    with Track(options.engines, *limits) as track:
        for row in _rows(suite, track, options):
            report.rows.append(row)
            if options.out:  # so that a race which is cut short keeps what it has measured
                output.save(report, options.out)
            print(tables.line(report, row), flush=True)
    if not report.rows:
        sys.exit(f"Error: nothing in {suite} matches {' or '.join(options.only)}")
    available = (perf_counter() - started) * (os.cpu_count() or 1)
    report.disturbance = max(machine.others_cpu_seconds() - others_before, 0) / available
    report.peak = max(peak, machine.peak(*limits))
    return report


def _rows(suite: str, track: Track, options: Namespace) -> Iterator[Row]:
    def wanted(name: str) -> bool:
        return not options.only or any(fnmatchcase(name, pattern) for pattern in options.only)

    seconds = options.seconds or SECONDS.get(suite, 0.5)
    if suite == "interfaces":
        with TemporaryDirectory() as scratch:
            yield from Interfaces(track, seconds, options.data, Path(scratch)).rows(wanted)
        return
    tl.manual_seed(0)
    for name, workload in _workloads(suite, options).items():
        if wanted(name):
            tl.manual_seed(0)
            yield track.race(name, workload() if callable(workload) else workload, seconds)
            if options.fresh:
                track.close()


def _workloads(suite: str, options: Namespace) -> Suite:
    if suite == "random":
        return random_models(options.seed, options.count)
    if suite in SECONDS:
        return {"steps": STEPS, "inference": INFERENCE, "kernels": KERNELS}[suite]
    sys.path.append(str(Path(suite).resolve().parent))  # for the modules beside it
    workloads: Suite = runpy.run_path(suite).get("SUITE", {})
    return workloads or sys.exit(f"Error: {suite} must define SUITE, a dict of workloads by name")


def _finish(report: Report, options: Namespace) -> bool:
    """Print, save and publish the report. Return whether the command should fail."""
    missed = list(goals.misses(report))
    print("", *tables.summary(report), *(f"Missed {miss}" for miss in missed), sep="\n")
    print(tables.method(report), end="\n\n")
    if busy := (report.disturbance or 0) > BUSY:
        print("The machine was busy, which slows some engines far more than others. Race again.\n")
    broken = any(e.failure and not e.peer for row in report.rows for e in row.entries.values())
    if options.out:
        output.save(report, options.out)
    if options.publish:
        pages = [] if broken or busy else output.publish(report, ROOT)
        print(f"Pages updated: {', '.join(page.name for page in pages) or 'none'}\n")
    return broken or (busy and options.publish) or (options.check and (busy or bool(missed)))


if __name__ == "__main__":
    sys.exit(main())
