// Max and average pooling, with one thread for each value written. Channels come last, so a warp
// reads neighbouring values. The backward kernels gather from the windows that cover a position:
// windows may overlap, and scattering into them would need atomic adds.
#include "window.cuh"

// Visit the positions of one window that are not padding.
template <class Visit>
INLINE void for_each_member(const Window& pool, Point output, Visit visit) {
  Point corner = pool.corner(output);
  Point end = least(corner + pool.kernel, pool.size);
  for_each_point(most(corner, everywhere(0)), end - everywhere(1), visit);
}

// What an average divides by: padding counts, but overhang past the padding does not.
INLINE real divisor(const Window& pool, Point output) {
  return volume(least(pool.kernel, pool.size + pool.padding - pool.corner(output)));
}

extern "C" __global__ void
max_pool_forward(int count, const real* x, real* y, int* winners, Window pool, int channels) {
  int sample = item();
  if (sample >= count) return;
  int channel = peel(sample, channels), winner = -1;
  real best = 0;
  for_each_member(pool, peel(sample, pool.out), [&](Point p) {
    real value = x[flatten(sample, p, pool.size) * channels + channel];
    if (winner < 0 || beats(value, best)) {
      best = value;
      winner = flatten(0, p, pool.size);
    }
  });
  y[item()] = best;
  winners[item()] = winner;
}

extern "C" __global__ void
max_pool_backward(int count, const real* dy, const int* winners, real* dx, Window pool,
                  int channels) {
  int sample = item();
  if (sample >= count) return;
  int channel = peel(sample, channels);
  Point p = peel(sample, pool.size);
  real sum = 0;
  for_each_point(pool.first_reader(p), pool.last_reader(p), [&](Point output) {
    int index = flatten(sample, output, pool.out) * channels + channel;
    if (winners[index] == flatten(0, p, pool.size)) sum += dy[index];
  });
  dx[item()] = sum;
}

extern "C" __global__ void
avg_pool_forward(int count, const real* x, real* y, Window pool, int channels) {
  int sample = item();
  if (sample >= count) return;
  int channel = peel(sample, channels);
  Point output = peel(sample, pool.out);
  real sum = 0;
  for_each_member(pool, output, [&](Point p) {
    sum += x[flatten(sample, p, pool.size) * channels + channel];
  });
  y[item()] = sum / divisor(pool, output);
}

extern "C" __global__ void
avg_pool_backward(int count, const real* dy, real* dx, Window pool, int channels) {
  int sample = item();
  if (sample >= count) return;
  int channel = peel(sample, channels);
  Point p = peel(sample, pool.size);
  real sum = 0;
  for_each_point(pool.first_reader(p), pool.last_reader(p), [&](Point output) {
    sum += dy[flatten(sample, output, pool.out) * channels + channel] / divisor(pool, output);
  });
  dx[item()] = sum;
}
