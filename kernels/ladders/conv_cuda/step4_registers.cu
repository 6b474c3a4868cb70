// Step 4: give each thread 8 x 4 outputs.
//
// Step 3 still reads two values from shared memory for each multiply-add, and that memory is the
// limit now. A column of 8 values times a row of 4 makes 32 multiply-adds from 12 reads, and the
// 32 sums stay in registers.
#include "patches.cuh"

constexpr int THREADS = 128, ROWS = 128, COLUMNS = 32, STEPS = 16;

extern "C" __global__ void
convolve(const real* x, const real* w, real* y, Window window, int positions, int channels,
         int filters) {
  __shared__ real a[STEPS][ROWS + 1], b[STEPS][COLUMNS];  // + 1 avoids bank conflicts
  Patches patches = {x, window, channels, positions};
  int steps = volume(window.kernel) * channels;
  int first_position = blockIdx.x * ROWS, first_filter = blockIdx.y * COLUMNS;
  int row = threadIdx.x / (COLUMNS / 4) * 8, column = threadIdx.x % (COLUMNS / 4) * 4;

  real sums[8][4] = {};
  for (int k = 0; k < steps; k += STEPS) {
    for (int n = threadIdx.x; n < ROWS * STEPS; n += THREADS) {
      int s = n % STEPS, i = n / STEPS;
      Location patch = patches.line(first_position + i), tap = patches.step(k + s);
      bool exists = first_position + i < positions && k + s < steps && patches.has(patch, tap);
      a[s][i] = exists ? *patches.at(patch, tap) : 0;
    }
    for (int n = threadIdx.x; n < STEPS * COLUMNS; n += THREADS) {
      int s = n / COLUMNS, j = n % COLUMNS, filter = first_filter + j;
      b[s][j] = k + s < steps && filter < filters ? w[(k + s) * filters + filter] : 0;
    }
    __syncthreads();  // both tiles are fully written
    // --8<-- [start:change]
    for (int s = 0; s < STEPS; s++) {
      real left[8], right[4];
      for (int i = 0; i < 8; i++) left[i] = a[s][row + i];
      for (int j = 0; j < 4; j++) right[j] = b[s][column + j];
      for (int i = 0; i < 8; i++)
        for (int j = 0; j < 4; j++) sums[i][j] += left[i] * right[j];
    }
    // --8<-- [end:change]
    __syncthreads();  // no thread is still reading them
  }

  for (int i = 0; i < 8; i++)
    for (int j = 0; j < 4; j++) {
      int position = first_position + row + i, filter = first_filter + column + j;
      if (position < positions && filter < filters) y[position * filters + filter] = sums[i][j];
    }
}
