"""The inner loops of tinylip: arrays in, arrays out.

`reference` (NumPy), `cpu` (Numba) and `cuda` (CUDA C++) have the same functions.
The reference says what each function means. The other two make it fast.
"""

from typing import Any, TypeAlias

import numpy as np

# CuPy's arrays have NumPy's interface, so one annotation stands for both.
Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
