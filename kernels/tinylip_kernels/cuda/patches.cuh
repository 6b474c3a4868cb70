// Implicit im2col: convolution as a matrix product whose left operand is never built.
//
// Row o of that matrix is the patch of input that output position o reads. Column k is one channel
// of one tap (one position in the filter). An entry's address is a term for its row plus a term
// for its column, so only additions are needed to find it.
#ifndef PATCHES_CUH
#define PATCHES_CUH
#include "window.cuh"

// One of those two terms: as coordinates, which tell padding from input, and as an offset into x.
struct alignas(16) Location {
  Point point;
  int offset;
};

// The left operand for tiles.cuh, which explains count, line, step, has and at.
// --8<-- [start:patches]
struct Patches {
  const real* x;  // (samples, *window.size, channels)
  Window window;
  int channels, count;

  INLINE Location patch(int sample, Point output) const {
    Point corner = window.corner(output);
    return {corner, flatten(sample, corner, window.size) * channels};
  }
  INLINE Location line(int row) const {
    Point output = pop_index(row, window.out);
    return patch(row, output);
  }
  INLINE Location step(int k) const {
    int channel = pop_index(k, channels);
    Point shift = unflatten(k, window.kernel) * window.dilation;
    return {shift, flatten(0, shift, window.size) * channels + channel};
  }
  INLINE bool has(Location a, Location b) const { return inside(a.point + b.point, window.size); }
  INLINE const real* at(Location a, Location b) const { return x + (a.offset + b.offset); }
};
// --8<-- [end:patches]

#endif
