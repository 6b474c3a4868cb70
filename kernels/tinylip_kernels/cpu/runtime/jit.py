"""How kernels are compiled, and kept on disk between runs."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import caching, codegen, compiler, serialize
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting is off. Division by zero gives ∞, as in NumPy.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def routine(function: Function, merged: bool = False) -> Function:
    """Compile a function that only other compiled code calls."""
    options = {"no_cpython_wrapper": True, "forceinline": merged, **_OPTIONS}
    return cast(Function, numba.njit(pipeline_class=_RoutineCompiler, **options)(function))


def inline(function: Function) -> Function:
    """A routine that is merged into its callers, so that its vectors stay in registers."""
    return routine(function, merged=True)


def jitable(function: Function) -> Function:
    """A function that both Python and compiled code may call."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL."""
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = DiskCache(f"{function.__module__}.{function.__qualname__}")
    return cast(Function, dispatcher)


class _RoutineCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        self.state.library = _RoutineLibrary(self.state.targetctx.codegen(), "routine")
        return super().define_pipelines()


class _RoutineLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A routine stays as LLVM IR. Each entry point links its own copy, and optimises and compiles
    that. To do so for the routine as well would only cost time."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # keeps a copy for the callers
        for function in self.get_defined_functions():
            function.linkage = "available_externally"  # for which LLVM makes no machine code
        super()._finalize_final_module()


class DiskCache(caching.NullCache):  # type: ignore[misc]
    """One checksummed file per compiled signature, in the user's cache folder.

    Numba's own cache misses changes to helpers in other files, raises on a damaged file, and
    fails at import when nothing is writable. Here the worst case is to compile again.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            stored = self._path(signature, context).read_bytes()
            checksum, payload = stored[:32], stored[32:]
            if checksum == hashlib.sha256(payload).digest():
                return compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = serialize.dumps(result._reduce())
        with suppress(OSError):
            path = self._path(signature, result.target_context)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(hashlib.sha256(payload).digest() + payload)

    def _path(self, signature: Any, context: Any) -> Path:
        settings = numba.config.BOUNDSCHECK, int(numba.config.OPT), vector_bytes()
        versions = numba.__version__, sys.version, context.codegen().magic_tuple()
        key = hashlib.sha256(repr((signature, settings, versions)).encode()).hexdigest()
        folder = numba.config.CACHE_DIR or platformdirs.user_cache_dir("tinylip")
        return Path(folder, "kernels", _source_digest(), f"{self.name}-{key[:16]}")


@cache
def _source_digest() -> str:
    cpu = Path(__file__).parents[1]
    sources = [cpu.parent / "geometry.py", *sorted(cpu.rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]


@cache
def cpu_features() -> frozenset[str]:
    """What Numba compiles for: this processor, unless NUMBA_CPU_FEATURES says otherwise."""
    chosen = numba.config.CPU_FEATURES
    features = codegen.get_host_cpu_features() if chosen is None else chosen
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


@cache
def vector_bytes() -> int:
    """The width of a vector register. TINYLIP_VECTOR_BYTES runs another width's code, for tests."""
    native = 64 if "avx512f" in cpu_features() else 32 if "avx" in cpu_features() else 16
    return {"16": 16, "32": 32, "64": 64}.get(os.environ.get("TINYLIP_VECTOR_BYTES", ""), native)
