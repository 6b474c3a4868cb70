// Convolution as a matrix product whose left operand is never built.
//
// Row o of that matrix is the patch of input that output position o sees, and column k is one
// tap and channel. The address of an entry is a part that depends on the row plus a part that
// depends on the column, so finding it takes additions alone.
#ifndef PATCHES_CUH
#define PATCHES_CUH
#include "window.cuh"

// One of those two parts: as coordinates, to tell padding from input, and as an offset into x.
struct alignas(16) Place {
  Point point;
  int offset;
};

// --8<-- [start:patches]
struct Patches {
  const real* x;  // (samples, *window.size, channels)
  Window window;
  int channels, count;

  INLINE Place patch(int sample, Point output) const {
    Point corner = window.corner(output);
    return {corner, flatten(sample, corner, window.size) * channels};
  }
  INLINE Place line(int row) const {
    Point output = peel(row, window.out);
    return patch(row, output);
  }
  INLINE Place step(int k) const {
    int channel = peel(k, channels);
    Point shift = unflatten(k, window.kernel) * window.dilation;
    return {shift, flatten(0, shift, window.size) * channels + channel};
  }
  INLINE bool has(Place a, Place b) const { return inside(a.point + b.point, window.size); }
  INLINE const real* at(Place a, Place b) const { return x + (a.offset + b.offset); }
};
// --8<-- [end:patches]

#endif
