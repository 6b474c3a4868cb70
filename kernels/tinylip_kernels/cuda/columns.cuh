// Sums down the columns of a (rows, columns) array, always in the same order.
//
// threadIdx.x picks the column, so a warp reads neighbouring values. The rows are dealt out to
// blockDim.y lanes in each of gridDim.y parts. Atomic adds would need no parts, but they land in
// a different order on every run, and float addition is not associative.
#ifndef COLUMNS_CUH
#define COLUMNS_CUH
#include "common.cuh"

// Writes the sums of term(index, column) to `parts`, which is (gridDim.y, columns).
template <class Term>
INLINE void sum_columns(int rows, int columns, real* parts, Term term) {
  __shared__ real lanes[256];
  int column = item(), lane = threadIdx.y, slot = lane * blockDim.x + threadIdx.x;

  real sum = 0;
  if (column < columns) {
#pragma unroll 8  // several loads in flight
    for (int row = blockIdx.y * blockDim.y + lane; row < rows; row += gridDim.y * blockDim.y)
      sum += term(row * columns + column, column);
  }
  lanes[slot] = sum;

  for (int half = blockDim.y / 2; half > 0; half /= 2) {
    __syncthreads();  // the upper half has written its sums
    if (lane < half) lanes[slot] += lanes[slot + half * blockDim.x];
  }
  if (lane == 0 && column < columns) parts[blockIdx.y * columns + column] = lanes[slot];
}

#endif
