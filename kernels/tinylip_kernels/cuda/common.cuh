// Shared by every kernel. The launcher defines `real` as float or double.
// A pointer named maybe_... may be null.
#ifndef COMMON_CUH
#define COMMON_CUH

#define INLINE __device__ __forceinline__

typedef long long int64;
typedef unsigned char uint8;

constexpr int WARP = 32;

INLINE real infinity() { return __int_as_float(0x7f800000); }
INLINE real not_a_number() { return __int_as_float(0x7fc00000); }

// This thread's item, in a launch with one thread for each.
INLINE int item() { return blockIdx.x * blockDim.x + threadIdx.x; }

// Take the last digit off `index`, counted in base `size`. Unsigned division is the cheaper kind.
INLINE int peel(int& index, int size) {
  int rest = (unsigned)index / size, digit = index - rest * size;
  index = rest;
  return digit;
}

// Neighbouring values that are loaded 16 bytes at a time, from an address that is aligned for it.
template <int COUNT>
struct alignas(16) Pack { real values[COUNT]; };

template <int COUNT>
INLINE Pack<COUNT> pack_at(const real* first) { return *(const Pack<COUNT>*)first; }

// PyTorch's rule for maxima: the first of equal values stays, and a NaN beats everything.
INLINE bool beats(real value, real best) { return value > best || value != value; }

// max(x, 0), except that a NaN stays a NaN.
INLINE real rectify(real x) { return x <= 0 ? 0 : x; }

#endif
