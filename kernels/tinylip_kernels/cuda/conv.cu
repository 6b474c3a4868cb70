// Convolution and its weight gradient, as products with the im2col matrix of patches.cuh.
// The input gradient is itself a convolution: see conv.py.
#include "patches.cuh"
#include "tiles.cuh"

// y (positions, filters) = patches x w + bias.
// --8<-- [start:forward]
extern "C" __global__ void __launch_bounds__(THREADS)
conv_forward(const real* x, const real* w, const real* maybe_bias, real* y, Window window,
             int positions, int channels, int filters) {
  Patches patches = {x, window, channels, positions};
  Matrix weights = {w, filters, 1, filters};
  ThreadTile tile = tile_product(patches, weights, volume(window.kernel) * channels);
  tile.add_bias(maybe_bias, filters);
  tile.store(y, positions, filters);
}
// --8<-- [end:forward]

struct TransposedPatches : Patches {
  INLINE Location line(int i) const { return Patches::step(i); }
  INLINE Location step(int k) const { return Patches::line(k); }
};

// dw (taps * channels, filters) = transposed patches x dy. The result is small, and the sum over
// all positions in the batch is long, so it is split into many parts (split-K, see tiles.cuh).
extern "C" __global__ void __launch_bounds__(THREADS)
conv_weight_grad(const real* x, const real* dy, real* parts, Window window, int positions,
                 int channels, int filters) {
  TransposedPatches patches = {{x, window, channels, volume(window.kernel) * channels}};
  Matrix gradients = {dy, filters, 1, filters};
  tile_product(patches, gradients, positions).store(parts, patches.count, filters);
}
