// Column sums: the gradient of a bias, and the last step of every sum that was split into parts.
#include "columns.cuh"

extern "C" __global__ void column_sums(const real* x, real* parts, int rows, int columns) {
  sum_columns(rows, columns, parts, [=](int index, int) { return x[index]; });
}
