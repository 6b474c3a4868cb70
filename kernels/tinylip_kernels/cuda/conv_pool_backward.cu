// The sparse backward pass of convolution with max pooling.
//
// Only the winner of a window has a gradient, so these kernels visit winners alone: an eighth of
// the positions, under 2 x 2 x 2 pooling. Each sum belongs to one thread, which gathers its
// terms. Scattering them would need atomic adds, whose order changes from run to run.
#include "window.cuh"

constexpr int DEAD = 255;  // geometry.DEAD
constexpr int OWN_CHANNELS = 8;

// dw[tap, c, f] += dy * x[winner + tap, c] and db[f] += dy.
//
// A thread keeps OWN_TAPS taps of one channel and filter in registers, so finding one winner pays
// for that many multiply-adds. It takes every `part_count`-th window. x is padded already.
// `parts` is (part_count, taps * channels + 1, filters), and the extra row is db.
extern "C" __global__ void
conv_pool_weight_grad(int count, const real* x, const real* dy, const uint8* winners, real* parts,
                      Window window, Window pool, int windows, int part_count, int channels,
                      int filters) {
  int index = item(), taps = volume(window.kernel);
  if (index >= count) return;
  int channel = peel(index, channels), filter = peel(index, filters);
  int first_tap = peel(index, (taps + OWN_TAPS - 1) / OWN_TAPS) * OWN_TAPS, part = index;

  unsigned offsets[OWN_TAPS];  // spare ones repeat the last tap, and are not stored
#pragma unroll
  for (int k = 0; k < OWN_TAPS; k++) {
    Point shift = unflatten(min(first_tap + k, taps - 1), window.kernel) * window.dilation;
    offsets[k] = flatten(0, shift, window.size) * channels + channel;
  }

  real dw[OWN_TAPS] = {}, db = 0;
  for (int number = part; number < windows; number += part_count) {
    int winner = winners[number * filters + filter];
    real gradient = dy[number * filters + filter];
    if (winner == DEAD) continue;
    int sample = number;
    Point output = pool.corner(peel(sample, pool.out)) + unflatten(winner, pool.kernel);
    unsigned patch = flatten(sample, window.corner(output), window.size) * channels;
#pragma unroll
    for (int k = 0; k < OWN_TAPS; k++) dw[k] += gradient * x[patch + offsets[k]];
    db += gradient;
  }

  real* out = parts + part * (taps * channels + 1) * filters + filter;
#pragma unroll
  for (int k = 0; k < OWN_TAPS; k++)
    if (first_tap + k < taps) out[((first_tap + k) * channels + channel) * filters] = dw[k];
  if (first_tap == 0 && channel == 0) out[taps * channels * filters] = db;
}

// dx[p, c] += dy * w[p - winner, c, f], over the winners whose patch includes p.
//
// A thread keeps OWN_CHANNELS channels of one input position, and looks through the few windows
// near it. w is (filters, taps, groups * OWN_CHANNELS), so that they load as one pack.
extern "C" __global__ void
conv_pool_input_grad(int count, const real* dy, const uint8* winners, const real* w, real* dx,
                     Window window, Window pool, int groups, int channels, int filters) {
  // How far each member's patch lies from that of the window's first member.
  __shared__ Point shifts[DEAD];
  for (int member = threadIdx.x; member < volume(pool.kernel); member += blockDim.x)
    shifts[member] = unflatten(member, pool.kernel) * window.stride;
  __syncthreads();  // the table is whole

  int index = item();
  if (index >= count) return;
  int group = peel(index, groups), position = index;
  Point p = peel(index, window.size);
  int sample = index;
  Point span = (window.kernel - everywhere(1)) * window.dilation + everywhere(1);
  bool dilated = !(span == window.kernel);

  real sums[OWN_CHANNELS] = {};
  Point first = pool.first_reader(window.first_reader(p));
  Point last = pool.last_reader(window.last_reader(p));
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
      Pack<OWN_CHANNELS> weights = pack_at<OWN_CHANNELS>(w + row * OWN_CHANNELS);
      real gradient = dy[base + filter];
#pragma unroll
      for (int c = 0; c < OWN_CHANNELS; c++) sums[c] += gradient * weights.values[c];
    }
  });

#pragma unroll
  for (int c = 0; c < OWN_CHANNELS; c++) {
    int channel = group * OWN_CHANNELS + c;
    if (channel < channels) dx[position * channels + channel] = sums[c];
  }
}
