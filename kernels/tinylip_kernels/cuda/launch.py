"""Compiling and launching kernels. Every launch goes through here.

CuPy hands a kernel whatever bytes it is given: a Python int arrives as 64 bits, a float as a
double, and a strided array as if it were contiguous. So the launcher reads each kernel's
signature from its source, and checks and converts every argument to match.
"""

import operator
import re
from collections.abc import Callable
from functools import cache, lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from tinylip_kernels.geometry import Shape, Window

from .device import contiguous, cupy

SOURCES = Path(__file__).parent
THREADS = 256  # in a block, unless a kernel has a reason of its own
# Indices are 32-bit, which a GPU multiplies and divides much faster than 64-bit. The limit is a
# little under 2³¹, because the last tile may reach past the end of an array.
MAX_INDEX = 2_000_000_000
GRID_LIMIT = 65535  # blocks along y and along z

_REALS = {np.dtype(np.float32): "float", np.dtype(np.float64): "double"}
_DTYPES = {
    "bool": np.bool_,
    "double": np.float64,
    "float": np.float32,
    "int": np.int32,
    "int64": np.int64,
    "uint8": np.uint8,
    "unsigned": np.uint32,
}
_SIGNATURE = re.compile(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)\((.*?)\)", re.S)
_PARAMETER = re.compile(r"\s*(const )?(\w+)(\*?) (\w+)\s*")


class Kernel:
    """One `__global__` function, compiled for one float type and one set of constants."""

    def __init__(self, source: str, name: str, real: str) -> None:
        self.name = name
        parameters = dict(_SIGNATURE.findall(source))[name].split(",")
        self._converters = [_converter(name, parameter, real) for parameter in parameters]
        self._function = cupy().RawModule(code=source).get_function(name)

    def __call__(self, blocks: Shape, threads: Shape, *arguments: Any) -> None:
        if len(arguments) != len(self._converters):
            expected = len(self._converters)
            raise TypeError(f"{self.name} takes {expected} arguments, not {len(arguments)}")
        converted = tuple(map(operator.call, self._converters, arguments))
        if blocks[0] > MAX_INDEX or max(blocks[1:], default=0) > GRID_LIMIT or prod(threads) > 1024:
            raise ValueError(f"{self.name} cannot run {blocks} blocks of {threads} threads")
        if prod(blocks):  # CuPy would turn no blocks into one
            self._function(blocks, threads, converted)

    def for_each(self, count: int, *arguments: Any) -> None:
        """Launch one thread for each of `count` items. The count is the kernel's first argument."""
        self((ceil_div(count, THREADS),), (THREADS,), count, *arguments)


@cache
def kernel(file: str | Path, name: str, dtype: Any, **constants: int) -> Kernel:
    """The kernel `name` of `file`, with `real` standing for `dtype`. CuPy caches the binary."""
    if dtype not in _REALS:
        raise TypeError(f"CUDA kernels take float32 or float64, not {dtype}")
    return Kernel(program(SOURCES / file, _REALS[dtype], **constants), name, _REALS[dtype])


def program(path: Path, real: str, **constants: int) -> str:
    """The text to compile. Headers are pasted in, or CuPy's cache would miss changes to them."""
    defines = "".join(f"#define {name} {value}\n" for name, value in constants.items())
    return f"typedef {real} real;\n{defines}{_with_headers(path)}"


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def next_power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _with_headers(path: Path) -> str:
    lines = [f'#line 1 "{path.name}"']
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if header := re.fullmatch(r'#include "(.+)"', line):
            line = f'{_with_headers(SOURCES / header[1])}\n#line {number + 1} "{path.name}"'
        lines.append(line)
    return "\n".join(lines) + "\n"


def _converter(kernel_name: str, parameter: str, real: str) -> Callable[[Any], Any]:
    """The function that turns a Python value into the argument that `parameter` declares."""
    declared = _PARAMETER.fullmatch(parameter)
    assert declared, f"{kernel_name} has a parameter that cannot be parsed: {parameter}"
    const, c_type, pointer, name = declared.groups()
    label = f"{name} of {kernel_name}"
    if c_type == "Window":
        return _window
    dtype = np.dtype(_DTYPES[real if c_type == "real" else c_type])
    if pointer:
        return partial(_array, label, dtype, bool(const), name.startswith("maybe_"))
    if c_type == "int":
        return partial(_integer, label)
    return dtype.type


def _array(label: str, dtype: Any, read_only: bool, optional: bool, array: Any) -> Any:
    if array is None:
        if optional:
            return None  # a null pointer
        raise TypeError(f"{label} must be an array, not None")
    if array.dtype != dtype:
        raise TypeError(f"{label} must be {dtype}, not {array.dtype}")
    if array.size > MAX_INDEX:
        raise ValueError(f"{label} has {array.size:,} elements; on CUDA the limit is {MAX_INDEX:,}")
    contiguous_array = contiguous(array)
    if contiguous_array is not array and not read_only:
        raise ValueError(f"{label} is written in place, so it must be contiguous")
    return contiguous_array


def _integer(label: str, value: Any) -> np.int32:
    if abs(operator.index(value)) > MAX_INDEX:
        raise ValueError(f"{label} is {value:,}; on CUDA the limit is {MAX_INDEX:,}")
    return np.int32(value)


@lru_cache(maxsize=1024)
def _window(window: Window) -> Any:
    """The C struct Window. CuPy passes a NumPy structured array of one element by value."""
    if max(map(sum, zip(window.size, window.padding, window.reach, strict=True))) > MAX_INDEX:
        raise ValueError(f"{window} reaches too far; on CUDA the limit is {MAX_INDEX:,}")
    return np.array([(window,)], dtype=[("fields", np.int32, (len(window), 3))])
