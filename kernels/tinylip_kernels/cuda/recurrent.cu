// The time loop of a recurrent layer, and backpropagation through it.
//
// A time step of a small layer takes less time than a kernel launch. Samples do not depend on each
// other, so one block runs one sample's whole sequence, with all of W_hh in its threads' registers
// (a persistent RNN). WIDTH is the number of hidden units, rounded up by recurrent.py.
//
// A larger W_hh does not fit. Then each time step is a matrix product and a *_step kernel.
#include "cells.cuh"

// The flat indices of one hidden unit of one sample, in each of the arrays.
struct Unit {
  int sample, unit, steps, hidden;

  INLINE int cell(int t) const { return (sample * steps + t) * hidden + unit; }
  INLINE int gate(int t, int g) const { return ((sample * steps + t) * GATES + g) * hidden + unit; }
  // A history is (samples, steps + STATES, hidden): the outputs, then the final state.
  INLINE int history(int t) const { return (sample * (steps + STATES) + t) * hidden + unit; }
  INLINE int initial() const { return sample * STATES * hidden + unit; }

  // A replayed graph cannot check lengths on the host. A sample whose length is out of range
  // runs all the steps with a bias of NaN, so that its result is NaN.
  INLINE bool has_bad_length(const int64* maybe_lengths) const {
    return maybe_lengths && (maybe_lengths[sample] < 0 || maybe_lengths[sample] > steps);
  }
  INLINE int length(const int64* maybe_lengths) const {
    return maybe_lengths && !has_bad_length(maybe_lengths) ? maybe_lengths[sample] : steps;
  }
  INLINE real last_gate_bias(const real* maybe_b_hn, const int64* maybe_lengths) const {
    return has_bad_length(maybe_lengths) ? not_a_number() : maybe_b_hn ? maybe_b_hn[unit] : 0;
  }
  INLINE Gates read_gates(const real* from, int t) const {
    Gates gates;
#pragma unroll
    for (int g = 0; g < GATES; g++) gates.of[g] = from[gate(t, g)];
    return gates;
  }
  INLINE void write_gates(real* to, int t, Gates gates) const {
#pragma unroll
    for (int g = 0; g < GATES; g++) to[gate(t, g)] = gates.of[g];
  }
};

// c is stored `h_to_c` values after h.
INLINE State read_state(const real* h, int h_to_c) { return {h[0], STATES == 2 ? h[h_to_c] : 0}; }
INLINE void write_state(real* h, int h_to_c, State state) {
  h[0] = state.h;
  if (STATES == 2) h[h_to_c] = state.c;
}

// One time step. It stores the output, the h that went in (for W_hh's gradient), and `Saved`.
INLINE State cell_and_store(Unit u, int t, Gates p, Gates q, State old, real* history,
                            real* h_before, real* cells) {
  State state = cell_forward(p, q, old, ((Saved*)cells)[u.cell(t)]);
  h_before[u.cell(t)] = old.h;
  history[u.history(t)] = state.h;
  return state;
}

// One step of the backward pass. It stores dp and, for a GRU, dq. In the other cells dq = dp.
INLINE State gradient_and_store(Unit u, int t, State d, Saved saved, Gates& dq, real* d_projected,
                                real* maybe_d_q) {
  Gates dp;
  State d_old = cell_backward(d, saved, dp, dq);
  u.write_gates(d_projected, t, dp);
  if (maybe_d_q) u.write_gates(maybe_d_q, t, dq);
  return d_old;
}

// `vector` is in shared memory. With four sums, a multiply-add need not wait for the one before.
INLINE real dot(const real (&weights)[WIDTH], const real* vector) {
  real sums[4] = {};
#pragma unroll
  for (int k = 0; k < WIDTH; k += 4) {
    Pack<4> pack = pack_at<4>(vector + k);
#pragma unroll
    for (int i = 0; i < 4; i++) sums[i] += weights[k + i] * pack.values[i];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Thread (unit, gate) holds one column of W_hh. The threads of gate 0 also hold the units' state.
// --8<-- [start:sequence]
extern "C" __global__ void __launch_bounds__(WIDTH * GATES)
forward_sequence(const real* projected, const real* w_hh, const real* maybe_b_hn,
                 const real* initial, const int64* maybe_lengths, real* history, real* h_before,
                 real* cells, bool reverse, int steps, int hidden) {
  __shared__ Pack<WIDTH> h;
  __shared__ real q[GATES][WIDTH];
  int unit = threadIdx.x, gate = threadIdx.y;
  Unit u = {(int)blockIdx.x, unit, steps, hidden};
  bool exists = unit < hidden, has_state = exists && gate == 0;

  real weights[WIDTH];
#pragma unroll
  for (int k = 0; k < WIDTH; k++)
    weights[k] = exists && k < hidden ? w_hh[(k * GATES + gate) * hidden + unit] : 0;
  real bias = exists && gate == GATES - 1 ? u.last_gate_bias(maybe_b_hn, maybe_lengths) : 0;

  int length = u.length(maybe_lengths), t = reverse ? length - 1 : 0, ahead = reverse ? -1 : 1;
  State state = has_state ? read_state(initial + u.initial(), hidden) : State{};
  Gates next_p = has_state && length ? u.read_gates(projected, t) : Gates{};
  for (int left = length; left > 0; left--, t += ahead) {
    Gates p = next_p;  // loaded a step early, to hide the wait for global memory
    if (has_state && left > 1) next_p = u.read_gates(projected, t + ahead);

    if (gate == 0) h.values[unit] = state.h;
    __syncthreads();  // all of h is written
    q[gate][unit] = dot(weights, h.values) + bias;
    __syncthreads();  // all of q is written
    if (has_state) {
      Gates unit_q;
#pragma unroll
      for (int g = 0; g < GATES; g++) unit_q.of[g] = q[g][unit];
      state = cell_and_store(u, t, p, unit_q, state, history, h_before, cells);
    }
  }
  if (has_state) write_state(history + u.history(steps), hidden, state);
}
// --8<-- [end:sequence]

// The backward pass. Thread (unit, gate) holds the part of a row of W_hh that feeds one gate.
extern "C" __global__ void __launch_bounds__(WIDTH * GATES)
backward_sequence(const real* d_history, const real* cells, const real* w_hh,
                  const int64* maybe_lengths, real* d_projected, real* maybe_d_q, real* d_initial,
                  bool reverse, int steps, int hidden) {
  __shared__ Pack<WIDTH> dq[GATES];
  __shared__ real through_gate[GATES][WIDTH];
  int unit = threadIdx.x, gate = threadIdx.y;
  Unit u = {(int)blockIdx.x, unit, steps, hidden};
  bool exists = unit < hidden, has_state = exists && gate == 0;

  real weights[WIDTH];
#pragma unroll
  for (int k = 0; k < WIDTH; k++)
    weights[k] = exists && k < hidden ? w_hh[(unit * GATES + gate) * hidden + k] : 0;

  int length = u.length(maybe_lengths), t = reverse ? 0 : length - 1, back = reverse ? 1 : -1;
  State d = has_state ? read_state(d_history + u.history(steps), hidden) : State{};
  Saved saved = {};
  real d_output = 0;
  auto load = [&](int t) {
    saved = ((const Saved*)cells)[u.cell(t)];
    d_output = d_history[u.history(t)];
  };
  if (has_state && length) load(t);
  for (int left = length; left > 0; left--, t += back) {
    Gates unit_dq = {};
    if (has_state) {
      d = gradient_and_store(u, t, {d.h + d_output, d.c}, saved, unit_dq, d_projected, maybe_d_q);
      if (left > 1) load(t + back);
    }
    if (gate == 0) {
#pragma unroll
      for (int g = 0; g < GATES; g++) dq[g].values[unit] = unit_dq.of[g];
    }
    __syncthreads();  // all of dq is written
    through_gate[gate][unit] = dot(weights, dq[gate].values);
    __syncthreads();  // every gate's term of dh is written
    if (has_state) {
#pragma unroll
      for (int g = 0; g < GATES; g++) d.h += through_gate[g][unit];
    }
  }
  if (has_state) write_state(d_initial + u.initial(), hidden, d);
}

// One thread for each unit of each sample. `state` is (STATES, samples, hidden), so that h is a
// contiguous matrix, and `q` is (samples, GATES * hidden).
extern "C" __global__ void
forward_step(int count, const real* projected, const real* q, const real* maybe_b_hn, real* state,
             const int64* maybe_lengths, real* history, real* h_before, real* cells, int t,
             int steps, int hidden) {
  int i = thread_index();
  Unit u = {i / hidden, i % hidden, steps, hidden}, one_step = {u.sample, u.unit, 1, hidden};
  if (i >= count || t >= u.length(maybe_lengths)) return;
  Gates p = u.read_gates(projected, t), unit_q = one_step.read_gates(q, 0);
  unit_q.of[GATES - 1] += u.last_gate_bias(maybe_b_hn, maybe_lengths);
  State old = read_state(state + i, count);
  write_state(state + i, count, cell_and_store(u, t, p, unit_q, old, history, h_before, cells));
}

// `maybe_through_q` is dq W_hh^T from the launch before. This step's dq goes to `dq_now`.
extern "C" __global__ void
backward_step(int count, const real* d_history, const real* cells, const real* maybe_through_q,
              real* d_state, const int64* maybe_lengths, real* d_projected, real* maybe_d_q,
              real* dq_now, int t, int steps, int hidden) {
  int i = thread_index();
  if (i >= count) return;
  Unit u = {i / hidden, i % hidden, steps, hidden}, one_step = {u.sample, u.unit, 1, hidden};
  State d = read_state(d_state + i, count);
  if (maybe_through_q) d.h += maybe_through_q[i];
  Gates dq = {};
  if (t < u.length(maybe_lengths)) {
    d.h += d_history[u.history(t)];
    d = gradient_and_store(u, t, d, ((const Saved*)cells)[u.cell(t)], dq, d_projected, maybe_d_q);
  }
  write_state(d_state + i, count, d);
  one_step.write_gates(dq_now, 0, dq);
}
