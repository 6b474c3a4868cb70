"""Spreading a kernel's tasks over threads.

A kernel is a serial function `body(task, worker, *arguments)`. The caller posts a job on a shared
board and starts on it at once. Helper threads take tasks from the other end whenever they can.
So a job never waits for a thread that is asleep, busy with another program, or lost in a fork.
Numba's own thread pools wait for every thread, and each fails under either fork or threads.

A *driver* is a compiled function that spreads several jobs in turn, with no Python between them.

A task's result never depends on which thread ran it, nor on how many threads there are.
"""

import atexit
import os
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads

from .atomics import atomic_add, atomic_read, atomic_write, call_task, package, pause
from .jit import cpu_features, either_side, entry_point, inline, routine
from .memory import scratch_rows

# The board's cells. A thread owns a task once it has lowered UNCLAIMED from above zero.
UNCLAIMED, UNFINISHED, LAST, FUNCTION, ARGUMENTS, FAILURES, THREADS = range(7)
ALONE = np.ones(7, np.int64)  # the board of a thread without helpers. Nothing is posted on it.

WORTH_SHARING = 400_000  # multiply-adds, or some 10 µs: a smaller job is done sooner alone
PATIENCE = 50_000 if "sse2" in cpu_features() else 2_000_000  # polls before sleep: about 1 ms


@inline
def _claim(board: Array) -> Any:
    return atomic_read(board, UNCLAIMED) > 0 and atomic_add(board, UNCLAIMED, -1) > 0


@inline
def _perform(board: Array, task: int, worker: int) -> None:
    if call_task(atomic_read(board, FUNCTION), atomic_read(board, ARGUMENTS), task, worker):
        atomic_add(board, FAILURES, 1)
    atomic_add(board, UNFINISHED, -1)


@inline
def _lead(board: Array, tasks: int, function: int, arguments: int) -> Any:
    """Post a job, work on it from the front, and wait for the tasks that helpers have taken."""
    if tasks == 1 or board[THREADS] == 1:
        failures = 0
        for task in range(tasks):
            failures += call_task(function, arguments, task, 0)
        return failures
    board[UNFINISHED], board[LAST], board[FAILURES] = tasks, tasks - 1, 0
    board[FUNCTION], board[ARGUMENTS] = function, arguments
    atomic_write(board, UNCLAIMED, tasks)
    task = 0
    while _claim(board):
        _perform(board, task, 0)
        task += 1
    while atomic_read(board, UNFINISHED):
        pause()
    return atomic_read(board, FAILURES)


@entry_point
def _assist(board: Array, worker: int, patience: int) -> None:
    """Take tasks from the back, until none has come for a while."""
    idle = 0
    while idle < patience:
        if _claim(board):
            _perform(board, atomic_add(board, LAST, -1), worker)
            idle = 0
        else:
            pause()
            idle += 1


class Team:
    """The helper threads. They serve one job at a time, for whichever thread holds `busy`."""

    def __init__(self) -> None:
        self.busy = threading.Lock()
        self.board = np.zeros(7, np.int64)
        self.helpers: list[threading.Thread] = []
        self.sleepers: list[threading.Semaphore] = []

    def wake(self, helpers: int) -> None:
        if helpers != len(self.helpers):
            self.dismiss()
            self.board[THREADS] = helpers + 1
            _assist(self.board, 0, 0)  # compile here, not in each helper
            for worker in range(1, helpers + 1):
                thread = threading.Thread(target=self._serve, args=(worker,), daemon=True)
                self.helpers.append(thread)
                thread.start()
        while self.sleepers:
            self.sleepers.pop().release()

    def dismiss(self) -> None:
        leaving, self.helpers = self.helpers, []
        for thread in leaving:
            while thread.is_alive():
                self.wake(0)
                thread.join(0.001)

    def _serve(self, worker: int) -> None:
        alarm = threading.Semaphore(0)
        while threading.current_thread() in self.helpers:
            _assist(self.board, worker, PATIENCE)
            if not self.busy.locked():
                self.sleepers.append(alarm)
                alarm.acquire()


_team = Team()
atexit.register(_team.dismiss)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_team.__init__)  # type: ignore[misc]


@routine
def spread(board: Array, tasks: int, job: tuple[int, int]) -> None:
    """In a driver: for `job = package(body, arguments)`, run `body(task, worker, *arguments)` for
    every task. A lone task is not posted, so it may spread jobs of its own."""
    if _lead(board, tasks, *job):
        raise IndexError("a task went out of bounds")


def driver(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function(board, *arguments)` into `run(work, *arguments)`.

    `work` is the rough cost in multiply-adds. With `scratch=(size, dtype)`, the function gets one
    more argument, in which row `worker` is that worker's own to scribble on.
    """
    start = entry_point(function)

    def run(work: int, *arguments: Any, scratch: Any = None) -> Any:
        threads = get_num_threads() if work >= WORTH_SHARING else 1
        if scratch is not None:
            arguments += (scratch_rows(threads, *scratch),)
        if threads == 1 or not _team.busy.acquire(False):
            return start(ALONE, *arguments)
        try:
            if _team.sleepers or len(_team.helpers) != threads - 1:
                _team.wake(threads - 1)
            return start(_team.board, *arguments)
        finally:
            _team.busy.release()

    return run


def kernel(body: Callable[..., None]) -> Callable[..., None]:
    """Compile `body(task, worker, *arguments)` into the driver `run(work, tasks, *arguments)`."""
    compiled = routine(body)

    def start(board: Array, tasks: int, *arguments: Any) -> None:
        spread(board, tasks, package(compiled, arguments))

    start.__module__, start.__qualname__ = body.__module__, f"start{body.__name__}"
    return driver(start)


def task_count(items: int, work: int) -> int:
    return tasks_for(get_num_threads(), items, work)


@either_side
def tasks_for(threads: int, items: int, work: int) -> int:
    """How many tasks to cut independent items into: a few per thread, to even out their speeds."""
    if threads == 1 or work < WORTH_SHARING:
        return min(items, 1)
    return min(items, threads * min(32, max(1, work // (8 * WORTH_SHARING))))


@inline
def share(task: int, tasks: int, items: int) -> tuple[int, int]:
    """The first of a task's items, and the one after its last."""
    return task * items // tasks, (task + 1) * items // tasks
