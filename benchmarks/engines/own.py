"""A user's own kernel: a function on NumPy arrays, from `Workload.own`."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.engines import Runner, Variants
from benchmarks.harness.arithmetic import output_shape
from benchmarks.workload import Workload, upstream
from tinylip_kernels import Array


def start(name: str) -> None:
    """Nothing to do: unpickling the workload imports what the kernel needs."""


def variants(workload: Workload, name: str) -> Variants:
    arrays = [workload.x, *(w.numpy() for w in workload.model.parameters())]
    if workload.gradient_names:
        arrays.insert(0, upstream(output_shape(workload.model, workload.x.shape)))

    def read(result: Any) -> dict[str, Array]:
        results = result if isinstance(result, tuple | list) else [result]
        names = workload.gradient_names or ["output"]
        if len(results) != len(names):
            raise ValueError(f"expected {', '.join(names)}, but got {len(results)} results")
        return dict(zip(names, map(np.asarray, results), strict=True))

    return {"": lambda: Runner(partial(workload.own[name], *map(np.array, arrays)), read)}
