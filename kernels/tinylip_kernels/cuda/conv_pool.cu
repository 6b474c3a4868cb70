// Convolution, max pooling and ReLU in one kernel.
//
// The rows of the patch matrix are reordered so that the members of a pooling window lie side by
// side. A thread's 8 rows are then whole windows, it takes their maxima in registers, and the
// full-size output is never written.
#include "patches.cuh"
#include "tiles.cuh"

constexpr int DEAD = 255;  // geometry.DEAD

// Each window has `slots` rows (1, 2, 4 or 8), which hold its members from `first_member` on.
// Spare slots repeat the last member.
struct PooledPatches : Patches {
  Window pool;
  int slots, first_member;

  INLINE Place line(int row) const {
    int member = min(first_member + peel(row, slots), volume(pool.kernel) - 1);
    Point pooled = peel(row, pool.out);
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
  real best[OWN_COLUMNS] = {};
  int winner[OWN_COLUMNS] = {};

  // One round, unless a window has more members than a thread has rows.
  for (int first = 0; first < members; first += OWN_ROWS) {
    PooledPatches patches = {{x, window, channels, rows}, pool, slots, first};
    Sums own = tile_product(patches, weights, volume(window.kernel) * channels);
    own.add_bias(maybe_bias, filters);

#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) {
      int member = first + (i & (slots - 1));
      if (member >= members || own.row + i >= rows) continue;
#pragma unroll
      for (int j = 0; j < OWN_COLUMNS; j++)
        if (member == 0 || beats(own.sums[i][j], best[j])) {
          best[j] = own.sums[i][j];
          winner[j] = member;
        }
      if (member < members - 1) continue;

      int out = (unsigned)(own.row + i) / slots * filters + own.column;
#pragma unroll
      for (int j = 0; j < OWN_COLUMNS; j++)
        if (own.column + j < filters) {
          bool dead = relu && best[j] <= 0;
          y[out + j] = dead ? 0 : best[j];
          winners[out + j] = dead ? DEAD : winner[j];
        }
    }
  }
}
