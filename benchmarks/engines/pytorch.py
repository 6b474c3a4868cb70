"""PyTorch: as installed, tuned, or tuned and compiled."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch

from benchmarks.engines import Runner, Variants
from benchmarks.engines.torch_layers import Translation
from benchmarks.workload import CTC, LEARNING_RATE, WHOLE_PASSES, Workload, upstream
from tinylip import nn
from tinylip.nn.conv import Conv, ConvTranspose, Pool
from tinylip_kernels import Array

SPATIAL = Conv, ConvTranspose, Pool, nn.BatchNorm


def start(tuned: bool = False, device: str = "cpu", tf32: bool = False, **_: Any) -> None:
    import_module("torch._dynamo")  # or the first optimizer is charged the time and memory for it
    torch.set_flush_denormal(tuned)
    if device == "cuda":
        torch.cuda.init()
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32


def variants(
    workload: Workload,
    tuned: bool = False,
    compiled: bool = False,
    device: str = "cpu",
    graphs: bool = True,
    **_: Any,
) -> Variants:
    build = partial(runner, workload, tuned, compiled)
    found: Variants = {"": partial(build, False)}
    if tuned and workload.has(*SPATIAL):  # channels-last wins in most kernels, but not in all
        found = {"channels last": partial(build, True), "channels first": partial(build, False)}
    if device == "cpu":
        if tuned and not compiled and workload.task == "inference":
            found["frozen TorchScript"] = partial(build, True, scripted=True)
        return found
    eager = {f"{name} eager".strip(): partial(_on_gpu, each, False) for name, each in found.items()}
    replayed = {
        f"{name} graph".strip(): partial(_on_gpu, each, True) for name, each in found.items()
    }
    # PyTorch's CTC loss reads its lengths on the host, which a CUDA graph cannot do.
    recordable = graphs and workload.task in WHOLE_PASSES and not workload.has(CTC)
    return {**eager, **(replayed if recordable else {})}


def _on_gpu(build: Callable[[], Runner], graphed: bool) -> Runner:
    with torch.device("cuda"):
        call, read, _ = build()
    if not graphed:
        return Runner(call, read, torch.cuda.synchronize)
    graph, side_stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):  # cuDNN chooses its kernels before the recording
        results = read(call())
        call()
    torch.cuda.current_stream().wait_stream(side_stream)
    with torch.cuda.graph(graph):
        call()

    def replay() -> Any:
        graph.replay()
        return call  # which owns the tensors that the graph works on

    return Runner(replay, lambda _: results, torch.cuda.synchronize)


def runner(
    workload: Workload, tuned: bool, compiled: bool, channels_last: bool, scripted: bool = False
) -> Runner:
    task, twin = workload.task, Translation(workload, tuned, channels_last)
    model: Any = twin.model
    if compiled:
        torch.compiler.reset()
        torch._functorch.config.donated_buffer = task == "step"  # the others reuse their graph
        model = torch.compile(model, dynamic=False)
    x = twin.input(workload.x).requires_grad_(workload.needs_input_gradient)
    if scripted:
        with warnings.catch_warnings(action="ignore"):  # deprecated, but quickest on small models
            model = torch.jit.optimize_for_inference(torch.jit.trace(model, x, check_trace=False))
    counterparts = [twin.counterparts[w] for w in workload.weights.values()]
    weights = [weight.requires_grad_() for weight, _ in counterparts]
    wanted = [x] * x.requires_grad + weights
    restorers = [twin.restore_input] * x.requires_grad + [restore for _, restore in counterparts]

    def named(gradients: Any) -> dict[str, Array]:
        triples = zip(workload.gradient_names, restorers, gradients, strict=True)
        return {name: restore(g).numpy(force=True) for name, restore, g in triples}

    if task == "step":
        optimizer = torch.optim.Adam(
            weights, lr=LEARNING_RATE, fused=tuned or None, capturable=x.is_cuda
        )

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
