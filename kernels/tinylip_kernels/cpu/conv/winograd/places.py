"""Between tiles and row-major order. In scratch, tiles are a matrix with a row for each output."""

import numpy as np

from tinylip_kernels import Array

from ...dense.gemm import Matrix
from ...pool import pool_members
from ...runtime.jit import inline, routine
from ...simd.vectors import item, keep_rolled, lanes, load, store
from .tiling import Tiling


@inline
def store_tiles(
    target: tuple[Array, Array, int, bool],
    tiles: Matrix,
    tiling: Tiling,
    piece: int,
    numbers: tuple[int, int],
) -> None:
    """Pool these tiles of the slab that starts with `piece`, into (y, winners, filters, relu)."""
    (y, winners, filters, relu), at = target, tiles.at
    results = tiling.outputs // tiling.members
    for tile in range(*numbers):
        entry, first, room = _locate(tiling, piece, tile * results)
        for result in range(results):
            place = item(tiling.places, entry + result)
            if place < room and len(winners):
                members = Matrix(tiles.data, at, tiles.pitch)
                pool_members(
                    y, winners, (first + place) * filters, filters, members, tiling.members, relu
                )
            elif place < room:
                _copy_row(y, (first + place) * filters, tiles.data, at, filters)
            at += tiling.members * tiles.pitch


@routine
def load_tiles(
    tiles: Matrix, dy: Array, filters: int, tiling: Tiling, piece: int, numbers: tuple[int, int]
) -> None:
    """The inverse, without a pool. What hangs over an edge is zero."""
    at = tiles.at
    for tile in range(*numbers):
        entry, first, room = _locate(tiling, piece, tile * tiling.outputs)
        for output in range(tiling.outputs):
            place = item(tiling.places, entry + output)
            for f in range(0, filters, lanes(dy)):
                gradient = load(
                    dy, (first + place) * filters + f, filters - f if place < room else 0
                )
                store(tiles.data, at + f, lanes(dy), gradient)
                keep_rolled()
            at += tiles.pitch


@inline
def _locate(tiling: Tiling, first_piece: int, result: int) -> tuple[int, int, int]:
    """A result's entry in `places`, its piece's position in the batch, and the positions from
    there to the end of the sample."""
    piece, entry = _divided(result, len(tiling.places))
    sample, number = _divided(first_piece + piece, tiling.slabs.per_sample)
    before = number * tiling.piece_places
    return entry, sample * tiling.sample_places + before, tiling.sample_places - before


@inline
def _divided(a: int, b: int) -> tuple[int, int]:
    """`divmod` for a ≥ 0, without the corrections for a negative a."""
    quotient = int(np.int64(np.uint64(a) // np.uint64(b)))
    return quotient, a - quotient * b


@inline
def _copy_row(y: Array, at: int, source: Array, source_at: int, count: int) -> None:
    for done in range(0, count, lanes(y)):
        store(y, at + done, count - done, load(source, source_at + done, lanes(y)))
        keep_rolled()
