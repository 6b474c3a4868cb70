"""`capture`: replay a whole training step on the GPU with one launch.

A small model's step is some fifty kernels of a few microseconds each, and Python takes longer to
launch one than the GPU takes to run it. A CUDA graph records those launches once. A replay repeats
them on the same memory, with none of the Python in between.
"""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary, ref

import numpy as np

from tinylip.autograd import Grads, Observer, Settings, clock, observers, recording
from tinylip.tensor import Tensor
from tinylip_kernels import Array
from tinylip_kernels.backends import device_of, is_readable, load, to_device
from tinylip_kernels.scopes import Scope

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_MAX_GRAPHS = 16  # each holds the memory of a whole step
_NO_TRANSFERS = (
    "This step was being recorded as a CUDA graph, so it cannot read a value from the GPU or send "
    "one to it. Pass data as arguments, and call .item() on the results."
)


def capture(step: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make `step` replay as a CUDA graph whenever one of its arguments is on the GPU.

        @tl.capture
        def step(clips, labels):
            optimizer.zero_grad()
            loss = ops.cross_entropy(model(clips), labels)
            loss.backward()
            optimizer.step()
            return loss

    For each set of argument shapes, the first call runs as usual, the second is recorded, and the
    rest are replayed. Results are constants, with memory of their own. On the CPU it just runs.

    A replay runs no Python. It follows its arguments, the model and the learning rate, but any
    other Python value that `step` reads stays as it was when recorded.
    """
    cache: dict[Hashable, _Watch | _Replay] = {}

    @wraps(step)
    def captured(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        arrays: list[Array] = []
        _map_arrays(arrays.append, (args, kwargs))
        on_gpu = [array for array in arrays if device_of(array) == "cuda"]
        # A profiler has to see each op. Inside another captured step, that one records this one.
        if not on_gpu or observers.get() or not is_readable(on_gpu[0]):
            return step(*args, **kwargs)

        key = _signature((args, kwargs, recording.get()))
        entry = cache.pop(key, None)  # and put back below, so the oldest entry is the first
        if isinstance(entry, _Watch):
            entry = _Replay(step, (args, kwargs), warm_up=entry)
        if isinstance(entry, _Replay) and entry.is_current():
            result = entry(arrays)
        else:  # an ordinary run compiles the kernels, and lets the optimizer make its state
            entry = _Watch()
            result = entry.run(step, _map_arrays(lambda x: to_device(x, "cuda"), (args, kwargs)))
        cache[key] = entry
        if len(cache) > _MAX_GRAPHS:
            del cache[next(iter(cache))]
        return result  # type: ignore[no-any-return]

    return captured


class _Watch(Observer):
    """Runs a step, and notes the tensors and modules that it uses but did not create."""

    def __init__(self, earlier: "_Watch | None" = None) -> None:
        # These three are keyed by id().
        self.made: WeakValueDictionary[int, Array] = WeakValueDictionary()  # by the step's ops
        self.used: WeakValueDictionary[int, Tensor] = WeakValueDictionary()  # from outside it
        self.differentiated: set[int] = set()  # the leaves that got a gradient
        self.modules: list[Any] = []
        self.carried: list[ref[Array]] = []  # made by the earlier step, and read by this one
        self._earlier = earlier

    def run(self, step: Callable[..., Any], arguments: Any) -> Any:
        with Scope(observers, (self,)):
            return _map_arrays(lambda array: array, step(*arguments[0], **arguments[1]))

    def forward(
        self, name: str, inputs: tuple[Tensor, ...], output: Tensor, settings: Settings
    ) -> None:
        for x in inputs:
            if id(x.data) not in self.made:
                self.used[id(x)] = x
            if self._earlier and id(x.data) in self._earlier.made:
                self.carried.append(ref(x.data))
        if all(output.data is not x.data for x in inputs):
            self.made[id(output.data)] = output.data

    def before_call(self, module: object) -> None:
        self.modules.append(module)

    def before_assign(self, leaf: Tensor) -> None:
        self.used[id(leaf)] = leaf

    def backward(self, output: Tensor, grad: Tensor, input_grads: Grads) -> None:
        assert output.node is not None
        for x, share in zip(output.node.inputs, input_grads, strict=False):
            if share is not None and x.node is None and id(x) not in self.differentiated:
                self.differentiated.add(id(x))
                if self._earlier and x.grad is not None:
                    self.carried.append(ref(x.grad.data))


class _Replay:
    """One recorded step: its graph, the memory for its arguments, and the tensors that it uses."""

    def __init__(self, step: Callable[..., Any], arguments: Any, warm_up: _Watch) -> None:
        self._inputs: list[Array] = []
        arguments = _map_arrays(self._new_input, arguments)
        watch, start = _Watch(warm_up), next(clock)
        try:
            self._graph = load("cuda").Graph(lambda: watch.run(step, arguments))
        except RuntimeError as error:
            if "captur" in str(error):  # CUDA calls recording "stream capture"
                error.add_note(_NO_TRANSFERS)
            raise
        if any(array() is None for array in watch.carried):
            raise RuntimeError(
                "a captured step replaced a tensor that the step before had left, which a replay "
                "cannot do. Call zero_grad() in every step, and carry other values as arguments "
                "and results, or update them with assign()"
            )
        used = list(watch.used.values())  # those that outlive the step, such as its parameters
        self._tensor_states = [(x, x.data, x.requires_grad) for x in used]
        self._modes = [(module, module.training) for module in watch.modules]
        self._carried = [array() for array in watch.carried]  # a graph keeps no memory alive
        self._grads = [(x, x.grad) for x in used if id(x) in watch.differentiated]
        self._written = [x for x in used if x.storage.last_write > start]

    def _new_input(self, array: Array) -> Array:
        self._inputs.append(to_device(array, "cuda").copy())
        return self._inputs[-1]

    def is_current(self) -> bool:
        """False once the model is moved, frozen or switched to eval, or its optimizer is gone."""
        return (
            all(
                x.data is data and x.requires_grad == wanted
                for x, data, wanted in self._tensor_states
            )
            and all(module.training == training for module, training in self._modes)
            and self._graph.is_intact()
        )

    def __call__(self, arrays: list[Array]) -> Any:
        for buffer, array in zip(self._inputs, arrays, strict=True):
            buffer[...] = to_device(array, "cuda")
        self._graph.replay()
        for x, grad in self._grads:
            x.grad = grad
        now = next(clock)
        for x in self._written:
            x.storage.last_write = now
        return _map_arrays(lambda array: array.copy(), self._graph.result)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "__cuda_array_interface__")


def _map_arrays(function: Callable[[Array], Any], value: Any) -> Any:
    """`value`, with `function` applied to each array in it. Tensors come out as constants."""
    if isinstance(value, Tensor):
        return Tensor.wrap(function(value.data))
    if isinstance(value, dict):
        return {name: _map_arrays(function, x) for name, x in value.items()}
    if isinstance(value, tuple | list):
        build = getattr(value, "_make", type(value))  # a named tuple is built by `_make`
        return build([_map_arrays(function, x) for x in value])
    return function(value) if _is_array(value) else value


def _signature(value: Any) -> tuple[Any, ...]:
    """The cache key of a graph: everything about the arguments except the values in arrays."""
    if isinstance(value, Tensor) and value.requires_grad:
        raise ValueError("an argument of a captured step cannot require a gradient: detach() it")
    if isinstance(value, Tensor) or _is_array(value):
        return type(value), value.shape, value.dtype
    if isinstance(value, dict):
        return tuple((name, _signature(x)) for name, x in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(_signature, value))
    return type(value), value
