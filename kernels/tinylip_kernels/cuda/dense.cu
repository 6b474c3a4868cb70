// The matrix product.
#include "tiles.cuh"

// (rows, steps) x (steps, columns) + bias -> (parts, rows, columns). A matrix marked as
// transposed lies in memory with its axes swapped. blockIdx.z picks one product from a stack of
// them, whose sums come in one part.
extern "C" __global__ void __launch_bounds__(THREADS)
matmul(const real* a, bool a_transposed, const real* b, bool b_transposed, const real* maybe_bias,
       real* parts, int rows, int columns, int steps) {
  a += blockIdx.z * rows * steps;
  b += blockIdx.z * steps * columns;
  parts += blockIdx.z * rows * columns;
  Matrix left = {a, rows, a_transposed ? 1 : steps, a_transposed ? rows : 1};
  Matrix right = {b, columns, b_transposed ? steps : 1, b_transposed ? 1 : columns};
  Sums own = tile_product(left, right, steps);
  if (blockIdx.y == 0) own.add_bias(maybe_bias, columns);
  own.store(parts, rows, columns);
}
