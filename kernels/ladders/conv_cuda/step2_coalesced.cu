// Step 2: neighbouring threads take neighbouring filters. Only the first two lines change.
//
// Memory is served in sectors of 32 bytes, one warp at a time. Now the threads of a warp share one
// input value, and their weights and outputs lie side by side, so few sectors serve them all.
#include "window.cuh"

extern "C" __global__ void
convolve(const real* x, const real* w, real* y, Window window, int positions, int channels,
         int filters) {
  // --8<-- [start:change]
  int position = item() / filters, filter = item() % filters;
  if (position >= positions) return;
  // --8<-- [end:change]

  int sample = position;
  Point corner = window.corner(peel(sample, window.out));
  real sum = 0;
  for_each_point(everywhere(0), window.kernel - everywhere(1), [&](Point tap) {
    Point p = corner + tap * window.dilation;
    if (!inside(p, window.size)) return;  // padding
    const real* inputs = x + flatten(sample, p, window.size) * channels;
    const real* weights = w + flatten(0, tap, window.kernel) * channels * filters + filter;
    for (int c = 0; c < channels; c++) sum += inputs[c] * weights[c * filters];
  });
  y[position * filters + filter] = sum;
}
