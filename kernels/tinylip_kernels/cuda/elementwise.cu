// ReLU and dropout, with one thread for each element.
#include "common.cuh"

extern "C" __global__ void relu(int count, const real* x, real* y) {
  int i = thread_index();
  if (i < count) y[i] = x[i] <= 0 ? 0 : x[i];  // written so that a NaN stays a NaN
}

extern "C" __global__ void relu_backward(int count, const real* dy, const real* y, real* dx) {
  int i = thread_index();
  if (i < count) dx[i] = y[i] <= 0 ? 0 : dy[i];
}

// The last step of MurmurHash3, as in the reference.
INLINE unsigned scramble(unsigned bits) {
  bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
  bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
  return bits ^ (bits >> 16);
}

// The key is read from memory, so each replay of a recorded graph can draw a new mask.
extern "C" __global__ void
dropout(int count, const real* x, const unsigned* key, real* y, unsigned threshold, real scale) {
  int i = thread_index();
  if (i < count) y[i] = scramble(scramble(i + key[0]) ^ key[1]) >= threshold ? x[i] * scale : 0;
}
