"""What threads need in compiled code: atomic integers, ways to wait, and calls to hand over."""

import sys
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .jit import cpu_features
from .llvm import INDEX, INT32, Emitter, nothing, primitive

_LOCK = ir.IntType(8).as_pointer()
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
        _call(emit, "llvm.x86.sse2.pause", ir.VoidType())


@primitive(nothing)
def yield_core(emit: Emitter) -> None:
    """Let another thread run on this core, if one is waiting to."""
    _call(emit, "SwitchToThread" if sys.platform == "win32" else "sched_yield", INT32)


# Python's own locks, through its C API. They need no GIL, and are the same on every system.


@primitive(lambda *_: types.intp)
def new_lock(emit: Emitter) -> Any:
    return emit.builder.ptrtoint(_call(emit, "PyThread_allocate_lock", _LOCK), INDEX)


@primitive(nothing)
def acquire(emit: Emitter, lock: Any) -> None:
    """Sleep until the lock is free, and take it."""
    _call(emit, "PyThread_acquire_lock", INT32, emit.builder.inttoptr(lock, _LOCK), INT32(1))


@primitive(nothing)
def release(emit: Emitter, lock: Any) -> None:
    _call(emit, "PyThread_release_lock", ir.VoidType(), emit.builder.inttoptr(lock, _LOCK))


@primitive(nothing)
def free_lock(emit: Emitter, lock: Any) -> None:
    _call(emit, "PyThread_free_lock", ir.VoidType(), emit.builder.inttoptr(lock, _LOCK))


def _call(emit: Emitter, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(emit.builder.module, kind, name)
    return emit.builder.call(function, arguments)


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
