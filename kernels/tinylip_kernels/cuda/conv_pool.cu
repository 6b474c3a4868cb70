// Convolution, max pooling and ReLU in one kernel.
//
// The rows of the im2col matrix are reordered so that the members (the positions) of a pooling
// window are neighbours. A thread's 8 rows are then whole windows. It takes their maxima in
// registers, so the output of the convolution is never written to memory. `winners` is the argmax:
// the number of the member that had the maximum.
#include "patches.cuh"
#include "tiles.cuh"

// Each window has `slots` rows (1, 2, 4 or 8), which hold its members from `first_member` on.
// If there are more slots than members, the extra ones repeat the last member.
struct PooledPatches : Patches {
  Window pool;
  int slots, first_member;

  INLINE Location line(int row) const {
    int member = min(first_member + pop_index(row, slots), volume(pool.kernel) - 1);
    Point pooled = pop_index(row, pool.out);
    return patch(row, pool.corner(pooled) + unflatten(member, pool.kernel));
  }
};

// y and winners are (rows / slots, filters).
extern "C" __global__ void __launch_bounds__(THREADS)
conv_pool_forward(const real* x, const real* w, const real* maybe_bias, real* y, uint8* winners,
                  Window window, Window pool, bool relu, int rows, int slots, int channels,
                  int filters) {
  Matrix weights = {w, filters, 1, filters};
  int members = volume(pool.kernel);
  real best[THREAD_COLUMNS] = {};
  int winner[THREAD_COLUMNS] = {};

  // This loop runs once, unless a window has more members than a thread has rows.
  for (int first = 0; first < members; first += THREAD_ROWS) {
    PooledPatches patches = {{x, window, channels, rows}, pool, slots, first};
    ThreadTile tile = tile_product(patches, weights, volume(window.kernel) * channels);
    tile.add_bias(maybe_bias, filters);

#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++) {
      int member = first + (i & (slots - 1));  // i % slots
      if (member >= members || tile.row + i >= rows) continue;
#pragma unroll
      for (int j = 0; j < THREAD_COLUMNS; j++)
        if (member == 0 || is_new_max(tile.sums[i][j], best[j])) {
          best[j] = tile.sums[i][j];
          winner[j] = member;
        }
      if (member < members - 1) continue;

      int out = (unsigned)(tile.row + i) / slots * filters + tile.column;
#pragma unroll
      for (int j = 0; j < THREAD_COLUMNS; j++)
        if (tile.column + j < filters) {
          bool dead = relu && best[j] <= 0;
          y[out + j] = dead ? 0 : best[j];
          winners[out + j] = dead ? DEAD : winner[j];
        }
    }
  }
}
