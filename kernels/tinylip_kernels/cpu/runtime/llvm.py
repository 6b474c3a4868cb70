"""The bridge to LLVM: a vector type for Numba, and a short way to define operations on it."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from .jit import vector_bytes

INDEX, INT32 = ir.IntType(64), ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype} x {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


class Emitter:
    """Writes LLVM instructions into the function that Numba is compiling."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.signature = context, builder, signature

    def address(self, array: Any, at: Any, count: Any) -> Any:
        """A pointer to array[at], of which `count` elements will be used.

        `array` is a (type, value) pair. `at` is an index, or a tuple of indices to add up.
        """
        builder, fields = self.builder, self.context.make_array(array[0])
        fields = fields(self.context, builder, array[1])
        parts = at if isinstance(at, tuple) else (at,)
        if self.context.enable_boundscheck:
            first = reduce(builder.add, parts)
            before = builder.icmp_signed("<", first, INDEX(0))
            after = builder.icmp_signed(">", builder.add(first, count), fields.nitems)
            any_used = builder.icmp_signed("!=", count, INDEX(0))
            with builder.if_then(builder.and_(any_used, builder.or_(before, after))):
                self.context.call_conv.return_user_exc(builder, IndexError, ("out of bounds",))
        pointer = fields.data
        for part in parts:  # one step each, so that a loop can hoist the steps that stay fixed
            pointer = builder.gep(pointer, [part])
        return pointer

    def splat(self, scalar: Any, lanes: int) -> Any:
        """A vector with `scalar` in every lane."""
        undefined = ir.VectorType(scalar.type, lanes)(ir.Undefined)
        first = self.builder.insert_element(undefined, scalar, INT32(0))
        return self.builder.shuffle_vector(first, undefined, ir.VectorType(INT32, lanes)(None))

    def as_vector(self, value: Any, kind: Any, vector: VectorType) -> Any:
        """A scalar takes the vector's own dtype, so `0.5 * x` does not widen float32."""
        if isinstance(kind, VectorType):
            return value
        return self.splat(self.context.cast(self.builder, value, kind, vector.dtype), vector.lanes)

    def load(self, array: Any, at: Any, lanes: int, count: Any = None) -> Any:
        """A whole vector, or its first `count` lanes and zeros."""
        pointer, mask = self._access(array, at, lanes, count)
        if mask is None:
            return self.builder.load(pointer, align=1)
        vector = pointer.type.pointee
        return self.call("masked.load", vector, pointer, INT32(1), mask, vector(None))

    def load_up_to(self, array: Any, at: Any, lanes: int, count: Any) -> Any:
        whole = self.builder.icmp_signed(">=", count, INDEX(lanes))
        return self.plain_or_masked(
            whole, lambda part: self.load(array, at, lanes, count if part else None)
        )

    def store(self, array: Any, at: Any, value: Any, count: Any = None) -> None:
        pointer, mask = self._access(array, at, value.type.count, count)
        if value.type != pointer.type.pointee:
            value = self.builder.trunc(value, pointer.type.pointee)  # int32 winners into bytes
        if mask is None:
            self.builder.store(value, pointer, align=1)
        else:
            self.call("masked.store", ir.VoidType(), value, pointer, INT32(1), mask)

    def plain_or_masked(self, whole: Any, emit: Callable[[bool], Any]) -> Any:
        """`emit(masked=False)` if `whole`, else `emit(masked=True)`. Masks can be slow."""
        results = []
        with self.builder.if_else(whole, likely=True) as branches:
            for branch, masked in zip(branches, (False, True), strict=True):
                with branch:
                    results.append((emit(masked), self.builder.block))
        if results[0][0] is None:
            return self.context.get_dummy_value()
        merged = self.builder.phi(results[0][0].type)
        for result in results:
            merged.add_incoming(*result)
        return merged

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call an LLVM built-in, whose full name includes the type of its vectors."""
        vector = result if isinstance(result, ir.VectorType) else arguments[0].type
        suffix = f"v{vector.count}{vector.element.intrinsic_name}" + ".p0" * ("masked" in name)
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(
            self.builder.module, kind, f"llvm.{name}.{suffix}"
        )
        return self.builder.call(function, arguments)

    def forbid_unrolling(self) -> None:
        """Unrolling a loop that already fills the registers only makes it spill. LLVM leaves alone
        any loop with a "convergent" call in it, and this one is empty."""
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        self.builder.call(nothing, [], attrs=["convergent", "nounwind"])

    def shuffle(self, a: Any, b: Any, picks: Sequence[int]) -> Any:
        """The chosen lanes of `a` and `b`, which are numbered in that order."""
        return self.builder.shuffle_vector(a, b, ir.VectorType(INT32, len(picks))(list(picks)))

    def pick(self, table: Any, choices: Any) -> Any:
        """result[i] = table[int(choices[i])]. LLVM makes one permute instruction of all this."""
        builder, count = self.builder, choices.type.count
        integer = INT32 if isinstance(choices.type.element, ir.FloatType) else INDEX
        numbers = builder.fptosi(choices, ir.VectorType(integer, count))
        picked = ir.VectorType(table.type.element, count)(ir.Undefined)
        for lane in map(INT32, range(count)):
            entry = builder.extract_element(table, builder.extract_element(numbers, lane))
            picked = builder.insert_element(picked, entry, lane)
        return picked

    def reduce(self, vector: Any, combine: Callable[[Any, Any], Any]) -> Any:
        """Fold a vector in half until one lane is left."""
        while (half := vector.type.count // 2) >= 1:
            halves = (self.shuffle(vector, vector, range(at, at + half)) for at in (0, half))
            vector = combine(*halves)
        return self.builder.extract_element(vector, INT32(0))

    def minimum(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def _access(self, array: Any, at: Any, lanes: int, count: Any) -> tuple[Any, Any]:
        used = INDEX(lanes) if count is None else self.minimum(count, INDEX(lanes))
        pointer = self.address(array, at, used)
        pointer = self.builder.bitcast(
            pointer, ir.VectorType(pointer.type.pointee, lanes).as_pointer()
        )
        if count is None:
            return pointer, None
        limit = self.splat(self.builder.trunc(used, INT32), lanes)
        return pointer, self.builder.icmp_signed("<", limit.type(list(range(lanes))), limit)


def primitive(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Define an operation by its result's type, and by `emit(emitter, *LLVM values)`.

    Integers arrive as 64 bits, tuples as lists, and arrays as (type, value) pairs.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def name_only(*arguments: Any) -> Any:
            raise TypeError(f"{emit.__name__} exists only in compiled code")

        def typer(*kinds: Any) -> Any:
            return result(*kinds)(*(types.intp if _is_integer(k) else k for k in kinds))

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            arguments = [
                (kind, value)
                if isinstance(kind, types.Array)
                else cgutils.unpack_tuple(builder, value, len(kind))
                if isinstance(kind, types.BaseTuple)
                else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            value = emit(Emitter(context, builder, signature), *arguments)
            if isinstance(value, list):
                return context.make_tuple(builder, signature.return_type, value)
            return context.get_dummy_value() if value is None else value

        name_only.__name__ = name_only.__qualname__ = emit.__name__
        name_only.__doc__ = emit.__doc__
        register(name_only, typer, lower, types.VarArg(types.Any))
        return name_only

    return define


def register(function: Any, typer: Callable[..., Any], lower: Any, *kinds: Any) -> None:
    """Teach Numba a function: `typer` gives its signature, and `lower` its instructions."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, _: Any) -> Any:
            return typer(*arguments)

    infer_global(function, types.Function(Template))
    lower_builtin(function, *kinds)(lower)


def _is_integer(kind: Any) -> bool:
    return isinstance(kind, types.Integer)


def vector_of(array: Any, *_: Any) -> VectorType:
    return VectorType(array.dtype, 8 * vector_bytes() // array.dtype.bitwidth)


def nothing(*_: Any) -> Any:
    return types.none
