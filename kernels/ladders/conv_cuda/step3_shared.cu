// Step 3: share the loads.
//
// Convolution is a matrix product (im2col): (positions, taps * channels) patches times the weights.
// Every output in a row of the result reads the same patch, and every one in a column the same
// weights. So a block of 16 x 16 threads copies a tile of each into shared memory, one value for
// each thread, and each value is then read by 16 threads.
#include "patches.cuh"

constexpr int SIDE = 16;

// --8<-- [start:kernel]
extern "C" __global__ void
convolve(const real* x, const real* w, real* y, Window window, int positions, int channels,
         int filters) {
  __shared__ real a[SIDE][SIDE], b[SIDE][SIDE];
  Patches patches = {x, window, channels, positions};
  int steps = volume(window.kernel) * channels, i = threadIdx.y, j = threadIdx.x;
  int position = blockIdx.x * SIDE + i, filter = blockIdx.y * SIDE + j;

  real sum = 0;
  for (int k = 0; k < steps; k += SIDE) {
    Location patch = patches.line(position), tap = patches.step(k + j);
    bool exists = position < positions && k + j < steps && patches.has(patch, tap);
    a[i][j] = exists ? *patches.at(patch, tap) : 0;
    b[i][j] = k + i < steps && filter < filters ? w[(k + i) * filters + filter] : 0;
    __syncthreads();  // both tiles are fully written
    for (int s = 0; s < SIDE; s++) sum += a[i][s] * b[s][j];
    __syncthreads();  // no thread is still reading them
  }
  if (position < positions && filter < filters) y[position * filters + filter] = sum;
}
// --8<-- [end:kernel]
