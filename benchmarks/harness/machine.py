"""The hardware, the software's versions, and how fast the processor can multiply and add."""

import ctypes
import os
import platform
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import date
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from time import perf_counter
from typing import Any

from llvmlite import binding as llvm

from benchmarks import ROOT
from benchmarks.harness import cores

PACKAGES = "tinylip", "numpy", "numba", "torch", "jax", "optax", "cupy-cuda12x", "cupy-cuda13x"
ROUNDS, TRIES = 3_000_000, 12


def describe(avx2: bool) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    processor = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return {
        "processor": processor,
        "cores": cores(),
        "vectors": _vectors(avx2)[0],
        "gpu": _output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"),
        "system": platform.platform(terse=True),
        "versions": versions,
        "commit": _output_of("git", "-C", str(ROOT), "describe", "--always", "--dirty"),
        "date": date.today().isoformat(),
    }


def others_cpu_seconds() -> float:
    """The processor time so far of other programs, including other virtual machines (steal time).

    A child process counts as another program until it has ended. Outside Linux this is always 0.
    """
    with suppress(OSError):
        user, nice, system, *_, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
        return (user + nice + system + stolen) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
    return 0


def has_avx2() -> bool:
    return bool(llvm.get_host_cpu_features().get("avx2"))


def peak(threads: int, avx2: bool) -> float:
    """The peak rate of float32 multiply-adds a second, from a loop that touches no memory."""
    _, lanes, chains = _vectors(avx2)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_loop(lanes, chains)), target)
    engine.finalize_object()
    signature = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_void_p)
    spin = signature(engine.get_function_address("spin"))  # ctypes releases the GIL

    def attempt() -> float:
        started = perf_counter()
        list(pool.map(lambda _: spin(ROUNDS, (ctypes.c_float * lanes)()), range(threads)))
        return perf_counter() - started

    with ThreadPoolExecutor(threads) as pool:
        return threads * ROUNDS * chains * lanes / min(attempt() for _ in range(TRIES))


def _loop(lanes: int, chains: int) -> str:
    """LLVM code for independent chains of a += x·x: enough of them to hide the latency."""
    vector = f"<{lanes} x float>"
    fma = f"{vector} @llvm.fmuladd.v{lanes}f32"

    def each(line: str) -> str:
        return "\n".join(line.replace("#", str(chain)) for chain in range(chains))

    return f"""
        declare {fma}({vector}, {vector}, {vector})
        define void @spin(i64 %rounds, ptr %zeros) {{
        start:
            %x = load {vector}, ptr %zeros, align 4
            {each(f"%first# = load volatile {vector}, ptr %zeros, align 4")}
            br label %loop
        loop:
            %left = phi i64 [%rounds, %start], [%fewer, %loop]
            {each(f"%a# = phi {vector} [%first#, %start], [%b#, %loop]")}
            {each(f"%b# = call {fma}({vector} %x, {vector} %x, {vector} %a#)")}
            %fewer = sub i64 %left, 1
            %done = icmp eq i64 %fewer, 0
            br i1 %done, label %end, label %loop
        end:
            {each(f"store volatile {vector} %b#, ptr %zeros, align 4")}
            ret void
        }}"""


def _vectors(avx2: bool) -> tuple[str, int, int]:
    """The instruction set, its float32 SIMD lanes, and how many sums fit in its registers."""
    features = llvm.get_host_cpu_features()
    if features.get("avx512f") and not avx2:
        return "AVX-512", 16, 24
    if features.get("avx"):
        return "AVX2" if features.get("avx2") else "AVX", 8, 12
    return ("SSE", 4, 12) if features.get("sse2") else ("NEON", 4, 24)


def _output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""
