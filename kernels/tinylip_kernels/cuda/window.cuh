// Positions in three dimensions, and how a kernel slides over them.
#ifndef WINDOW_CUH
#define WINDOW_CUH
#include "common.cuh"

struct Point { int t, h, w; };

INLINE Point operator+(Point a, Point b) { return {a.t + b.t, a.h + b.h, a.w + b.w}; }
INLINE Point operator-(Point a, Point b) { return {a.t - b.t, a.h - b.h, a.w - b.w}; }
INLINE Point operator*(Point a, Point b) { return {a.t * b.t, a.h * b.h, a.w * b.w}; }
INLINE Point operator/(Point a, Point b) { return {a.t / b.t, a.h / b.h, a.w / b.w}; }
INLINE bool operator==(Point a, Point b) { return a.t == b.t && a.h == b.h && a.w == b.w; }
INLINE Point least(Point a, Point b) { return {min(a.t, b.t), min(a.h, b.h), min(a.w, b.w)}; }
INLINE Point most(Point a, Point b) { return {max(a.t, b.t), max(a.h, b.h), max(a.w, b.w)}; }
INLINE Point everywhere(int value) { return {value, value, value}; }
INLINE int volume(Point size) { return size.t * size.h * size.w; }

// Read as unsigned, a negative number is huge, so one comparison checks both ends of an axis.
INLINE bool inside(Point p, Point size) {
  return ((unsigned)p.t < size.t) & ((unsigned)p.h < size.h) & ((unsigned)p.w < size.w);
}

// The row-major number of position p in the given sample, and its inverse, which leaves the
// sample in `index`.
INLINE int flatten(int sample, Point p, Point size) {
  return ((sample * size.t + p.t) * size.h + p.h) * size.w + p.w;
}
INLINE Point peel(int& index, Point size) {
  int w = peel(index, size.w), h = peel(index, size.h), t = peel(index, size.t);
  return {t, h, w};
}
INLINE Point unflatten(int index, Point size) {
  int w = peel(index, size.w), h = peel(index, size.h);
  return {index, h, w};
}

// Visit every position from `first` to `last`, both included, in row-major order.
template <class Visit>
INLINE void for_each_point(Point first, Point last, Visit visit) {
  for (int t = first.t; t <= last.t; t++)
    for (int h = first.h; h <= last.h; h++)
      for (int w = first.w; w <= last.w; w++) visit(Point{t, h, w});
}

// geometry.Window: tap k of output o reads input position o * stride + k * dilation - padding.
struct Window {
  Point size, kernel, stride, dilation, padding, out;

  INLINE Point corner(Point output) const { return output * stride - padding; }

  // The first and last outputs whose span includes an input position.
  INLINE Point first_reader(Point p) const {
    Point span = (kernel - everywhere(1)) * dilation;
    return (most(p + padding - span, everywhere(0)) + stride - everywhere(1)) / stride;
  }
  INLINE Point last_reader(Point p) const {
    return least((p + padding) / stride, out - everywhere(1));
  }
};

#endif
