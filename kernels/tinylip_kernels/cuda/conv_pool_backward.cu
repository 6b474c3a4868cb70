// The sparse backward pass of convolution with max pooling.
//
// Only the winner (the argmax) of a pooling window has a gradient, so these kernels visit only the
// winners: an eighth of the positions, with 2 x 2 x 2 pooling. Each sum belongs to one thread,
// which gathers its terms. A scatter would need atomic adds, whose order changes from run to run.
#include "window.cuh"

constexpr int THREAD_CHANNELS = 8;

// dw[tap, c, f] += dy * x[winner + tap, c] and db[f] += dy.
//
// A thread keeps the sums for THREAD_TAPS taps of one channel and filter in registers, so it
// locates a winner once for that many multiply-adds. It takes every `part_count`-th window.
// x is already padded. `parts` is (part_count, taps * channels + 1, filters): the extra row is db.
extern "C" __global__ void
conv_pool_weight_grad(int count, const real* x, const real* dy, const uint8* winners, real* parts,
                      Window window, Window pool, int windows, int part_count, int channels,
                      int filters) {
  int index = thread_index(), taps = volume(window.kernel);
  if (index >= count) return;
  int channel = pop_index(index, channels), filter = pop_index(index, filters);
  int first_tap = pop_index(index, (taps + THREAD_TAPS - 1) / THREAD_TAPS) * THREAD_TAPS;
  int part = index;

  unsigned offsets[THREAD_TAPS];  // any past the last tap repeat it, and are not stored
#pragma unroll
  for (int k = 0; k < THREAD_TAPS; k++) {
    Point shift = unflatten(min(first_tap + k, taps - 1), window.kernel) * window.dilation;
    offsets[k] = flatten(0, shift, window.size) * channels + channel;
  }

  real dw[THREAD_TAPS] = {}, db = 0;
  for (int pooled = part; pooled < windows; pooled += part_count) {
    int winner = winners[pooled * filters + filter];
    real gradient = dy[pooled * filters + filter];
    if (winner == DEAD) continue;
    int sample = pooled;
    Point output = pool.corner(pop_index(sample, pool.out)) + unflatten(winner, pool.kernel);
    unsigned patch = flatten(sample, window.corner(output), window.size) * channels;
#pragma unroll
    for (int k = 0; k < THREAD_TAPS; k++) dw[k] += gradient * x[patch + offsets[k]];
    db += gradient;
  }

  real* out = parts + part * (taps * channels + 1) * filters + filter;
#pragma unroll
  for (int k = 0; k < THREAD_TAPS; k++)
    if (first_tap + k < taps) out[((first_tap + k) * channels + channel) * filters] = dw[k];
  if (first_tap == 0 && channel == 0) out[taps * channels * filters] = db;
}

// dx[p, c] += dy * w[p - winner, c, f], over the winners whose patch includes p.
//
// A thread sums THREAD_CHANNELS channels of one input position, over the pooling windows near it.
// w is (filters, taps, groups * THREAD_CHANNELS), so that those channels load as one Pack.
extern "C" __global__ void
conv_pool_input_grad(int count, const real* dy, const uint8* winners, const real* w, real* dx,
                     Window window, Window pool, int groups, int channels, int filters) {
  // How far each position of a pooling window moves the patch, from the window's first position.
  __shared__ Point shifts[DEAD];
  for (int member = threadIdx.x; member < volume(pool.kernel); member += blockDim.x)
    shifts[member] = unflatten(member, pool.kernel) * window.stride;
  __syncthreads();  // all of `shifts` is written

  int index = thread_index();
  if (index >= count) return;
  int group = pop_index(index, groups), position = index;
  Point p = pop_index(index, window.size);
  int sample = index;
  Point span = (window.kernel - all_axes(1)) * window.dilation + all_axes(1);
  bool dilated = !(span == window.kernel);

  real sums[THREAD_CHANNELS] = {};
  Point first = pool.first_output(window.first_output(p));
  Point last = pool.last_output(window.last_output(p));
  for_each_point(first, last, [&](Point pooled) {
    int base = flatten(sample, pooled, pool.out) * filters;
    Point from_corner = p - window.corner(pool.corner(pooled));
    for (int filter = 0; filter < filters; filter++) {
      int winner = winners[base + filter];
      if (winner == DEAD) continue;
      Point tap = from_corner - shifts[winner];
      if (!inside(tap, span)) continue;
      if (dilated) {
        if (!(tap / window.dilation * window.dilation == tap)) continue;  // between two taps
        tap = tap / window.dilation;
      }
      int row = flatten(filter, tap, window.kernel) * groups + group;
      Pack<THREAD_CHANNELS> weights = pack_at<THREAD_CHANNELS>(w + row * THREAD_CHANNELS);
      real gradient = dy[base + filter];
#pragma unroll
      for (int c = 0; c < THREAD_CHANNELS; c++) sums[c] += gradient * weights.values[c];
    }
  });

#pragma unroll
  for (int c = 0; c < THREAD_CHANNELS; c++) {
    int channel = group * THREAD_CHANNELS + c;
    if (channel < channels) dx[position * channels + channel] = sums[c];
  }
}
