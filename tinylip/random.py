"""The engine's random state: a generator for initial weights, and a key for dropout."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tinylip_kernels import Array
from tinylip_kernels.backends import device_of, to_device

_KEY_STEP = np.uint32(0x9E3779B9)  # odd, so a key takes 2³² steps to come round again

generator = np.random.default_rng()

# One key per device, only ever changed in place: a replayed CUDA graph advances it too.
_keys: dict[str, Array] = {"cpu": generator.integers(2**32, size=2, dtype=np.uint32)}


def manual_seed(seed: int) -> None:
    """Make initial weights and dropout repeatable. They are the same on every back end."""
    seeded = np.random.default_rng(seed)
    key = seeded.integers(2**32, size=2).tolist()
    set_state({"generator": seeded.bit_generator.state, "keys": {"cpu": key}})


@contextmanager
def preserved() -> Iterator[None]:
    """Undo all seeding and drawing when the block, or the decorated function, ends or raises.

    Whatever seeds for its own purposes runs in this, so the caller's numbers stay the caller's.
    """
    state = generator.bit_generator.state
    keys = {device: key.copy() for device, key in _keys.items()}  # each stays on its device
    try:
        yield
    finally:
        _restore(state, keys)


def next_key(device: str) -> Array:
    """Two fresh uint32 on `device`."""
    _keys[device] = to_device(_keys.get(device, _keys["cpu"]), device)
    _keys[device] += _KEY_STEP
    return _keys[device].copy()


def get_state() -> dict[str, Any]:
    """The whole random state, in a form that JSON can hold."""
    keys = {device: key.tolist() for device, key in _keys.items()}
    return {"generator": generator.bit_generator.state, "keys": keys}


def set_state(state: dict[str, Any]) -> None:
    keys = {device: np.array(key, np.uint32) for device, key in state["keys"].items()}
    _restore(state["generator"], keys)


def _restore(generator_state: Any, keys: dict[str, Array]) -> None:
    generator.bit_generator.state = generator_state
    for device in keys:  # a GPU's key waits on the host until it is first used
        _keys.setdefault(device, np.zeros(2, np.uint32))
    for device, key in _keys.items():
        key[...] = to_device(keys.get(device, keys["cpu"]), device_of(key))
