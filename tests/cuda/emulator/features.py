"""What the stand-in offers: the ufuncs, functions and methods that CuPy is known to share with
NumPy, and the arguments that both take in the same place. All else is refused.

Each lambda is there for its signature alone. `test_stand_in.py` checks them against CuPy's.
"""

# fmt: off
UFUNCS = {
    "absolute", "add", "bitwise_and", "bitwise_or", "bitwise_xor", "ceil", "cos", "divide", "equal",
    "exp", "floor", "floor_divide", "greater", "greater_equal", "invert", "isfinite", "isinf",
    "isnan", "less", "less_equal", "log", "log1p", "logical_and", "logical_not", "logical_or",
    "matmul", "maximum", "minimum", "multiply", "negative", "not_equal", "power", "remainder",
    "reciprocal", "rint", "sign", "sin", "sqrt", "square", "subtract", "tanh",
}
# fmt: on
UFUNC_KEYWORDS = {"casting", "dtype"}  # besides `out`
ATTRIBUTES = {"dtype", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
FLAGS = {"c_contiguous", "f_contiguous"}

FUNCTIONS = {
    "argmax": lambda a, axis=None, *, keepdims=False: ...,
    "argsort": lambda a, axis=-1: ...,
    "broadcast_to": lambda array, shape: ...,
    "clip": lambda a, a_min, a_max: ...,
    "concatenate": lambda arrays, /, axis=0, *, dtype=None: ...,
    "cumsum": lambda a, axis=None, dtype=None: ...,
    "empty_like": lambda a, /, dtype=None, order="K", *, shape=None: ...,
    "expand_dims": lambda a, axis: ...,
    "flip": lambda a, /, axis=None: ...,
    "full_like": lambda a, fill_value, dtype=None, order="K", *, shape=None: ...,
    "mean": lambda a, axis=None, dtype=None, *, keepdims=False: ...,
    "moveaxis": lambda a, source, destination: ...,
    "ones_like": lambda a, dtype=None, order="K", *, shape=None: ...,
    "shape": lambda a: ...,
    "stack": lambda arrays, /, axis=0, *, dtype=None: ...,
    "sum": lambda a, axis=None, dtype=None, *, keepdims=False: ...,
    "take_along_axis": lambda a, /, indices, axis: ...,
    "where": lambda condition, x, y, /: ...,
    "zeros_like": lambda a, dtype=None, order="K", *, shape=None: ...,
}
METHODS = {
    **dict.fromkeys(
        ["all", "any", "argmax", "argmin", "max", "min"],
        lambda self, axis=None, *, keepdims=False: ...,
    ),
    **dict.fromkeys(["mean", "sum"], lambda self, axis=None, dtype=None, *, keepdims=False: ...),
    **dict.fromkeys(
        ["std", "var"], lambda self, axis=None, dtype=None, *, ddof=0, keepdims=False: ...
    ),
    "astype": lambda self, dtype, order="K", *, copy=True: ...,
    "clip": lambda self, min=None, max=None: ...,
    "copy": lambda self, order="C": ...,
    "cumsum": lambda self, axis=None, dtype=None: ...,
    "ravel": lambda self, order="C": ...,
    "reshape": lambda self, *shape, order="C": ...,
    "squeeze": lambda self, axis=None: ...,
    "swapaxes": lambda self, axis1, axis2, /: ...,
    "take": lambda self, indices, axis=None: ...,
    "transpose": lambda self, *axes: ...,
    "view": lambda self, dtype=None: ...,
}
