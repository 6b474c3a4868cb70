"""How long a gradient check takes: tl.gradcheck beside torch.autograd.gradcheck.

python benchmarks/gradcheck.py [--full]

Both get the same float64 values and check the same inputs. PyTorch's default mode goes element by
element, and its fast mode along one random direction. tinylip takes every element of an input that
has up to 128, and four directions otherwise. --full adds the default mode on the whole model.
"""

import argparse
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import tinylip as tl
from tinylip import ops
from tinylip.lipreading import build_model


def torch_cnn3d_small(x: Any, *weights: Any) -> Any:
    w1, b1, w2, b2, w3, b3, w4, b4 = weights
    x = x.permute(0, 4, 1, 2, 3)
    for w, b in (w1, b1), (w2, b2):
        x = functional.max_pool3d(
            functional.conv3d(x, w.permute(4, 3, 0, 1, 2), b, padding=1).relu(), 2
        )
    return (x.permute(0, 2, 3, 4, 1).flatten(1) @ w3 + b3).relu() @ w4 + b4


def torch_conv3d(x: Any, w: Any) -> Any:
    y = functional.conv3d(x.permute(0, 4, 1, 2, 3), w.permute(4, 3, 0, 1, 2))
    return y.permute(0, 2, 3, 4, 1)


def seconds(check: Callable[[], Any], repeats: int) -> float:
    """The best time. With several runs, that leaves out the first one's loading of kernels."""
    times = []
    for _ in range(repeats):
        start = perf_counter()
        assert check()
        times.append(perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the gradient checker beside PyTorch's.")
    parser.add_argument("--full", action="store_true", help="add a check that takes minutes")
    full = parser.parse_args().full
    tl.manual_seed(0)
    torch.set_num_threads(tl.get_num_threads())
    normal = np.random.default_rng(0).standard_normal
    model = build_model("cnn3d-small", (15, 15, 15), 2).astype(np.float64).eval()
    subjects: dict[str, tuple[Any, Any, list[Any], list[Any]]] = {
        "tanh, 4 × 5": (ops.tanh, torch.tanh, [normal((4, 5))], []),
        "conv3d, 2,000 + 432": (
            ops.conv3d,
            torch_conv3d,
            [normal((1, 5, 10, 10, 4)), normal((3, 3, 3, 4, 4))],
            [],
        ),
        "cnn3d-small, 2 clips": (
            model,
            torch_cnn3d_small,
            [normal((2, 15, 15, 15, 1))],
            [x.numpy() for x in model.parameters()],
        ),
    }
    print(f"{'seconds':24}{'tinylip':>12}{'torch, fast':>14}{'torch, default':>17}")
    for name, (ours, theirs, inputs, weights) in subjects.items():
        tensors = [torch.tensor(x, requires_grad=True) for x in (*inputs, *weights)]
        np.testing.assert_allclose(ours(*inputs).numpy(), theirs(*tensors).detach(), atol=1e-10)
        peer = partial(torch.autograd.gradcheck, theirs, tensors)
        line = f"{name:24}{seconds(partial(tl.gradcheck, ours, *inputs), 4):12.4f}"
        line += f"{seconds(partial(peer, fast_mode=True), 4):14.4f}"
        if full or not weights:
            line += f"{seconds(peer, 1 if weights else 3):17.4f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
