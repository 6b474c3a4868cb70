// The matrix product.
#include "tiles.cuh"

// (rows, steps) x (steps, columns) + bias -> (parts, rows, columns). A transposed matrix is stored
// column by column. In a batched product, blockIdx.z picks the pair of matrices, and parts is 1.
extern "C" __global__ void __launch_bounds__(THREADS)
matmul(const real* a, bool a_transposed, const real* b, bool b_transposed, const real* maybe_bias,
       real* parts, int rows, int columns, int steps) {
  a += blockIdx.z * rows * steps;
  b += blockIdx.z * steps * columns;
  parts += blockIdx.z * rows * columns;
  Matrix left = {a, rows, a_transposed ? 1 : steps, a_transposed ? rows : 1};
  Matrix right = {b, columns, b_transposed ? steps : 1, b_transposed ? 1 : columns};
  ThreadTile tile = tile_product(left, right, steps);
  if (blockIdx.y == 0) tile.add_bias(maybe_bias, columns);
  tile.store(parts, rows, columns);
}
