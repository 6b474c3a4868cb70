"""tinylip, through the calls that any user would write."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import tinylip as tl
from benchmarks.engines import Runner, Variants, training_step
from benchmarks.workload import LEARNING_RATE, WHOLE_PASSES, Workload, upstream
from tinylip.training.capture import capture
from tinylip_kernels import Array
from tinylip_kernels.backends import load

_never_closed = ExitStack()  # keeps the chosen back end in use until the process ends


def start(backend: str = "cpu", device: str = "cpu") -> None:
    load(backend if device == "cpu" else device)  # like a peer's import, this is not timed
    _never_closed.enter_context(tl.use_backend(backend))
    tl.Tensor(0.0).to(device)


def variants(workload: Workload, backend: str = "cpu", device: str = "cpu") -> Variants:
    if device == "cpu":
        return {"": partial(runner, workload)}

    def on_gpu(graph: bool) -> Runner:
        wait = import_module("cupy").cuda.runtime.deviceSynchronize
        return runner(workload, device, graph)._replace(wait=wait)

    eager: Variants = {"eager": partial(on_gpu, False)}
    return eager | {"graph": partial(on_gpu, True)} if workload.task in WHOLE_PASSES else eager


def runner(workload: Workload, device: str = "cpu", graph: bool = False) -> Runner:
    workload = replace(workload, model=deepcopy(workload.model).to(device))
    model, task = workload.model.train(workload.task != "inference"), workload.task
    x = tl.Tensor(workload.x).to(device)
    x.requires_grad = workload.needs_input_gradient
    weights = list(workload.weights.values())
    wanted = [x] * x.requires_grad + weights

    def on_input(function: Callable[[tl.Tensor], Any]) -> Callable[[], Any]:
        return partial(capture(function) if graph else function, x)

    def by_name(gradients: Any) -> dict[str, Array]:
        return dict(zip(workload.gradient_names, (g.numpy() for g in gradients), strict=True))

    if task == "step":
        step = on_input(partial(training_step, model, tl.optim.Adam(weights, lr=LEARNING_RATE)))
        return Runner(step, lambda loss: {"loss": loss.numpy()} | by_name(w.grad for w in weights))

    if not wanted:

        def forward(x: tl.Tensor) -> Any:
            with tl.no_grad():
                return model(x)

        return Runner(on_input(forward), lambda y: {"output": y.numpy()})

    if not weights:
        for w in model.parameters():
            w.requires_grad = False
    y = model(x)
    dy = tl.Tensor(upstream(y.shape)).to(device)
    if task == "forward and backward":
        return Runner(lambda: tl.grad(model(x), wanted, upstream=dy), by_name)
    return Runner(partial(tl.grad, y, wanted, upstream=dy, retain_graph=True), by_name)
