"""Kernels: loops whose items are shared among the threads.

    @kernel
    def _double(task: Task, y: Array, x: Array) -> None:
        for i in task.items:
            y[i] = 2 * x[i]

    _double(Job(len(x), work=len(x)), y, x)

The call gives a `Job`, and the kernel runs once for each `Task` of it. The other arguments are the
same on both sides. To run several loops with no Python between them, see `threads.driver`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Concatenate, NamedTuple, ParamSpec

import numpy as np
from numba import types
from numba.core import cgutils

from tinylip_kernels import Array
from tinylip_kernels.backends import get_num_threads

from .atomics import package
from .jit import inline, jitable, routine
from .llvm import INDEX, Emitter, primitive
from .memory import FLOATS, round_up
from .threads import WORTH_SHARING, driver, spread

Arguments = ParamSpec("Arguments")
ALIGNMENT = 16  # elements: each region of scratch memory starts on a cache line
NO_SCRATCH = np.empty((1 << 16, 0))  # an empty row for any thread


class Job(NamedTuple):
    items: int  # independent pieces of work
    work: int  # the rough cost of them all, in multiply-adds
    scratch: tuple[int, ...] = ()  # the sizes of the temporary arrays that a task needs
    dtype: np.dtype[Any] = FLOATS[0]  # of those arrays
    tasks: int | None = None  # by default, a few for each thread


class Task(NamedTuple):
    number: int
    total: int  # tasks in the job
    items: range  # this task's share
    scratch: tuple[Array, ...]  # private to the thread, and not cleared


def kernel(
    body: Callable[Concatenate[Task, Arguments], None],
) -> Callable[Concatenate[Job, Arguments], None]:
    compiled: Any = routine(body)

    def run_task(number: int, worker: int, job: Any, arguments: Any, scratches: Array) -> None:
        tasks, items, sizes = job
        scratch = regions(scratches[worker], sizes)
        compiled(Task(number, tasks, range(*share(number, tasks, items)), scratch), *arguments)

    def start(board: Array, job: Any, arguments: Any, scratches: Array) -> None:
        spread(board, job[0], package(compiled_task, (job, arguments, scratches)))

    for step in run_task, start:  # compiled code is stored and linked by name
        step.__module__, step.__qualname__ = body.__module__, step.__name__ + body.__name__
    compiled_task, run = routine(run_task), driver(start)

    def launch(job: Job, /, *arguments: Any, **_: Any) -> None:
        items, work, sizes, dtype, tasks = job
        if tasks is None:
            tasks = task_count(get_num_threads(), items, work)
        if sizes:
            run(work, (tasks, items, sizes), arguments, scratch=(room_for(sizes), dtype))
        elif work < WORTH_SHARING:  # the shortest way, since here Python is most of the cost
            run.alone((tasks, items, sizes), arguments, NO_SCRATCH)  # type: ignore[attr-defined]
        else:
            run(work, (tasks, items, sizes), arguments, NO_SCRATCH)

    return launch


@jitable
def task_count(threads: int, items: int, work: int) -> int:
    """A few tasks for each thread, so that a fast thread can take work from a slow one."""
    if threads == 1 or work < WORTH_SHARING:
        return min(items, 1)
    return min(items, threads * min(32, max(1, work // (8 * WORTH_SHARING))))


@inline
def share(task: int, tasks: int, items: int) -> tuple[int, int]:
    """The first of a task's items, and the one after its last."""
    return task * items // tasks, (task + 1) * items // tasks


@lru_cache(maxsize=1024)
def room_for(sizes: tuple[int, ...]) -> int:
    """The length of an array that `regions` can cut into these sizes."""
    return sum(round_up(size, ALIGNMENT) for size in sizes)


@primitive(lambda array, sizes: types.Tuple([array] * len(sizes)))
def regions(emit: Emitter, array: Any, sizes: Any) -> Any:
    """Cut a flat array into a tuple of consecutive views, of these sizes."""
    builder, views, start = emit.builder, [], INDEX(0)
    for size in sizes:
        view = emit.context.make_array(array[0])(emit.context, builder, array[1])
        view.data, view.nitems = emit.address(array, start, size), size
        view.shape = cgutils.pack_array(builder, [size])
        views.append(view._getvalue())
        rounded_up = builder.and_(builder.add(size, INDEX(ALIGNMENT - 1)), INDEX(-ALIGNMENT))
        start = builder.add(start, rounded_up)
    return views
