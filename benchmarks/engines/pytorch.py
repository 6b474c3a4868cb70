"""PyTorch: as installed, tuned, or tuned and compiled."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch

from benchmarks.engines import Runner, Variants, training_step
from benchmarks.engines.torch_layers import CHANNELS_FIRST, TorchModel
from benchmarks.workload import CTC, LEARNING_RATE, WHOLE_PASSES, Workload, upstream
from tinylip_kernels import Array


def start(tuned: bool = False, device: str = "cpu", tf32: bool = False, **_: Any) -> None:
    import_module("torch._dynamo")  # or its time and memory would count for the first optimizer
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
    layouts: Variants = {"": partial(build, False)}
    if tuned and workload.has(*CHANNELS_FIRST):  # neither memory format is always the faster
        layouts = {"channels last": partial(build, True), "channels first": partial(build, False)}
    if device == "cpu":
        if tuned and not compiled and workload.task == "inference":
            layouts["frozen TorchScript"] = partial(build, True, scripted=True)
        return layouts
    # PyTorch's CTC loss reads its lengths on the host, which a CUDA graph cannot do.
    recordable = graphs and workload.task in WHOLE_PASSES and not workload.has(CTC)
    return {
        f"{name} {mode}".strip(): partial(_on_gpu, each, graphed=mode == "graph")
        for mode in (["eager", "graph"] if recordable else ["eager"])
        for name, each in layouts.items()
    }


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
        return call  # this reference keeps alive the tensors that the graph uses

    return Runner(replay, lambda _: results, torch.cuda.synchronize)


def runner(
    workload: Workload, tuned: bool, compiled: bool, channels_last: bool, scripted: bool = False
) -> Runner:
    task, translated = workload.task, TorchModel(workload, tuned, channels_last)
    model: Any = translated.model
    if compiled:
        torch.compiler.reset()
        torch._functorch.config.donated_buffer = task == "step"  # other tasks reuse the graph
        model = torch.compile(model, dynamic=False)
    x = translated.input(workload.x).requires_grad_(workload.needs_input_gradient)
    if scripted:
        with warnings.catch_warnings(action="ignore"):  # deprecated, but quickest on small models
            model = torch.jit.optimize_for_inference(torch.jit.trace(model, x, check_trace=False))
    counterparts = [translated.counterparts[w] for w in workload.weights.values()]
    weights = [weight.requires_grad_() for weight, _ in counterparts]
    wanted = [x] * x.requires_grad + weights
    restorers = [translated.restore_input] * x.requires_grad + [view for _, view in counterparts]

    def by_name(gradients: Any) -> dict[str, Array]:
        triples = zip(workload.gradient_names, restorers, gradients, strict=True)
        return {name: restore(g).numpy(force=True) for name, restore, g in triples}

    if task == "step":
        optimizer = torch.optim.Adam(
            weights, lr=LEARNING_RATE, fused=tuned or None, capturable=x.is_cuda
        )
        step = partial(training_step, model, optimizer, x)
        return Runner(
            step, lambda loss: {"loss": loss.numpy(force=True)} | by_name(w.grad for w in weights)
        )

    if not wanted:

        def forward() -> Any:
            with torch.inference_mode() if tuned else torch.no_grad():
                return model(x)

        return Runner(forward, lambda y: {"output": translated.restore_output(y).numpy(force=True)})

    y = model(x)
    dy = torch.empty_like(y)
    dy_in_our_layout = translated.restore_output(dy)  # a view
    dy_in_our_layout.copy_(torch.from_numpy(upstream(dy_in_our_layout.shape)))
    if task == "forward and backward":
        return Runner(lambda: torch.autograd.grad(model(x), wanted, dy), by_name)
    return Runner(partial(torch.autograd.grad, y, wanted, dy, retain_graph=True), by_name)
