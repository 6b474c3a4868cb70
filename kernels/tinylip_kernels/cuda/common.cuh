// Shared by every kernel. launch.py defines `real` as float or double.
// A pointer named maybe_... may be null.
#ifndef COMMON_CUH
#define COMMON_CUH

#define INLINE __device__ __forceinline__

typedef long long int64;
typedef unsigned char uint8;

constexpr int WARP = 32;   // the threads that run each instruction together
constexpr int DEAD = 255;  // geometry.DEAD: the argmax of a pooling window whose ReLU gave zero

INLINE real infinity() { return __int_as_float(0x7f800000); }
INLINE real not_a_number() { return __int_as_float(0x7fc00000); }

// This thread's number among those of all the blocks.
INLINE int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Returns index % size, and leaves index / size in `index`. Repeated calls split a flat index into
// coordinates, last axis first. The division is unsigned because that is faster.
INLINE int pop_index(int& index, int size) {
  int rest = (unsigned)index / size, coordinate = index - rest * size;
  index = rest;
  return coordinate;
}

// For vectorized loads: neighbouring values, read 16 bytes at a time. The address must be aligned.
template <int COUNT>
struct alignas(16) Pack { real values[COUNT]; };

template <int COUNT>
INLINE Pack<COUNT> pack_at(const real* first) { return *(const Pack<COUNT>*)first; }

// PyTorch's rule: of equal values the first is the maximum, and a NaN is larger than any number.
INLINE bool is_new_max(real value, real best) { return value > best || value != value; }

#endif
