"""The engines. Each runs in a worker process, from a module that has two functions.

`start(**options)` runs once, and `variants(workload, **options)` runs for each workload.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, NamedTuple

from tinylip_kernels import Array


class Runner(NamedTuple):
    """`call` is what gets timed. On a GPU, `wait` then waits for the work to finish.

    `read` turns a call's result into NumPy arrays in tinylip's layout, so that it can be checked.
    """

    call: Callable[[], Any]
    read: Callable[[Any], dict[str, Array]]
    wait: Callable[[], Any] | None = None


def training_step(model: Any, optimizer: Any, x: Any) -> Any:
    """The same lines work in tinylip and in PyTorch. The model's last layer is its loss."""
    optimizer.zero_grad()
    loss = model(x)
    loss.backward()
    optimizer.step()
    return loss


# The ways in which an engine can run a workload, such as "eager" and "graph". The fastest is timed.
Variants = dict[str, Callable[[], Runner]]


@dataclass(frozen=True)
class Engine:
    name: str
    module: str
    needs: tuple[str, ...] = ()  # packages
    options: Mapping[str, Any] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    peer: bool = True
    tolerance_factor: float = 1  # above 1 for an engine that rounds more than float32 does
    skipped_layers: tuple[type, ...] = ()  # it does not run workloads that have such a layer

    @property
    def device(self) -> str:
        return str(self.options.get("device", "cpu"))

    @property
    def installed(self) -> bool:
        return all(find_spec(package) for package in self.needs)


# Without these, glibc unmaps each large buffer once it is freed, and page faults take up to half
# of a framework's time. tinylip gets no such help: it runs as installed.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}

TUNED: dict[str, Any] = {"tuned": True}
TUNED_CUDA, TF32 = TUNED | {"device": "cuda"}, {"tf32": True}
OURS, OWN, TORCH, JAX = (f"{__name__}.{name}" for name in ("ours", "own", "pytorch", "xla"))
ENGINES = {
    engine.name: engine
    for engine in [
        Engine("tinylip", OURS, peer=False),
        Engine("reference", OURS, options={"backend": "reference"}, peer=False),
        Engine("torch", TORCH, ("torch",), TUNED, KEEP_MEMORY),
        Engine("torch-default", TORCH, ("torch",)),
        Engine("torch-compiled", TORCH, ("torch",), TUNED | {"compiled": True}, KEEP_MEMORY),
        Engine("jax", JAX, ("jax", "optax"), {}, KEEP_MEMORY | {"JAX_PLATFORMS": "cpu"}),
        Engine("tinylip-cuda", OURS, ("cupy",), {"device": "cuda"}, peer=False),
        Engine("torch-cuda-eager", TORCH, ("torch",), TUNED_CUDA | {"graphs": False}),
        Engine("torch-cuda", TORCH, ("torch",), TUNED_CUDA),
        Engine("torch-cuda-tf32", TORCH, ("torch",), TUNED_CUDA | TF32, tolerance_factor=20),
    ]
}

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+sse,+sse2,+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma,+bmi,+bmi2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
THREADS = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"


def environment(threads: int, avx2: bool) -> dict[str, str]:
    """The caller's environment, without settings that would speed up or slow down one engine."""
    unwanted = {*AVX2, *KEEP_MEMORY, "OPENBLAS_L2_SIZE"}
    kept = {name: value for name, value in os.environ.items() if name not in unwanted}
    return kept | dict.fromkeys(THREADS, str(threads)) | (AVX2 if avx2 else {})
