// The tiled matrix product (GEMM), which is the inner loop of dense layers and of convolution:
//   (rows, steps) x (steps, columns) -> (rows, columns), where `steps` is the K that is summed over
//
// A GPU multiplies far faster than it loads, so values are reused at two levels. A block copies a
// panel (16 steps) of each operand into shared memory, for all of its threads. Each thread keeps
// 8 x 4 sums in registers, so that 12 values from shared memory feed 32 multiply-adds.
//
// An operand need not exist in memory. It is any struct with these members:
//   count           how many lines it has: rows for the left operand, columns for the right
//   line(i)         the part of an entry's address that depends on its line
//   step(k)         the part that depends on its step
//   has(line, step) whether that entry is in memory; if not, it is zero
//   at(line, step)  its address
// Integer division is slow, so it belongs in line() and step(), which are called least often.
//
// tiles.py sets TILE_COLUMNS to 16, 32 or 64, so that a narrow layer wastes few of them.
#ifndef TILES_CUH
#define TILES_CUH
#include "common.cuh"

constexpr int THREADS = 128;
constexpr int THREAD_ROWS = 8, THREAD_COLUMNS = 4;
constexpr int TILE_ROWS = THREADS * THREAD_ROWS * THREAD_COLUMNS / TILE_COLUMNS;
constexpr int PANEL_STEPS = 16;

// A matrix in memory. Its strides say whether it is transposed.
struct Matrix {
  const real* values;
  int count, line_stride, step_stride;

  INLINE int line(int i) const { return i * line_stride; }
  INLINE int step(int k) const { return k * step_stride; }
  INLINE bool has(int line, int step) const { return true; }
  INLINE const real* at(int line, int step) const { return values + (line + step); }
};

// PANEL_STEPS steps of LINES lines, in shared memory. A warp loads 8 steps of 4 lines at a time,
// so its reads are fairly well coalesced, whichever of the two axes is contiguous.
template <class Operand, int LINES>
struct Panel {
  static constexpr int STEP_LANES = 8, LINE_LANES = THREADS / STEP_LANES;
  typedef real Prefetched[PANEL_STEPS / STEP_LANES][LINES / LINE_LANES];

  // The padding of 4 avoids bank conflicts: a warp's 32 stores go to 32 different banks.
  alignas(16) real values[PANEL_STEPS][LINES + 4];
  decltype(Operand().line(0)) lines[LINES];

  // Lines past the end repeat the last one: their sums are never stored.
  INLINE void locate(const Operand& operand, int first) {
    for (int i = threadIdx.x; i < LINES; i += THREADS)
      lines[i] = operand.line(min(first + i, operand.count - 1));
  }

  // Global memory to registers. Steps past the end are zero. Nothing but the load itself is
  // conditional, so the compiler needs no branch and can start all the loads together.
  INLINE void prefetch(const Operand& operand, int first, int end, Prefetched& prefetched) const {
#pragma unroll
    for (int s = 0; s < PANEL_STEPS / STEP_LANES; s++) {
      int k = first + s * STEP_LANES + threadIdx.x % STEP_LANES;
      auto step = operand.step(k);
#pragma unroll
      for (int i = 0; i < LINES / LINE_LANES; i++) {
        auto line = lines[i * LINE_LANES + threadIdx.x / STEP_LANES];
        const real* address = operand.at(line, step);
        prefetched[s][i] = (k < end) & operand.has(line, step) ? *address : 0;
      }
    }
  }

  // Registers to shared memory.
  INLINE void store(const Prefetched& prefetched) {
    int step = threadIdx.x % STEP_LANES, line = threadIdx.x / STEP_LANES;
#pragma unroll
    for (int s = 0; s < PANEL_STEPS / STEP_LANES; s++)
#pragma unroll
      for (int i = 0; i < LINES / LINE_LANES; i++)
        values[s * STEP_LANES + step][i * LINE_LANES + line] = prefetched[s][i];
  }
};

// One thread's part of the result: sums[i][j] belongs at (row + i, column + j).
struct ThreadTile {
  int row, column;
  real sums[THREAD_ROWS][THREAD_COLUMNS];

  INLINE void add_bias(const real* maybe_bias, int columns) {
#pragma unroll
    for (int j = 0; j < THREAD_COLUMNS; j++) {
      real bias = maybe_bias && column + j < columns ? maybe_bias[column + j] : 0;
#pragma unroll
      for (int i = 0; i < THREAD_ROWS; i++) sums[i][j] += bias;
    }
  }

  // `out` is (parts, rows, columns), and this block writes part blockIdx.y.
  INLINE void store(real* out, int rows, int columns) const {
#pragma unroll
    for (int i = 0; i < THREAD_ROWS; i++)
#pragma unroll
      for (int j = 0; j < THREAD_COLUMNS; j++)
        if (row + i < rows && column + j < columns)
          out[(blockIdx.y * rows + row + i) * columns + column + j] = sums[i][j];
  }
};

// blockIdx.x picks a tile of the result. If there are too few tiles to fill the GPU, the sum is
// split into gridDim.y parts (split-K), which dense.py's `add_parts` adds up afterwards.
// --8<-- [start:product]
template <class Left, class Right>
INLINE ThreadTile tile_product(const Left& left, const Right& right, int steps) {
  __shared__ Panel<Left, TILE_ROWS> a;
  __shared__ Panel<Right, TILE_COLUMNS> b;

  int block = blockIdx.x, thread = threadIdx.x;
  int column_tiles = (right.count + TILE_COLUMNS - 1) / TILE_COLUMNS;
  int first_column = pop_index(block, column_tiles) * TILE_COLUMNS, first_row = block * TILE_ROWS;
  int column = pop_index(thread, TILE_COLUMNS / THREAD_COLUMNS) * THREAD_COLUMNS;
  int row = thread * THREAD_ROWS;
  int part_steps = (steps + gridDim.y * PANEL_STEPS - 1) / (gridDim.y * PANEL_STEPS) * PANEL_STEPS;
  int begin = blockIdx.y * part_steps, end = min(begin + part_steps, steps);

  a.locate(left, first_row);
  b.locate(right, first_column);
  __syncthreads();  // all of `lines` is written

  ThreadTile tile = {first_row + row, first_column + column};
  typename decltype(a)::Prefetched next_a;
  typename decltype(b)::Prefetched next_b;
  // Double buffering: each round starts to load one panel, and meanwhile multiplies the one before.
  for (int k = begin; k < end + PANEL_STEPS; k += PANEL_STEPS) {
    if (k < end) {
      a.prefetch(left, k, end, next_a);
      b.prefetch(right, k, end, next_b);
    }
    if (k > begin) {
#pragma unroll
      for (int s = 0; s < PANEL_STEPS; s++) {
        Pack<THREAD_ROWS> x = pack_at<THREAD_ROWS>(&a.values[s][row]);
        Pack<THREAD_COLUMNS> y = pack_at<THREAD_COLUMNS>(&b.values[s][column]);
#pragma unroll
        for (int i = 0; i < THREAD_ROWS; i++)
#pragma unroll
          for (int j = 0; j < THREAD_COLUMNS; j++) tile.sums[i][j] += x.values[i] * y.values[j];
      }
    }
    if (k < end) {
      __syncthreads();  // no thread is still reading the old panels
      a.store(next_a);
      b.store(next_b);
      __syncthreads();  // the new ones are fully written
    }
  }
  return tile;
}
// --8<-- [end:product]

#endif
