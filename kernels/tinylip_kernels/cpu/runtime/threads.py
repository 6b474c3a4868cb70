"""Spreading a kernel's tasks over threads.

A *job* is a function `body(task, worker, *arguments)`, to be run once for each task number. The
caller posts it on the *board*, a small shared array, and starts on the first tasks at once. Helper
threads take tasks from the other end whenever they can. So a job never waits for a thread that is
asleep, busy with another program, or lost in a fork. Numba's own thread pools wait for every
thread, and each of them fails either after a fork or when called from several threads.

A *driver* is a compiled function that spreads several jobs in turn, with no Python between them.
For a single job, `tasks.kernel` is simpler.

A task's result never depends on which thread ran it, nor on how many threads there are.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads

from .atomics import (
    acquire,
    atomic_add,
    atomic_read,
    atomic_write,
    call_task,
    free_lock,
    new_lock,
    pause,
    release,
    yield_core,
)
from .jit import entry_point, inline, routine
from .memory import scratch_rows

# The board's cells. A thread owns a task once it has lowered UNCLAIMED from above zero.
# While helper k sleeps, cell ALARMS + k holds the lock on which it waits.
UNCLAIMED, UNFINISHED, LAST, FUNCTION, ARGUMENTS, FAILURES, THREADS, ALARMS = range(8)
ALONE = np.ones(ALARMS, np.int64)  # the board of a thread without helpers. Nothing is posted on it.

WORTH_SHARING = 400_000  # multiply-adds, or some 10 µs: a smaller job is done sooner alone
SPINS = 256  # polls before a waiting thread offers its core to others: a few µs
LEADER_PATIENCE = 16  # times longer for the leader: a helper's task is usually about to end
PATIENCE = 5_000  # polls before an idle helper sleeps: about 1 ms


@inline
def _wait(polls: int) -> None:
    """One more poll. Mere spinning would take the core from another program that has work."""
    if polls < SPINS:
        pause()
    else:
        yield_core()


@inline
def _wake(board: Array) -> None:
    for cell in range(ALARMS, len(board)):
        alarm = atomic_read(board, cell)
        if alarm != 0:
            atomic_write(board, cell, 0)
            release(alarm)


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
    _wake(board)
    task = polls = 0
    while _claim(board):
        _perform(board, task, 0)
        task += 1
    while atomic_read(board, UNFINISHED):
        _wait(polls // LEADER_PATIENCE)
        polls += 1
    return atomic_read(board, FAILURES)


@entry_point
def _assist(board: Array, worker: int) -> None:
    """A helper's whole life: take tasks from the back, and sleep when none has come for a while."""
    alarm, polls = new_lock(), 0
    acquire(alarm)  # so that the next acquire sleeps until `_wake` releases it
    while worker < atomic_read(board, THREADS):
        if _claim(board):
            _perform(board, atomic_add(board, LAST, -1), worker)
            polls = 0
        elif polls < PATIENCE:
            _wait(polls)
            polls += 1
        else:
            atomic_write(board, ALARMS + worker, alarm)
            acquire(alarm)
            polls = 0
    release(alarm)
    free_lock(alarm)


@entry_point
def _dismiss(board: Array) -> None:
    atomic_write(board, THREADS, 1)
    _wake(board)


class Team:
    """The helper threads. They serve one job at a time, for whichever thread holds `busy`."""

    def __init__(self) -> None:
        self.busy = threading.RLock()
        self.board, self.threads = ALONE, 1
        self.helpers: list[threading.Thread] = []

    def resize(self, threads: int) -> None:
        """Replace the helpers. If Ctrl-C cuts this short, the next job starts it again."""
        with self.busy:
            self.threads = 0
            while self.helpers:
                _dismiss(self.board)  # again and again, as one may be just about to fall asleep
                time.sleep(1e-4)
                self.helpers = [helper for helper in self.helpers if helper.is_alive()]
            self.board = np.zeros(ALARMS + threads, np.int64)
            if threads > 1:  # compile both here, not in each helper or at exit
                _assist(self.board, 1)
                _dismiss(self.board)
            self.board[THREADS] = threads
            for worker in range(1, threads):
                helper = threading.Thread(target=_assist, args=(self.board, worker), daemon=True)
                self.helpers.append(helper)
                helper.start()
            self.threads = threads


_team = Team()
atexit.register(_team.resize, 1)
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
    more argument, in which row `worker` is that worker's own temporary memory.
    """
    start = entry_point(function)

    def run(work: int, *arguments: Any, scratch: Any = None) -> Any:
        threads = get_num_threads() if work >= WORTH_SHARING else 1
        if scratch is not None:
            arguments += (scratch_rows(threads, *scratch),)
        if threads == 1:
            return start(ALONE, *arguments)
        # Ctrl-C can strike just after any call. So the lock is taken inside the `try`, and no call
        # comes before its release.
        try:
            if not _team.busy.acquire(False):
                return start(ALONE, *arguments)
            if _team.threads != threads:
                _team.resize(threads)
            return start(_team.board, *arguments)
        finally:
            try:  # noqa: SIM105
                _team.busy.release()
            except RuntimeError:  # this thread never got it
                pass

    run.alone = partial(start, ALONE)  # type: ignore[attr-defined]
    return run
