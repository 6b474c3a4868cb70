// One step of one hidden unit of an RNN, GRU or LSTM, and its derivative. The launcher's GATES
// (1, 3 or 4) picks the cell. The equations are those of reference/recurrent.py:
// p is the input's share of each gate, and q = h W_hh is the share of the last output.
#ifndef CELLS_CUH
#define CELLS_CUH
#include "common.cuh"

struct State { real h, c; };  // only an LSTM uses c
struct Gates { real of[GATES]; };

// Where exp overflows, this is 1 / infinity = 0, which is right.
INLINE real sigmoid(real x) { return 1 / (1 + exp(-x)); }

// A Memo is what a step leaves for its derivative. cell_backward takes the gradient of the new
// state. It gives those of p and q, and returns that of the old state other than through q.

#if GATES == 1

constexpr int STATES = 1;
struct Memo { real h; };

INLINE State cell_forward(Gates p, Gates q, State old, Memo& memo) {
  memo = {tanh(p.of[0] + q.of[0])};
  return {memo.h};
}

INLINE State cell_backward(State d, Memo m, Gates& dp, Gates& dq) {
  dp = dq = {{d.h * (1 - m.h * m.h)}};
  return {};
}

#elif GATES == 3

constexpr int STATES = 1;
struct Memo { real r, z, n, q_n, old_h; };

INLINE State cell_forward(Gates p, Gates q, State old, Memo& memo) {
  real r = sigmoid(p.of[0] + q.of[0]), z = sigmoid(p.of[1] + q.of[1]);
  real n = tanh(p.of[2] + r * q.of[2]);
  memo = {r, z, n, q.of[2], old.h};
  return {(1 - z) * n + z * old.h};
}

INLINE State cell_backward(State d, Memo m, Gates& dp, Gates& dq) {
  real d_n = d.h * (1 - m.z) * (1 - m.n * m.n);
  real d_r = d_n * m.q_n * m.r * (1 - m.r), d_z = d.h * (m.old_h - m.n) * m.z * (1 - m.z);
  dp = {{d_r, d_z, d_n}};
  dq = {{d_r, d_z, d_n * m.r}};
  return {d.h * m.z};
}

#else

constexpr int STATES = 2;
struct Memo { real i, f, g, o, old_c, squashed; };

INLINE State cell_forward(Gates p, Gates q, State old, Memo& memo) {
  real i = sigmoid(p.of[0] + q.of[0]), f = sigmoid(p.of[1] + q.of[1]);
  real g = tanh(p.of[2] + q.of[2]), o = sigmoid(p.of[3] + q.of[3]);
  real c = f * old.c + i * g, squashed = tanh(c);
  memo = {i, f, g, o, old.c, squashed};
  return {o * squashed, c};
}

INLINE State cell_backward(State d, Memo m, Gates& dp, Gates& dq) {
  real d_c = d.c + d.h * m.o * (1 - m.squashed * m.squashed);
  dp = dq = {{d_c * m.g * m.i * (1 - m.i), d_c * m.old_c * m.f * (1 - m.f),
              d_c * m.i * (1 - m.g * m.g), d.h * m.squashed * m.o * (1 - m.o)}};
  return {0, d_c * m.f};
}

#endif
#endif
