// Sums down the columns of a (rows, columns) array, always in the same order.
//
// threadIdx.x picks the column, so a warp's reads are coalesced. Each thread sums some of the rows,
// and a tree reduction in shared memory adds up the threads of a block. Each of the gridDim.y
// blocks writes its own partial sum. Atomic adds could finish the sum here, but their order differs
// from run to run, and float addition is not associative.
#ifndef COLUMNS_CUH
#define COLUMNS_CUH
#include "common.cuh"

// Writes the sums of term(index, column) to `parts`, which is (gridDim.y, columns).
template <class Term>
INLINE void sum_columns(int rows, int columns, real* parts, Term term) {
  __shared__ real sums[256];  // one for each thread
  int column = thread_index(), y = threadIdx.y, slot = y * blockDim.x + threadIdx.x;

  real sum = 0;
  if (column < columns) {
#pragma unroll 8  // so that the waits for several loads overlap
    for (int row = blockIdx.y * blockDim.y + y; row < rows; row += gridDim.y * blockDim.y)
      sum += term(row * columns + column, column);
  }
  sums[slot] = sum;

  for (int half = blockDim.y / 2; half > 0; half /= 2) {
    __syncthreads();  // the upper half has written its sums
    if (y < half) sums[slot] += sums[slot + half * blockDim.x];
  }
  if (y == 0 && column < columns) parts[blockIdx.y * columns + column] = sums[slot];
}

#endif
