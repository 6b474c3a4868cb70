"""This process's resident memory, in bytes. Only Linux can reset the peak; elsewhere it is None."""

import ctypes
import gc
import re
from pathlib import Path

from tinylip_kernels.buffers import release_memory

STATUS, RESET = Path("/proc/self/status"), Path("/proc/self/clear_refs")


def reset_peak() -> int | None:
    """Return freed memory to the system, reset the peak, and return what is still resident."""
    gc.collect()
    release_memory()
    if hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
    try:
        RESET.write_text("5")  # resets VmHWM, the peak: see `man proc`
    except OSError:
        return None
    return _read("VmRSS")


def peak_above(baseline: int | None) -> int | None:
    return None if baseline is None else max(_read("VmHWM") - baseline, 0)


def _read(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+) kB", STATUS.read_text())[0])
