// Step 2: neighbouring threads take neighbouring filters. Only the first two lines change.
//
// Memory is served in sectors of 32 bytes, one warp at a time. Now the threads of a warp share one
// input value, and their weights and outputs lie side by side: the accesses are coalesced.
#include "window.cuh"

extern "C" __global__ void
convolve(const real* x, const real* w, real* y, Window window, int positions, int channels,
         int filters) {
  // --8<-- [start:change]
  int position = thread_index() / filters, filter = thread_index() % filters;
  if (position >= positions) return;
  // --8<-- [end:change]

  int sample = position;
  Point corner = window.corner(pop_index(sample, window.out));
  real sum = 0;
  for_each_point(all_axes(0), window.kernel - all_axes(1), [&](Point tap) {
    Point p = corner + tap * window.dilation;
    if (!inside(p, window.size)) return;  // padding
    const real* inputs = x + flatten(sample, p, window.size) * channels;
    const real* weights = w + flatten(0, tap, window.kernel) * channels * filters + filter;
    for (int c = 0; c < channels; c++) sum += inputs[c] * weights[c * filters];
  });
  y[position * filters + filter] = sum;
}
