// Step 1: one thread for each output, and the definition of convolution as its loop.
//
// Neighbouring threads take neighbouring positions. That looks natural, but channels come last in
// memory, so the 32 threads of a warp read and write places that lie far apart.
#include "window.cuh"

// --8<-- [start:kernel]
extern "C" __global__ void
convolve(const real* x, const real* w, real* y, Window window, int positions, int channels,
         int filters) {
  int position = thread_index() % positions, filter = thread_index() / positions;
  if (filter >= filters) return;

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
// --8<-- [end:kernel]
