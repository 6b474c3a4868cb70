"""Convolution in CUDA, from the definition to the shipped kernel, one idea a step.

    python kernels/ladders/conv_cuda/ladder.py

checks each step against the reference, and then times it. It needs a GPU.
"""

import sys
from collections.abc import Callable
from functools import partial
from math import prod
from pathlib import Path
from time import perf_counter

import numpy as np

from tinylip_kernels import Array, cuda, reference
from tinylip_kernels.cuda.device import empty
from tinylip_kernels.cuda.launch import ceil_div, kernel
from tinylip_kernels.geometry import Shape, Window, conv_window

Step = Callable[[Array, Array, Window], Array]
REPLAYS = 20


def run(file: str, tile: Shape | None, threads: Shape, x: Array, w: Array, window: Window) -> Array:
    """Launch a block for each `tile` of (positions, filters), or else a thread for each output."""
    positions, (channels, filters) = len(x) * prod(window.out), w.shape[-2:]
    if tile is None:
        blocks: Shape = (ceil_div(positions * filters, threads[0]),)
    else:
        blocks = (ceil_div(positions, tile[0]), ceil_div(filters, tile[1]))
    y = empty((len(x), *window.out, filters), x.dtype)
    launch = kernel(Path(__file__).resolve().with_name(file), "convolve", x.dtype)
    launch(blocks, threads, x, w, y, window, positions, channels, filters)
    return y


def shipped(x: Array, w: Array, window: Window) -> Array:
    """Step 5: prefetch. Step 4 divides to find each address, and then waits for the load.

    The shipped kernel locates each patch once, and loads the next panel as it multiplies this one.
    """
    return cuda.conv_forward(x, w, None, window)


STEPS: dict[str, Step] = {
    "1 naive": partial(run, "step1_naive.cu", None, (256,)),
    "2 coalesced": partial(run, "step2_coalesced.cu", None, (256,)),
    "3 shared tiles": partial(run, "step3_shared.cu", (16, 16), (16, 16)),
    "4 register tiles": partial(run, "step4_registers.cu", (128, 32), (128,)),
    "5 shipped": shipped,
}


def problem(x: Shape, w: Shape, stride: int = 1, dilation: int = 1) -> tuple[Array, Array, Window]:
    generator = np.random.default_rng(0)
    window = conv_window(3, x, w, stride, 1, dilation)
    return generator.standard_normal(x, "f4"), generator.standard_normal(w, "f4"), window


def check(step: Step, x: Array, w: Array, window: Window) -> None:
    expected = reference.conv_forward(x.astype(np.float64), w.astype(np.float64), None, window)
    got = cuda.download(step(cuda.upload(x), cuda.upload(w), window))
    np.testing.assert_allclose(got, expected, atol=1e-5 * np.abs(expected).max(), equal_nan=False)


def seconds(step: Step, x: Array, w: Array, window: Window) -> float:
    """The step is replayed as a CUDA graph, so that Python's time is not counted."""
    x, w = cuda.upload(x), cuda.upload(w)
    graph = cuda.Graph(lambda: step(x, w, window))
    times = []
    for _ in range(5):
        started = perf_counter()
        for _ in range(REPLAYS):
            graph.replay()
        graph.result[0, 0, 0, 0, 0].item()  # waits for the GPU
        times.append((perf_counter() - started) / REPLAYS)
    return min(times)


def main(x_shape: Shape = (32, 14, 15, 30, 16), w_shape: Shape = (3, 3, 3, 16, 24)) -> None:
    """The shapes are those of the second layer of `cnn3d`."""
    x, w, window = problem(x_shape, w_shape)
    operations = 2 * len(x) * prod(window.out) * w.size
    for name, step in STEPS.items():
        check(step, x, w, window)
        taken = seconds(step, x, w, window)
        print(f"{name:18}{taken * 1e3:9.3f} ms{operations / taken / 1e9:10.0f} GFLOP/s")


if __name__ == "__main__":
    try:
        main()
    except cuda.CudaUnavailableError as error:
        sys.exit(f"{error}\nWith no GPU, check the steps with: pytest tests/cuda/test_ladder.py")
