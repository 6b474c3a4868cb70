"""NVRTC, the compiler that CuPy uses, builds every kernel for real GPUs. It needs no driver.

By default each source is built once, for sm_90. `pytest -m slow` builds every variant that
the launchers can ask for, for every architecture.
"""

import re
from itertools import product

import pytest

from tinylip_kernels.cuda.launch import SOURCES, program
from tinylip_kernels.cuda.recurrent import WIDTHS

nvrtc = pytest.importorskip("cuda.bindings.nvrtc")

USES_DOUBLES = {"ctc"}  # on purpose: see losses.cu


def variants(path, itemsize):
    """The constants that a source may be compiled with. The first asks most of the registers."""
    text = program(path, "float")
    choices = {
        "TILE_COLUMNS": (16, 32, 64),
        "THREAD_TAPS": (27, 9),
        "GATES": (4, 3, 1),
        "WIDTH": WIDTHS[itemsize][::-1],
    }
    used = {name: values for name, values in choices.items() if re.search(rf"\b{name}\b", text)}
    return [dict(zip(used, values, strict=True)) for values in product(*used.values())]


BUILDS = [
    pytest.param(
        path,
        real,
        constants,
        architecture,
        id="-".join(map(str, [path.name, real, *constants.values(), f"sm_{architecture}"])),
        marks=() if (real, number, architecture) == ("float", 0, 90) else pytest.mark.slow,
    )
    for path in sorted(SOURCES.parents[1].rglob("*.cu"))
    for real, itemsize in [("float", 4), ("double", 8)]
    for number, constants in enumerate(variants(path, itemsize))
    for architecture in (75, 80, 90)
]


def build(source, architecture):
    """The compiler's log, and the PTX. The options that shape the code are CuPy's."""
    options = [f"-arch=sm_{architecture}", "--std=c++17", "-ftz=true", "--ptxas-options=-v"]
    options += ["--device-as-default-execution-space", "--no-cache"]  # a cached build has no log
    _, handle = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(handle, len(options), [x.encode() for x in options])
    log = bytes(nvrtc.nvrtcGetProgramLogSize(handle)[1])
    nvrtc.nvrtcGetProgramLog(handle, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    ptx = bytes(nvrtc.nvrtcGetPTXSize(handle)[1])
    nvrtc.nvrtcGetPTX(handle, ptx)
    nvrtc.nvrtcDestroyProgram(handle)
    return log.decode(), ptx.decode()


def faults(source, architecture):
    """What would make a float32 kernel slow: values pushed out of registers, and doubles."""
    log, ptx = build(source, architecture)
    frames = re.findall(r"properties for (\w+)\s+(?:ptxas +\. +)?(\d+) bytes stack frame", log)
    entries = dict(re.findall(r"\.entry (\w+)\((.*?)\n}", ptx, re.S))
    assert entries and entries.keys() <= dict(frames).keys(), log
    found = [f"{name} spills to local memory" for name, size in frames if int(size)]
    found += [f"{name} uses doubles" for name, body in entries.items() if ".f64" in body]
    found += re.findall(r".*warning.*", log)
    return [fault for fault in found if fault not in {f"{x} uses doubles" for x in USES_DOUBLES}]


@pytest.mark.parametrize(("path", "real", "constants", "architecture"), BUILDS)
def test_compiles_without_spills_or_stray_doubles(path, real, constants, architecture):
    source = program(path, real, **constants)
    if real == "float":
        assert faults(source, architecture) == []
    else:
        build(source, architecture)


def test_a_double_literal_is_noticed():
    source = 'extern "C" __global__ void scale(float* x) { x[0] = x[0] * 0.1; }'
    assert faults(source, 90) == ["scale uses doubles"]


def test_an_array_that_cannot_stay_in_registers_is_noticed():
    source = """extern "C" __global__ void pick(float* x, int i) {
      float copy[64];
      for (int k = 0; k < 64; k++) copy[k] = x[k];
      for (int k = 0; k < i; k++) copy[(int)x[k] & 63] += 1;
      x[0] = copy[i & 63];
    }"""
    assert faults(source, 90) == ["pick spills to local memory"]
