"""What threads need from LLVM: atomic integers, and a way to hand each other a compiled call."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import cpu_features
from .llvm import INDEX, Emitter, nothing, primitive

_TASK = ir.FunctionType(ir.IntType(1), [INDEX] * 3)  # (arguments' address, task, worker) → failed


@primitive(lambda *_: types.intp)
def atomic_read(emit: Emitter, array: Any, at: Any) -> Any:
    return emit.builder.load_atomic(emit.address(array, at, INDEX(1)), "acquire", 8)


@primitive(nothing)
def atomic_write(emit: Emitter, array: Any, at: Any, value: Any) -> None:
    emit.builder.store_atomic(value, emit.address(array, at, INDEX(1)), "release", 8)


@primitive(lambda *_: types.intp)
def atomic_add(emit: Emitter, array: Any, at: Any, amount: Any) -> Any:
    """Add to array[at], and return what it held before."""
    return emit.builder.atomic_rmw("add", emit.address(array, at, INDEX(1)), amount, "acq_rel")


@primitive(nothing)
def pause(emit: Emitter) -> None:
    """Tell an x86 core that this is a waiting loop, so that it spares its sibling thread."""
    if "sse2" in cpu_features():
        kind, name = ir.FunctionType(ir.VoidType(), []), "llvm.x86.sse2.pause"
        emit.builder.call(cgutils.get_or_insert_function(emit.builder.module, kind, name), [])


@primitive(lambda *_: types.UniTuple(types.intp, 2))
def package(emit: Emitter, _: Any, arguments: Any) -> Any:
    """A call to a routine as two addresses, for `call_task`. Valid until the caller returns."""
    context, builder, (routine, kinds) = emit.context, emit.builder, emit.signature.args
    signature = routine.get_call_type(context.typing_context, (types.intp, types.intp, *kinds), {})
    compiled = routine.dispatcher.overloads[signature.args]
    context.add_linking_libs([compiled.library])
    stored = cgutils.alloca_once_value(builder, context.make_tuple(builder, kinds, arguments))

    function = ir.Function(builder.module, _TASK, builder.module.get_unique_name("task"))
    function.linkage = "internal"
    inner, (address, task, worker) = ir.IRBuilder(function.append_basic_block()), function.args
    unpacked = cgutils.unpack_tuple(
        inner, inner.load(inner.inttoptr(address, stored.type)), len(kinds)
    )
    status, _ = context.call_internal_no_propagate(
        inner, compiled.fndesc, signature, [task, worker, *unpacked]
    )
    inner.ret(status.is_error)
    return [builder.ptrtoint(function, INDEX), builder.ptrtoint(stored, INDEX)]


@primitive(lambda *_: types.boolean)
def call_task(emit: Emitter, function: Any, arguments: Any, task: Any, worker: Any) -> Any:
    """Run one task of a packaged call. True if it raised an error."""
    pointer = emit.builder.inttoptr(function, _TASK.as_pointer())
    return emit.builder.call(pointer, [arguments, task, worker])
