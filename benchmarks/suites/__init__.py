"""Workloads by name. Each is built only when it is about to run, since some are large."""

from collections.abc import Callable, Mapping

from benchmarks.workload import Workload

Suite = Mapping[str, Workload | Callable[[], Workload]]
