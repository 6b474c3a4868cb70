"""`cupy.RawModule`, with g++ for its compiler and runtime.cpp for its GPU."""

import ctypes
import hashlib
import os
import re
import subprocess
from functools import cache
from itertools import takewhile
from pathlib import Path

import numpy as np

from . import memory
from .arrays import ndarray

HERE = Path(__file__).parent
BUILD = HERE.parents[2] / "build" / "emulator"
# _FORTIFY_SOURCE would object to a longjmp on to another stack.
FLAGS = ("-std=c++17", "-fPIC", "-fno-strict-aliasing", "-fno-exceptions", "-U_FORTIFY_SOURCE")
CHECKS = (
    "-Og",
    "-g1",
    "-gdwarf-4",
    "-fno-gnu-unique",  # or libraries would share the static variables of their templates
    "-fsanitize=thread,bounds,alignment",
    "--param=tsan-instrument-func-entry-exit=0",
)


class KernelFault(AssertionError):
    """A kernel did something whose result on a GPU is undefined."""


class _Fault(ctypes.Structure):
    _fields_ = (
        ("what", ctypes.c_char_p),
        *((name, ctypes.c_long) for name in ("instruction", "buffer", "byte", "block", "thread")),
    )


class RawModule:
    def __init__(self, *, code):
        self._library = _compile_kernels(code)

    def get_function(self, name):
        return RawKernel(self._library, name)


class RawKernel:
    def __init__(self, library, name):
        self._library, self._name = library, name
        library[f"{name}_call"]  # fail now if there is no such kernel
        sizes = library[f"{name}_sizes"]
        sizes.restype = ctypes.POINTER(ctypes.c_long)
        self._sizes = list(takewhile(bool, sizes()))

    def __call__(self, grid, block, args):
        if not (type(grid) is type(block) is tuple):
            raise TypeError("CuPy takes the grid and the block as tuples")
        shape = np.array([(*grid, 1, 1)[:3], (*block, 1, 1)[:3]], np.uint32)
        if shape.min() < 1 or shape[0, 1:].max() > 65535 or shape[1].prod() > 1024:
            raise KernelFault(f"{self._name}: no GPU runs {grid} blocks of {block} threads")
        packed = [_pack(argument) for argument in args]
        if [x.nbytes for x in packed] != self._sizes:
            sizes = [x.nbytes for x in packed]
            raise KernelFault(f"{self._name} takes arguments of {self._sizes} bytes, not {sizes}")
        arrays = {place: x for place, x in enumerate(args) if isinstance(x, ndarray)}
        values = {place: x.values for place, x in arrays.items()}
        memory.counts["launches"] += 1
        memory.enqueue(
            lambda: self._run(shape, packed, values), [x.allocation for x in arrays.values()]
        )

    def _run(self, shape, packed, arrays):
        origin, statics, end = (ctypes.c_long * 3).in_dll(self._library, "emulator_landmarks")
        buffers = [(statics, end - statics, 4)]
        buffers += [(x.ctypes.data, x.nbytes, x.itemsize) for x in arrays.values()]
        buffers, pointers = np.array(buffers), np.array([x.ctypes.data for x in packed])
        entry = self._library[f"{self._name}_call"]
        found = _runtime().emulator_launch(
            entry, pointers.ctypes, shape.ctypes, buffers.ctypes, len(buffers)
        )
        if found:
            raise KernelFault(self._describe(found.contents, origin, list(arrays)))
        read = (ctypes.c_long * 2).in_dll(_runtime(), "emulator_bytes_read")
        memory.counts.update(global_bytes_read=read[0], shared_bytes_read=read[1])

    def _describe(self, fault, origin, places):
        message = f"{self._name}: {fault.what.decode()}, in block {fault.block}"
        if fault.instruction:
            command = ["addr2line", "-e", self._library._name, hex(fault.instruction - origin - 1)]
            line = Path(subprocess.check_output(command, text=True).split(" (")[0].strip()).name
            message += f", thread {fault.thread}, at {line}"
        if fault.buffer >= 0:
            names = ["shared memory", *(f"argument {place}" for place in places)]
            message += f" (byte {fault.byte} of {names[fault.buffer]})"
        return message


def _pack(argument):
    """The bytes that CuPy would pass. It knows nothing of the kernel's signature."""
    if argument is None:
        return np.array(0, np.intp)
    if isinstance(argument, ndarray):
        return np.array(argument.values.ctypes.data, np.intp)
    if np.size(argument) != 1:
        raise TypeError("Only numpy.ndarrays of size one can be passed by value")
    return np.array(argument)


@cache
def _compile_kernels(code):
    names = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", code)
    exports = "".join(f"EXPORT({name})\n" for name in names)
    source = f'#line 1 "dialect.h"\n{(HERE / "dialect.h").read_text()}{code}\n{exports}'
    return _build(source, CHECKS, (_runtime()._name, "-Wl,-Bsymbolic"))


@cache
def _runtime():
    threads = (HERE / "threads.h").read_text()
    source = (HERE / "runtime.cpp").read_text().replace('#include "threads.h"', threads)
    library = _build(source, ("-O2",), ())
    library.emulator_launch.restype = ctypes.POINTER(_Fault)
    return library


def _build(source, flags, links):
    """Compile a shared library, or find it already built. Test processes may race to do so."""
    digest = hashlib.sha256(repr((source, FLAGS, flags, links)).encode()).hexdigest()
    library = BUILD / f"{digest[:20]}.so"
    if not library.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        compiled, linked = (library.with_suffix(f".{os.getpid()}.{end}") for end in ("o", "tmp"))
        # In two steps, because linking with -fsanitize would bring in the sanitizers' libraries.
        command = ["g++", *FLAGS, *flags, "-xc++", "-", "-c", "-o", compiled]
        subprocess.run(command, input=source, text=True, check=True)
        subprocess.run(["g++", "-shared", compiled, *links, "-o", linked], check=True)
        linked.replace(library)
        compiled.unlink()
    return ctypes.PyDLL(str(library))  # holds the GIL, since the runtime has one set of fibers
