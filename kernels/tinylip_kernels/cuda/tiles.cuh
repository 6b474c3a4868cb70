// The tiled matrix product, which is the inner loop of dense layers and of convolution.
//
// A GPU multiplies far faster than it loads, so every value is reused twice over. A block copies
// a panel of each operand into shared memory, for all of its threads. Each thread keeps 8 x 4
// sums in registers, so that 12 values from shared memory feed 32 multiply-adds.
//
// An operand need not exist in memory. It is anything with these members:
//   count           how many lines it has: rows on the left, columns on the right
//   line(i)         whatever locates line i
//   step(k)         whatever locates step k along the axis that is summed over
//   has(line, step) whether the entry there is in memory; if not, it is zero
//   at(line, step)  its address
// Any division goes in line() and step(), which run seldom.
//
// The launcher sets TILE_COLUMNS to 16, 32 or 64, so that a narrow layer wastes few of them.
#ifndef TILES_CUH
#define TILES_CUH
#include "common.cuh"

constexpr int THREADS = 128;
constexpr int OWN_ROWS = 8, OWN_COLUMNS = 4;
constexpr int TILE_ROWS = THREADS * OWN_ROWS * OWN_COLUMNS / TILE_COLUMNS;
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
// which touches few sectors of memory whichever of the two axes is contiguous.
template <class Operand, int LINES>
struct Panel {
  static constexpr int STEP_LANES = 8, LINE_LANES = THREADS / STEP_LANES;
  typedef real InFlight[PANEL_STEPS / STEP_LANES][LINES / LINE_LANES];

  // The 4 spare values put the 32 stores of a warp in 32 different banks.
  alignas(16) real values[PANEL_STEPS][LINES + 4];
  decltype(Operand().line(0)) lines[LINES];

  // Lines past the end repeat the last one: their sums are never stored.
  INLINE void locate(const Operand& operand, int first) {
    for (int i = threadIdx.x; i < LINES; i += THREADS)
      lines[i] = operand.line(min(first + i, operand.count - 1));
  }

  // Global memory to registers. Steps past the end are zero. Nothing but the load itself is
  // conditional, so the compiler needs no branch and can start all the loads together.
  INLINE void fetch(const Operand& operand, int first, int end, InFlight& held) const {
#pragma unroll
    for (int s = 0; s < PANEL_STEPS / STEP_LANES; s++) {
      int k = first + s * STEP_LANES + threadIdx.x % STEP_LANES;
      auto step = operand.step(k);
#pragma unroll
      for (int i = 0; i < LINES / LINE_LANES; i++) {
        auto line = lines[i * LINE_LANES + threadIdx.x / STEP_LANES];
        const real* address = operand.at(line, step);
        held[s][i] = (k < end) & operand.has(line, step) ? *address : 0;
      }
    }
  }

  // Registers to shared memory.
  INLINE void fill(const InFlight& held) {
    int step = threadIdx.x % STEP_LANES, line = threadIdx.x / STEP_LANES;
#pragma unroll
    for (int s = 0; s < PANEL_STEPS / STEP_LANES; s++)
#pragma unroll
      for (int i = 0; i < LINES / LINE_LANES; i++)
        values[s * STEP_LANES + step][i * LINE_LANES + line] = held[s][i];
  }
};

// One thread's part of the result: sums[i][j] belongs at (row + i, column + j).
struct Sums {
  int row, column;
  real sums[OWN_ROWS][OWN_COLUMNS];

  INLINE void add_bias(const real* maybe_bias, int columns) {
#pragma unroll
    for (int j = 0; j < OWN_COLUMNS; j++) {
      real bias = maybe_bias && column + j < columns ? maybe_bias[column + j] : 0;
#pragma unroll
      for (int i = 0; i < OWN_ROWS; i++) sums[i][j] += bias;
    }
  }

  // Into (parts, rows, columns), at this block's part.
  INLINE void store(real* out, int rows, int columns) const {
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++)
#pragma unroll
      for (int j = 0; j < OWN_COLUMNS; j++)
        if (row + i < rows && column + j < columns)
          out[(blockIdx.y * rows + row + i) * columns + column + j] = sums[i][j];
  }
};

// blockIdx.x picks a tile of left x right. Where there are too few tiles to fill the GPU, the
// `steps` of the sum are cut into gridDim.y parts, which the launcher adds up afterwards.
// --8<-- [start:product]
template <class Left, class Right>
INLINE Sums tile_product(const Left& left, const Right& right, int steps) {
  __shared__ Panel<Left, TILE_ROWS> a;
  __shared__ Panel<Right, TILE_COLUMNS> b;

  int tile = blockIdx.x, thread = threadIdx.x;
  int first_column = peel(tile, (right.count + TILE_COLUMNS - 1) / TILE_COLUMNS) * TILE_COLUMNS;
  int first_row = tile * TILE_ROWS;
  int column = peel(thread, TILE_COLUMNS / OWN_COLUMNS) * OWN_COLUMNS, row = thread * OWN_ROWS;
  int share = (steps + gridDim.y * PANEL_STEPS - 1) / (gridDim.y * PANEL_STEPS) * PANEL_STEPS;
  int begin = blockIdx.y * share, end = min(begin + share, steps);

  a.locate(left, first_row);
  b.locate(right, first_column);
  __syncthreads();  // every line is located

  Sums own = {first_row + row, first_column + column};
  typename decltype(a)::InFlight next_a;
  typename decltype(b)::InFlight next_b;
  // Each round starts to load one panel, then multiplies the one before while it waits.
  for (int k = begin; k < end + PANEL_STEPS; k += PANEL_STEPS) {
    if (k < end) {
      a.fetch(left, k, end, next_a);
      b.fetch(right, k, end, next_b);
    }
    if (k > begin) {
#pragma unroll
      for (int s = 0; s < PANEL_STEPS; s++) {
        Pack<OWN_ROWS> x = pack_at<OWN_ROWS>(&a.values[s][row]);
        Pack<OWN_COLUMNS> y = pack_at<OWN_COLUMNS>(&b.values[s][column]);
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++)
#pragma unroll
          for (int j = 0; j < OWN_COLUMNS; j++) own.sums[i][j] += x.values[i] * y.values[j];
      }
    }
    if (k < end) {
      __syncthreads();  // nobody is still reading the old panels
      a.fill(next_a);
      b.fill(next_b);
      __syncthreads();  // the new ones are whole
    }
  }
  return own;
}
// --8<-- [end:product]

#endif
