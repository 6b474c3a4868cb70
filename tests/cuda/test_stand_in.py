"""The stand-in is as strict as CuPy.

On the emulator, the tables here test the stand-in. On a GPU, CuPy runs them, which tests the
tables. Each entry is Python, in which `x` is a (2, 3, 4) device array and `rows` is [0, 0].
"""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest

from tinylip_kernels import cuda
from tinylip_kernels.cuda.device import cupy

from . import emulator
from .emulator import features

REFUSED_THOUGH_NUMPY_TAKES_IT = [
    "x + np.ones(4)",
    "x + [1, 2, 3, 4]",
    "np.asarray(x)",
    "np.add.at(x, (rows,), 1)",
    "np.add.at(x, [0, 0], 1)",
    "np.add(x, x, order='F')",
    "np.concatenate([x[0, 0], np.ones(3)])",
    "np.concatenate([x[0, 0], [1.0]])",
    "np.stack([x[0, 0, 0], 1.0])",
    "np.where(True, x, x)",
    "np.where(x > 0, [1.0], x)",
    "np.full_like(x, [1, 2, 3, 4])",
    "np.clip(x, min=0)",
    "np.argsort(x, stable=True)",
    "np.take_along_axis(x[0, 0], rows)",
    "x[0, 0] = np.ones(4)",
    "x[0, 0] = [1, 2, 3, 4]",
    "x.sum(where=x > 0)",
    "x.var(mean=x.mean())",
    "x.astype('f8', casting='safe')",
    "x.take(rows, mode='clip')",
    "x.item(0)",
    "x.flags.writeable",
]
TRUE_OF_CUPY = [
    "x.fill(-0.0); assert not np.signbit(x.get()).any()",
    "x[...] = -0.0; assert not np.signbit(x.get()).any()",
    "assert not np.signbit(cupy().asarray(np.array(-0.0)).get())",
    "x[0, 0, 0].fill(7); assert x.get()[0, 0, 0] == 7",
    "np.add.at(x, rows, 1); assert x.get()[0, 0, 0] == 3",
    "x[[0]] = np.zeros(4); assert not x[0].any()",
    "assert x[0].base is x.T[1:].base is x and x.base is None",
    "assert x[rows].base is not x and x[x > 0].base is not x and x.T.ravel().base is not x",
    "copy.copy(x).fill(0); assert x.all()",
    "assert (pickle.loads(pickle.dumps(x)) == x).all()",
    "assert f'{x[0, 0, 0]:.1f}' == '1.0'",
    "assert x.reshape(np.array([6, 4])).shape == (6, 4)",
    "assert (x.T * 2).flags.c_contiguous and np.concatenate([x.T, x.T]).flags.c_contiguous",
    "assert x.swapaxes(0, 1).astype('f4').swapaxes(0, 1).flags.c_contiguous",
    "assert np.zeros_like(x.swapaxes(0, 1)).swapaxes(0, 1).flags.c_contiguous",
    "assert x.T.sum(0).flags.f_contiguous and x.T.copy().flags.c_contiguous",
]
CANNOT_BE_RECORDED = [
    "bool(x[0, 0, 0])",
    "x[x > 0]",
    "x[[0]]",
    "x.take([0])",
    "x[True]",
    "x[rows] = np.ones(4)",
    "np.stack([x] * 9)",
]
# CuPy would give another result than NumPy, and say nothing. So the stand-in raises an error.
QUIETLY_DIFFERENT = [
    "x[rows + 2]",
    "np.zeros_like(x, shape=())",
    "np.zeros_like(x, shape=[])",
    "np.broadcast_to(x, (-1, 2, 3, 4))",
    "x // 0.1",
    "x % np.inf",
]


def names():
    arrays = {"x": np.arange(1.0, 25.0).reshape(2, 3, 4), "rows": np.array([0, 0])}
    return {"copy": copy, "cupy": cupy, "np": np, "pickle": pickle} | arrays


def on_device(names):
    return names | {name: cuda.upload(names[name]) for name in ("x", "rows")}


@pytest.mark.cuda
@pytest.mark.parametrize("code", REFUSED_THOUGH_NUMPY_TAKES_IT)
def test_what_cupy_refuses_is_refused(code):
    exec(code, names())
    with pytest.raises((AttributeError, TypeError, ValueError)):
        exec(code, on_device(names()))


@pytest.mark.cuda
@pytest.mark.parametrize("code", TRUE_OF_CUPY)
def test_what_cupy_does_is_done(code):
    exec(code, on_device(names()))


@pytest.mark.cuda
@pytest.mark.parametrize("code", CANNOT_BE_RECORDED)
def test_what_cannot_be_recorded_is_refused(code):
    known = on_device(names())
    exec(code, known)
    with pytest.raises(RuntimeError, match="captur"):
        cuda.Graph(lambda: exec(code, known))


@pytest.mark.cuda
@pytest.mark.emulated
@pytest.mark.parametrize("code", ["x[0] @ x[0].T", "np.argsort(x)"])
def test_calls_into_other_libraries_cannot_be_recorded(code):
    known = on_device(names())
    with pytest.raises(RuntimeError, match="captur"):
        cuda.Graph(lambda: exec(code, known))


@pytest.mark.cuda
@pytest.mark.emulated
@pytest.mark.parametrize("code", [*QUIETLY_DIFFERENT, "np.median(x)"])
def test_what_differs_quietly_or_is_not_known_to_work_is_refused(code):
    with pytest.raises((AssertionError, TypeError), match="CuPy"):
        exec(code, on_device(names()))


@pytest.mark.cuda
def test_the_stand_in_offers_no_name_and_no_argument_that_cupy_lacks():
    real = pytest.importorskip("cupy")
    offered = [
        (real, features.UFUNCS | {*emulator.__all__} - {"KernelFault"}),
        (real.ndarray, features.ATTRIBUTES),
        (real.cuda, vars(emulator.cuda)),
        (real.cuda.runtime, vars(emulator.cuda.runtime)),
    ]
    assert [name for owner, wanted in offered for name in wanted if not hasattr(owner, name)] == []

    for owner, signatures in (real, features.FUNCTIONS), (real.ndarray, features.METHODS):
        for name, signature in signatures.items():
            theirs = parameter_names(getattr(owner, name))
            for place, ours in enumerate(inspect.signature(signature).parameters.values()):
                if ours.kind is ours.POSITIONAL_OR_KEYWORD:
                    assert theirs[place] == ours.name, name
                elif ours.kind is ours.KEYWORD_ONLY:
                    assert ours.name in theirs, name


def parameter_names(function):
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # a compiled method gives its signature in its docstring
        listed = re.search(r"\((.*?)\)", function.__doc__)[1]
        return [parameter.partition("=")[0].split()[-1] for parameter in listed.split(",")]
