"""tinylip, through the calls that any user would write."""

from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from typing import Any

import tinylip as tl
from benchmarks.engines import Runner, Variants
from benchmarks.workload import LEARNING_RATE, Workload, upstream
from tinylip_kernels import Array
from tinylip_kernels.backends import load

_for_life = ExitStack()


def start(backend: str = "cpu") -> None:
    load(backend)  # counted as import, as the peers' libraries are
    _for_life.enter_context(tl.use_backend(backend))


def variants(workload: Workload, **_: Any) -> Variants:
    return {"": lambda: runner(deepcopy(workload))}


def runner(workload: Workload) -> Runner:
    model, task = workload.model.train(workload.task != "inference"), workload.task
    x = tl.Tensor(workload.x, requires_grad=workload.needs_input_gradient)
    weights = list(workload.weights.values())
    wanted = [x] * x.requires_grad + weights

    def named(gradients: list[Any]) -> dict[str, Array]:
        return dict(zip(workload.gradient_names, (g.numpy() for g in gradients), strict=True))

    if task == "step":
        optimizer = tl.optim.Adam(weights, lr=LEARNING_RATE)

        def step() -> Any:
            optimizer.zero_grad()
            loss = model(x)
            loss.backward()
            optimizer.step()
            return loss

        return Runner(step, lambda loss: {"loss": loss.numpy()} | named([w.grad for w in weights]))

    if not wanted:

        def forward() -> Any:
            with tl.no_grad():
                return model(x)

        return Runner(forward, lambda y: {"output": y.numpy()})

    if not weights:
        for w in model.parameters():
            w.requires_grad = False
    y = model(x)
    dy = tl.Tensor(upstream(y.shape))
    if task == "forward and backward":
        return Runner(lambda: tl.grad(model(x), wanted, upstream=dy), named)
    return Runner(partial(tl.grad, y, wanted, upstream=dy, retain_graph=True), named)
