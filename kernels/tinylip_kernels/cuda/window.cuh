// Positions in three dimensions, and how a filter or a pooling window slides over them.
#ifndef WINDOW_CUH
#define WINDOW_CUH
#include "common.cuh"

struct Point { int t, h, w; };

INLINE Point operator+(Point a, Point b) { return {a.t + b.t, a.h + b.h, a.w + b.w}; }
INLINE Point operator-(Point a, Point b) { return {a.t - b.t, a.h - b.h, a.w - b.w}; }
INLINE Point operator*(Point a, Point b) { return {a.t * b.t, a.h * b.h, a.w * b.w}; }
INLINE Point operator/(Point a, Point b) { return {a.t / b.t, a.h / b.h, a.w / b.w}; }
INLINE bool operator==(Point a, Point b) { return a.t == b.t && a.h == b.h && a.w == b.w; }
INLINE Point min_each(Point a, Point b) { return {min(a.t, b.t), min(a.h, b.h), min(a.w, b.w)}; }
INLINE Point max_each(Point a, Point b) { return {max(a.t, b.t), max(a.h, b.h), max(a.w, b.w)}; }
INLINE Point all_axes(int value) { return {value, value, value}; }
INLINE int volume(Point size) { return size.t * size.h * size.w; }

// Read as unsigned, a negative number is huge, so one comparison checks both ends of an axis.
INLINE bool inside(Point p, Point size) {
  return ((unsigned)p.t < size.t) & ((unsigned)p.h < size.h) & ((unsigned)p.w < size.w);
}

// The flat index of [sample, p.t, p.h, p.w] in a row-major array (samples, size.t, size.h, size.w).
INLINE int flatten(int sample, Point p, Point size) {
  return ((sample * size.t + p.t) * size.h + p.h) * size.w + p.w;
}
// The inverse: it returns p, and leaves the sample in `index`.
INLINE Point pop_index(int& index, Point size) {
  int w = pop_index(index, size.w), h = pop_index(index, size.h), t = pop_index(index, size.t);
  return {t, h, w};
}
INLINE Point unflatten(int index, Point size) {
  int w = pop_index(index, size.w), h = pop_index(index, size.h);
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

  // The input position that tap 0 of this output reads.
  INLINE Point corner(Point output) const { return output * stride - padding; }

  // The first and last outputs whose window covers input position p.
  INLINE Point first_output(Point p) const {
    Point span = (kernel - all_axes(1)) * dilation;
    return (max_each(p + padding - span, all_axes(0)) + stride - all_axes(1)) / stride;
  }
  INLINE Point last_output(Point p) const {
    return min_each((p + padding) / stride, out - all_axes(1));
  }
};

#endif
