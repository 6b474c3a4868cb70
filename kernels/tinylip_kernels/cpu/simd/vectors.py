"""Vectors for Numba: a value that fills one SIMD register, with ordinary arithmetic.

A compiler vectorises only the simplest loops by itself. With these primitives, which each emit one
or two LLVM instructions, a kernel uses vectors explicitly. A *lane* is one element of a vector.

Arrays are flat, and positions are not checked unless NUMBA_BOUNDSCHECK=1, which the tests set.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin

from tinylip_kernels import Array

from ..runtime.jit import inline
from ..runtime.llvm import (
    INDEX,
    INT32,
    Emitter,
    VectorType,
    nothing,
    primitive,
    register,
    vector_of,
)

Vector: TypeAlias = Any  # in annotations; compiled code sees a VectorType
WIDE = 4  # registers in a vector from `load_wide`

# ---- Memory


@primitive(lambda array: types.intp)
def lanes(emit: Emitter, array: Any) -> Any:
    """How many of this array's elements fill a vector."""
    return INDEX(vector_of(array[0]).lanes)


@primitive(lambda array, at: array.dtype)
def item(emit: Emitter, array: Any, at: Any) -> Any:
    """array[at], without the test for a negative index."""
    return emit.builder.load(emit.address(array, at, INDEX(1)))


@primitive(nothing)
def put(emit: Emitter, array: Any, at: Any, value: Any) -> None:
    """array[at] = value, without the test for a negative index."""
    value = emit.context.cast(emit.builder, value, emit.signature.args[2], array[0].dtype)
    emit.builder.store(value, emit.address(array, at, INDEX(1)))


@primitive(lambda array, at, count, like: vector_of(like))
def load_bytes(emit: Emitter, array: Any, at: Any, count: Any, like: Any) -> Any:
    """As `load`, for bytes, which become floats of the dtype of the array `like`."""
    result = emit.signature.return_type
    return emit.builder.uitofp(
        emit.load_up_to(array, at, result.lanes, count), emit.context.get_value_type(result)
    )


@primitive(lambda *_: types.intp)
def equal_bytes(emit: Emitter, array: Any, at: Any, count: Any, byte: Any) -> Any:
    """Bit i tells whether array[at + i] is `byte`, for i below `count`. 32 bytes are read."""
    builder, values = emit.builder, emit.load(array, at, 32)
    same = builder.icmp_signed("==", values, emit.splat(builder.trunc(byte, ir.IntType(8)), 32))
    wanted = builder.sub(builder.shl(INDEX(1), emit.minimum(count, INDEX(32))), INDEX(1))
    return builder.and_(builder.zext(builder.bitcast(same, INT32), INDEX), wanted)


@primitive(lambda bits: types.intp)
def lowest_bit(emit: Emitter, bits: Any) -> Any:
    """The number of the lowest bit that is set."""
    return emit.builder.cttz(bits, cgutils.true_bit)


@primitive(vector_of)
def load(emit: Emitter, array: Any, at: Any, count: Any) -> Any:
    """The vector at array[at]. If `count` is less than a vector, the other lanes are zero."""
    return emit.load_up_to(array, at, vector_of(array[0]).lanes, count)


@primitive(lambda array, at, count: VectorType(array.dtype, WIDE * vector_of(array).lanes))
def load_wide(emit: Emitter, array: Any, at: Any, count: Any) -> Any:
    """As `load`, but WIDE registers make one vector. An operation on it is one on each of them."""
    return emit.load_up_to(array, at, emit.signature.return_type.lanes, count)


@primitive(nothing)
def store(emit: Emitter, array: Any, at: Any, count: Any, vector: Any) -> Any:
    """Write a vector at array[at], but no more than `count` lanes of it."""
    whole = emit.builder.icmp_signed(">=", count, INDEX(vector.type.count))
    return emit.plain_or_masked(
        whole, lambda part: emit.store(array, at, vector, count if part else None)
    )


@primitive(nothing)
def copy(
    emit: Emitter, target: Any, target_at: Any, source: Any, source_at: Any, count: Any
) -> None:
    """Copy `count` elements between places that do not overlap."""
    pointers = emit.address(target, target_at, count), emit.address(source, source_at, count)
    cgutils.raw_memcpy(emit.builder, *pointers, count, target[0].dtype.bitwidth // 8)


@primitive(nothing)
def clear(emit: Emitter, array: Any, at: Any, count: Any) -> None:
    """Set `count` elements to zero."""
    size = emit.builder.mul(count, INDEX(array[0].dtype.bitwidth // 8))
    cgutils.memset(emit.builder, emit.address(array, at, count), size, 0)


@inline
def add_onto(target: Array, target_at: int, source: Array, source_at: int, count: int) -> None:
    """target[target_at:][:count] += source[source_at:][:count]."""
    step, done = lanes(target), 0
    while done + step <= count:
        total = load(target, target_at + done, step) + load(source, source_at + done, step)
        store(target, target_at + done, step, total)
        done += step
    for i in range(done, done + (count & (step - 1))):  # the last count % step elements
        put(target, target_at + i, item(target, target_at + i) + item(source, source_at + i))


@primitive(nothing)
def prefetch(emit: Emitter, array: Any, at: Any) -> None:
    """Have array[at] brought into the L2 cache, without waiting for it. Any position is safe."""
    pointer = emit.builder.bitcast(emit.address(array, at, INDEX(0)), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(emit.builder.module, kind, "llvm.prefetch.p0")
    emit.builder.call(function, [pointer, INT32(0), INT32(2), INT32(1)])  # read, L2, data


@primitive(nothing)
def no_unroll(emit: Emitter) -> None:
    """Keep the compiler from unrolling this loop, which is too short to gain from it."""
    emit.forbid_unrolling()


# ---- Arithmetic


@primitive(vector_of)
def splat(emit: Emitter, like: Any, scalar: Any) -> Any:
    """A vector of the array's dtype, with `scalar` in every lane."""
    return emit.as_vector(scalar, emit.signature.args[1], emit.signature.return_type)


def _select_type(mask: VectorType, *options: Any) -> VectorType:
    vectors = [option for option in options if isinstance(option, VectorType)]
    return vectors[0] if vectors else VectorType(types.int32, mask.lanes)


@primitive(_select_type)
def select(emit: Emitter, mask: Any, yes: Any, no: Any) -> Any:
    """`yes` where the mask holds, `no` elsewhere. Two plain integers make a vector of int32."""
    kinds, result = emit.signature.args, emit.signature.return_type
    return emit.builder.select(
        mask, emit.as_vector(yes, kinds[1], result), emit.as_vector(no, kinds[2], result)
    )


@primitive(lambda table, _: table)
def pick(emit: Emitter, table: Any, choices: Any) -> Any:
    """A permutation of lanes: result[i] = table[choices[i]]. The choices are whole floats."""
    return emit.pick(table, choices)


@primitive(lambda numbers, _: numbers)
def add_as_integers(emit: Emitter, numbers: Any, floats: Any) -> Any:
    """numbers + int(floats), for a vector of integers and one of floats."""
    return emit.builder.add(numbers, emit.builder.fptosi(floats, numbers.type))


@primitive(lambda a, b: types.UniTuple(a, 2))
def interleave(emit: Emitter, a: Any, b: Any) -> Any:
    """a₀ b₀ a₁ b₁ …, as two vectors."""
    count = a.type.count
    order = [lane + side for lane in range(count) for side in (0, count)]
    return [emit.shuffle(a, b, order[:count]), emit.shuffle(a, b, order[count:])]


@primitive(lambda x: x.dtype)
def lane_sum(emit: Emitter, x: Any) -> Any:
    return emit.reduce(x, emit.builder.fadd)


@primitive(lambda x: x.dtype)
def lane_max(emit: Emitter, x: Any) -> Any:
    builder = emit.builder
    return emit.reduce(x, lambda a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@primitive(lambda x: x)
def sqrt(emit: Emitter, x: Any) -> Any:
    return emit.call("sqrt", x.type, x)


@primitive(lambda x: x)
def absolute(emit: Emitter, x: Any) -> Any:
    return emit.call("fabs", x.type, x)


@primitive(lambda x: x)
def nearest_integer(emit: Emitter, x: Any) -> Any:
    return emit.call("rint", x.type, x)


@primitive(lambda n: n)
def power_of_two(emit: Emitter, n: Any) -> Any:
    """2ⁿ for whole n in the normal range, by writing n into a float's exponent bits."""
    builder, vector = emit.builder, emit.signature.return_type
    bits = vector.dtype.bitwidth
    mantissa, bias = (23, 127) if bits == 32 else (52, 1023)
    # Adding 2^mantissa leaves the whole number n + bias in the lowest bits.
    shifted = builder.fadd(n, n.type([float(2**mantissa + bias)] * vector.lanes))
    integers = ir.VectorType(ir.IntType(bits), vector.lanes)
    exponent = builder.shl(builder.bitcast(shifted, integers), integers([mantissa] * vector.lanes))
    return builder.bitcast(exponent, n.type)


@primitive(lambda x: types.boolean)
def is_float32(emit: Emitter, x: Any) -> Any:
    """Whether a vector holds float32. It is known when compiling, so a test on it is free."""
    return cgutils.true_bit if emit.signature.args[0].dtype.bitwidth == 32 else cgutils.false_bit


def _define_operator(function: Any, emit: Callable[..., Any], gives_mask: bool = False) -> None:
    def typer(*kinds: Any) -> Any:
        vector = next((kind for kind in kinds if isinstance(kind, VectorType)), None)
        if vector is None:
            return None
        return (VectorType(types.boolean, vector.lanes) if gives_mask else vector)(*kinds)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder, signature)
        vector = next(kind for kind in signature.args if isinstance(kind, VectorType))
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(emitter.as_vector(value, kind, vector) for value, kind in pairs))

    register(function, typer, lower, VectorType, VectorType)
    lower_builtin(function, VectorType, types.Number)(lower)
    lower_builtin(function, types.Number, VectorType)(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # "contract" lets a·b + c become one instruction. Nothing else is relaxed, so NaN behaves.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _arithmetic(_instruction))
    _define_operator(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
_define_operator(operator.or_, lambda builder, a, b: builder.or_(a, b))
_define_operator(operator.lt, lambda builder, a, b: builder.fcmp_ordered("<", a, b), True)
_define_operator(operator.le, lambda builder, a, b: builder.fcmp_ordered("<=", a, b), True)
_define_operator(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), True)
_define_operator(operator.ne, lambda builder, a, b: builder.fcmp_unordered("!=", a, b), True)
