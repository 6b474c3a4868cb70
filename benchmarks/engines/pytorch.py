"""PyTorch: as installed, tuned, or tuned and compiled."""

from functools import partial
from typing import Any

import torch

from benchmarks.engines import Runner, Variants
from benchmarks.engines.torch_layers import Translation
from benchmarks.workload import LEARNING_RATE, Workload, upstream
from tinylip import nn
from tinylip_kernels import Array


def start(tuned: bool = False, compiled: bool = False) -> None:
    import torch._dynamo  # the first optimizer would import it, and be charged the time and memory

    torch.set_flush_denormal(tuned)


def variants(workload: Workload, tuned: bool = False, compiled: bool = False) -> Variants:
    build = partial(runner, workload, tuned, compiled)
    if not tuned or not workload.has(
        nn.conv.Conv, nn.conv.ConvTranspose, nn.conv.Pool, nn.BatchNorm
    ):
        return {"": partial(build, False)}
    # Channels-last usually wins, but not with few channels, nor in every kernel.
    return {"channels last": partial(build, True), "channels first": partial(build, False)}


def runner(workload: Workload, tuned: bool, compiled: bool, channels_last: bool) -> Runner:
    task, twin = workload.task, Translation(workload, tuned, channels_last)
    model: Any = twin.model
    if compiled:
        torch.compiler.reset()
        torch._functorch.config.donated_buffer = task == "step"  # the others reuse their graph
        model = torch.compile(model, dynamic=False)
    x = twin.input(workload.x).requires_grad_(workload.needs_input_gradient)
    counterparts = [twin.counterparts[w] for w in workload.weights.values()]
    weights = [weight.requires_grad_() for weight, _ in counterparts]
    wanted = [x] * x.requires_grad + weights
    restorers = [twin.restore_input] * x.requires_grad + [restore for _, restore in counterparts]

    def named(gradients: Any) -> dict[str, Array]:
        triples = zip(workload.gradient_names, restorers, gradients, strict=True)
        return {name: restore(g).numpy(force=True) for name, restore, g in triples}

    if task == "step":
        optimizer = torch.optim.Adam(weights, lr=LEARNING_RATE, fused=tuned or None)

        def step() -> Any:
            optimizer.zero_grad()
            loss = model(x)
            loss.backward()
            optimizer.step()
            return loss

        return Runner(
            step, lambda loss: {"loss": loss.numpy(force=True)} | named(w.grad for w in weights)
        )

    if not wanted:

        def forward() -> Any:
            with torch.inference_mode() if tuned else torch.no_grad():
                return model(x)

        return Runner(forward, lambda y: {"output": twin.restore_output(y).numpy(force=True)})

    y = model(x)
    dy = torch.empty_like(y)
    twin.restore_output(dy).copy_(torch.from_numpy(upstream(twin.restore_output(y).shape)))
    if task == "forward and backward":
        return Runner(lambda: torch.autograd.grad(model(x), wanted, dy), named)
    return Runner(partial(torch.autograd.grad, y, wanted, dy, retain_graph=True), named)
