// One time step of one hidden unit of an RNN, GRU or LSTM, and its derivative. recurrent.py picks
// the cell by defining GATES as 1, 3 or 4. The equations are those of reference/recurrent.py,
// where p = x W_ih + b and q = h W_hh each hold one value for each gate.
#ifndef CELLS_CUH
#define CELLS_CUH
#include "common.cuh"

struct State { real h, c; };  // only an LSTM uses c
struct Gates { real of[GATES]; };

// Where exp overflows, this is 1 / infinity = 0, which is right.
INLINE real sigmoid(real x) { return 1 / (1 + exp(-x)); }

// `Saved` is what the forward pass keeps for the backward pass. cell_backward takes d, the gradient
// of the new state. It writes dp and dq, and returns the gradient of the old state. That still
// lacks the term dq W_hh^T, which the caller adds.

#if GATES == 1

constexpr int STATES = 1;
struct Saved { real h; };

INLINE State cell_forward(Gates p, Gates q, State old, Saved& saved) {
  saved = {tanh(p.of[0] + q.of[0])};
  return {saved.h};
}

INLINE State cell_backward(State d, Saved s, Gates& dp, Gates& dq) {
  dp = dq = {{d.h * (1 - s.h * s.h)}};
  return {};
}

#elif GATES == 3

constexpr int STATES = 1;
struct Saved { real r, z, n, q_n, old_h; };

INLINE State cell_forward(Gates p, Gates q, State old, Saved& saved) {
  real r = sigmoid(p.of[0] + q.of[0]), z = sigmoid(p.of[1] + q.of[1]);
  real n = tanh(p.of[2] + r * q.of[2]);
  saved = {r, z, n, q.of[2], old.h};
  return {(1 - z) * n + z * old.h};
}

INLINE State cell_backward(State d, Saved s, Gates& dp, Gates& dq) {
  real d_n = d.h * (1 - s.z) * (1 - s.n * s.n);
  real d_r = d_n * s.q_n * s.r * (1 - s.r), d_z = d.h * (s.old_h - s.n) * s.z * (1 - s.z);
  dp = {{d_r, d_z, d_n}};
  dq = {{d_r, d_z, d_n * s.r}};
  return {d.h * s.z};
}

#else

constexpr int STATES = 2;
struct Saved { real i, f, g, o, old_c, tanh_c; };

INLINE State cell_forward(Gates p, Gates q, State old, Saved& saved) {
  real i = sigmoid(p.of[0] + q.of[0]), f = sigmoid(p.of[1] + q.of[1]);
  real g = tanh(p.of[2] + q.of[2]), o = sigmoid(p.of[3] + q.of[3]);
  real c = f * old.c + i * g, tanh_c = tanh(c);
  saved = {i, f, g, o, old.c, tanh_c};
  return {o * tanh_c, c};
}

INLINE State cell_backward(State d, Saved s, Gates& dp, Gates& dq) {
  real d_c = d.c + d.h * s.o * (1 - s.tanh_c * s.tanh_c);
  dp = dq = {{d_c * s.g * s.i * (1 - s.i), d_c * s.old_c * s.f * (1 - s.f),
              d_c * s.i * (1 - s.g * s.g), d.h * s.tanh_c * s.o * (1 - s.o)}};
  return {0, d_c * s.f};
}

#endif
#endif
