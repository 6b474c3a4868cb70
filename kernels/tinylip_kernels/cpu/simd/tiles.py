"""Tiles: tuples of vectors that live in registers while a loop runs.

A tile's shape must be known when the kernel is compiled. To Numba a tuple's length is part of its
type, so a count is passed as a tuple of that length, such as FOUR = (0, 0, 0, 0). The loops in this
file then run during compilation, and leave straight code with no loop behind.
"""

from functools import partial
from typing import Any

from numba import types

from tinylip_kernels import Array

from ..runtime.jit import inline
from ..runtime.llvm import INDEX, Emitter, VectorType, nothing, primitive, vector_of

ONE, TWO, THREE, FOUR, SIX, EIGHT, NINE = ((0,) * count for count in (1, 2, 3, 4, 6, 8, 9))


def _indices(like: Any, *_: Any) -> Any:
    return types.UniTuple(types.intp, len(like))


@primitive(_indices)
def spaced(emit: Emitter, like: Any, first: Any, last: Any, step: Any) -> Any:
    """min(first + i, last)·step, for i = 0, 1, …, as many as the tuple `like` is long.

    A tile that hangs over an edge thus does the last row's work twice, and needs no special code.
    """
    counts = (emit.builder.add(first, INDEX(i)) for i in range(len(like)))
    return [emit.builder.mul(emit.minimum(count, last), step) for count in counts]


@primitive(_indices)
def look_up(emit: Emitter, numbers: Any, axis: Any, first: Any) -> Any:
    """For each n: axis[first + n] if `axis` is a table, or (first + n)·axis if it is a step."""
    builder = emit.builder
    if isinstance(axis, tuple):
        return [builder.load(emit.address(axis, (first, n), INDEX(1))) for n in numbers]
    return [builder.add(builder.mul(first, axis), builder.mul(n, axis)) for n in numbers]


@primitive(
    lambda array, at, offsets, lanes: types.UniTuple(
        VectorType(array.dtype, len(lanes)), len(offsets)
    )
)
def load_narrow(emit: Emitter, array: Any, at: Any, offsets: Any, lanes: Any) -> Any:
    """As `load_each`, with vectors as long as the tuple `lanes`."""
    return [emit.load(array, (offset, at), len(lanes)) for offset in offsets]


@primitive(lambda array, at, offsets: types.UniTuple(vector_of(array), len(offsets)))
def load_each(emit: Emitter, array: Any, at: Any, offsets: Any) -> Any:
    """The vector at array[at + offset], for each offset."""
    return [emit.load(array, (offset, at), vector_of(array[0]).lanes) for offset in offsets]


@primitive(nothing)
def store_each(emit: Emitter, array: Any, at: Any, offsets: Any, vectors: Any) -> None:
    for offset, vector in zip(offsets, vectors, strict=True):
        emit.store(array, (offset, at), vector)


@primitive(nothing)
def add_each(emit: Emitter, array: Any, at: Any, table: Any, first: Any, vectors: Any) -> None:
    """array[at + table[first + i]] += vectors[i], one after the other."""
    entries = (emit.address(table, (first, INDEX(i)), INDEX(1)) for i in range(len(vectors)))
    for offset, vector in zip(
        [emit.builder.load(entry) for entry in entries], vectors, strict=True
    ):
        old = emit.load(array, (at, offset), vector.type.count)
        emit.store(array, (at, offset), emit.builder.fadd(old, vector))


@primitive(lambda tile, *_: tile)
def add_outer(emit: Emitter, tile: Any, array: Any, at: Any, rows: Any, vectors: Any) -> Any:
    """tile[r, v] += array[at + rows[r]] · vectors[v].

    R + V loads feed R·V multiply-adds. That ratio is what lets a processor reach its peak.
    """
    sums, updated = iter(tile), []
    for row in rows:
        scalar = emit.builder.load(emit.address(array, (row, at), INDEX(1)))
        scalars = emit.splat(scalar, vectors[0].type.count)
        updated += [emit.call("fmuladd", v.type, scalars, v, next(sums)) for v in vectors]
    emit.forbid_unrolling()
    return updated


@primitive(lambda tile, *_: tile)
def add_pairs(emit: Emitter, tile: Any, array: Any, at: Any, rows: Any, vectors: Any) -> Any:
    """`add_outer` for two consecutive k at once, from one load of two neighbours in `array`.

    The even lanes take the first k and the odd lanes the second, so each row has two vectors.
    """
    lanes, sums, updated = vectors[0].type.count, iter(tile), []
    group = min(lanes, 4)  # shuffles within 16 bytes are the cheapest
    picks = [n - n % group + n % group // 2 + n % 2 * lanes for n in range(lanes)]
    halves = [emit.shuffle(vectors[0], vectors[1], [n + s for n in picks]) for s in (0, group // 2)]
    for row in rows:
        pair = emit.load(array, (row, at), 2)
        pairs = emit.shuffle(pair, pair, [0, 1] * (lanes // 2))
        updated += [emit.call("fmuladd", v.type, pairs, v, next(sums)) for v in halves]
    emit.forbid_unrolling()
    return updated


@primitive(lambda tile, _: tile)
def add_merged(emit: Emitter, tile: Any, pair_sums: Any) -> Any:
    """Add to each row of the tile its even and odd sums from `add_pairs`."""
    lanes, updated = tile[0].type.count, []
    group, half = min(lanes, 4), min(lanes, 4) // 2
    picks = [n - n % group + n % half * 2 + n % group // half * lanes for n in range(lanes)]
    for start, low, high in zip(tile, pair_sums[::2], pair_sums[1::2], strict=True):
        even, odd = (emit.shuffle(low, high, [n + shift for n in picks]) for shift in (0, 1))
        updated.append(emit.builder.fadd(start, emit.builder.fadd(even, odd)))
    return updated


@primitive(lambda array, like: types.UniTuple(vector_of(array), len(like)))
def zero_tile(emit: Emitter, _: Any, like: Any) -> Any:
    """As many vectors of zeros, in the array's dtype, as `like` is long."""
    return [emit.context.get_value_type(emit.signature.return_type.dtype)(None)] * len(like)


@primitive(lambda tile, *_: tile)
def add_picked(emit: Emitter, tile: Any, tables: Any, choices: Any, factors: Any) -> Any:
    """tile[r] += pick(tables[r], choices) · factors."""
    picks = zip((emit.pick(table, choices) for table in tables), tile, strict=True)
    updated = [emit.call("fmuladd", old.type, picked, factors, old) for picked, old in picks]
    emit.forbid_unrolling()
    return updated


@primitive(
    lambda array, at, rows, columns, _: types.UniTuple(vector_of(array), len(rows) * len(columns))
)
def load_tile(emit: Emitter, array: Any, at: Any, rows: Any, columns: Any, width: Any) -> Any:
    """The vector at array[at + row + column], for each pair. Nothing past `width` is read."""
    lanes = vector_of(array[0]).lanes

    def version(masked: bool) -> Any:
        places = _places(emit, at, rows, columns, width if masked else None)
        vectors = [emit.load(array, place, lanes, count) for place, count in places]
        return emit.context.make_tuple(emit.builder, emit.signature.return_type, vectors)

    return emit.plain_or_masked(_fits(emit, columns, lanes, width), version)


@primitive(nothing)
def store_tile(
    emit: Emitter, array: Any, at: Any, rows: Any, columns: Any, width: Any, tile: Any
) -> Any:
    """A masked store can cost ten plain ones, so only a column that crosses `width` has them."""

    def store_column(column: int, masked: bool) -> None:
        places = _places(emit, at, rows, columns[column : column + 1], width if masked else None)
        for (place, count), vector in zip(places, tile[column :: len(columns)], strict=True):
            emit.store(array, place, vector, count)

    def version(ragged: bool) -> None:
        for column in range(len(columns)):
            if ragged and column < len(columns) - 1:
                fits = _fits(emit, columns[: column + 1], tile[0].type.count, width)
                emit.plain_or_masked(fits, partial(store_column, column))
            else:
                store_column(column, ragged)

    return emit.plain_or_masked(_fits(emit, columns, tile[0].type.count, width), version)


@primitive(nothing)
def transpose_square(
    emit: Emitter, target: Any, target_at: Any, source: Any, source_at: Any, pitch: Any, count: Any
) -> None:
    """Read as many vectors as one has lanes, `pitch` apart, and write their transpose in one run.
    If there are only `count` vectors to read, the last one repeats.

    To transpose is to exchange each bit of the row number with that bit of the lane number.
    """
    builder, lanes = emit.builder, vector_of(source[0]).lanes
    numbers = (emit.minimum(INDEX(r), builder.sub(count, INDEX(1))) for r in range(lanes))
    rows = [emit.load(source, (source_at, builder.mul(pitch, r)), lanes) for r in numbers]
    for bit in (1 << n for n in range(lanes.bit_length() - 1)):
        picks = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        for r in (r for r in range(lanes) if not r & bit):
            rows[r], rows[r + bit] = [
                emit.shuffle(rows[r], rows[r + bit], [pick + shift for pick in picks])
                for shift in (0, bit)
            ]
    for r, row in enumerate(rows):
        emit.store(target, (target_at, INDEX(r * lanes)), row)


@inline
def load_strided(array: Array, at: int, pitch: int, count: Any) -> Any:
    """The vectors at array[at + i·pitch], as many as the tuple `count` is long."""
    return load_each(array, at, spaced(count, 0, len(count), pitch))


@inline
def store_strided(array: Array, at: int, pitch: int, vectors: Any) -> None:
    store_each(array, at, spaced(vectors, 0, len(vectors), pitch), vectors)


def _places(emit: Emitter, at: Any, rows: Any, columns: Any, width: Any) -> list[tuple[Any, Any]]:
    """Where each vector of a tile lies, and how many columns are left there."""
    return [
        ((at, column, row), None if width is None else emit.builder.sub(width, column))
        for row in rows
        for column in columns
    ]


def _fits(emit: Emitter, columns: Any, lanes: int, width: Any) -> Any:
    return emit.builder.icmp_signed("<=", emit.builder.add(columns[-1], INDEX(lanes)), width)
