// Max and average pooling, with one thread for each value written. Channels come last, so a warp's
// reads are coalesced. The backward kernels gather from the windows that cover a position: windows
// may overlap, so a scatter would need atomic adds. `winners` is the argmax, as a flat position.
#include "window.cuh"

// Visit the positions of one window that are not padding.
template <class Visit>
INLINE void for_each_input(const Window& pool, Point output, Visit visit) {
  Point corner = pool.corner(output);
  Point end = min_each(corner + pool.kernel, pool.size);
  for_each_point(max_each(corner, all_axes(0)), end - all_axes(1), visit);
}

// What an average divides by. Padding counts, but positions past it (from ceil_mode) do not.
INLINE real divisor(const Window& pool, Point output) {
  return volume(min_each(pool.kernel, pool.size + pool.padding - pool.corner(output)));
}

extern "C" __global__ void
max_pool_forward(int count, const real* x, real* y, int* winners, Window pool, int channels) {
  int sample = thread_index();
  if (sample >= count) return;
  int channel = pop_index(sample, channels), winner = -1;
  real best = 0;
  for_each_input(pool, pop_index(sample, pool.out), [&](Point p) {
    real value = x[flatten(sample, p, pool.size) * channels + channel];
    if (winner < 0 || is_new_max(value, best)) {
      best = value;
      winner = flatten(0, p, pool.size);
    }
  });
  y[thread_index()] = best;
  winners[thread_index()] = winner;
}

extern "C" __global__ void
max_pool_backward(int count, const real* dy, const int* winners, real* dx, Window pool,
                  int channels) {
  int sample = thread_index();
  if (sample >= count) return;
  int channel = pop_index(sample, channels);
  Point p = pop_index(sample, pool.size);
  real sum = 0;
  for_each_point(pool.first_output(p), pool.last_output(p), [&](Point output) {
    int index = flatten(sample, output, pool.out) * channels + channel;
    if (winners[index] == flatten(0, p, pool.size)) sum += dy[index];
  });
  dx[thread_index()] = sum;
}

extern "C" __global__ void
avg_pool_forward(int count, const real* x, real* y, Window pool, int channels) {
  int sample = thread_index();
  if (sample >= count) return;
  int channel = pop_index(sample, channels);
  Point output = pop_index(sample, pool.out);
  real sum = 0;
  for_each_input(pool, output, [&](Point p) {
    sum += x[flatten(sample, p, pool.size) * channels + channel];
  });
  y[thread_index()] = sum / divisor(pool, output);
}

extern "C" __global__ void
avg_pool_backward(int count, const real* dy, real* dx, Window pool, int channels) {
  int sample = thread_index();
  if (sample >= count) return;
  int channel = pop_index(sample, channels);
  Point p = pop_index(sample, pool.size);
  real sum = 0;
  for_each_point(pool.first_output(p), pool.last_output(p), [&](Point output) {
    sum += dy[flatten(sample, output, pool.out) * channels + channel] / divisor(pool, output);
  });
  dx[thread_index()] = sum;
}
