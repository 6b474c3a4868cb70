// Optimizer updates: each weight, gradient and state is read once and written once.
//
// The learning rate and the step count are read from memory, because a recorded graph freezes
// plain arguments. An average takes its `rate` and its `share` = 1 - rate apart: subtracting
// 0.999 from 1 in float32 would keep only four digits.
#include "common.cuh"

// Without decay the weight takes no part: it may be infinite, and 0 times that is NaN.
INLINE real decayed(real g, real w, real decay) { return decay != 0 ? g + decay * w : g; }

extern "C" __global__ void
sgd(int count, real* weight, const real* grad, real* velocity, const real* lr, real momentum,
    bool nesterov, real weight_decay) {
  int i = item();
  if (i >= count) return;
  real w = weight[i], g = decayed(grad[i], w, weight_decay);
  if (momentum != 0) {
    real v = momentum * velocity[i] + g;
    velocity[i] = v;
    g = nesterov ? g + momentum * v : v;
  }
  weight[i] = w - lr[0] * g;
}

extern "C" __global__ void
rmsprop(int count, real* weight, const real* grad, real* square, const real* lr, real rate,
        real share, real eps, real weight_decay) {
  int i = item();
  if (i >= count) return;
  real w = weight[i], g = decayed(grad[i], w, weight_decay);
  real s = rate * square[i] + share * g * g;
  weight[i] = w - lr[0] * g / (sqrt(s) + eps);
  square[i] = s;
}

// 1 - (1 - share)^steps, in a form that does not cancel.
INLINE real weight_so_far(real share, int64 steps) { return -expm1((real)steps * log1p(-share)); }

extern "C" __global__ void
adam(int count, real* weight, const real* grad, real* mean, real* square, const int64* step,
     const real* lr, real mean_rate, real mean_share, real square_rate, real square_share,
     real eps, real weight_decay, bool decoupled) {
  int i = item();
  if (i >= count) return;
  real w = weight[i], g = grad[i];
  if (decoupled) w *= 1 - lr[0] * weight_decay;
  else g = decayed(g, w, weight_decay);
  real m = mean_rate * mean[i] + mean_share * g;
  real s = square_rate * square[i] + square_share * g * g;
  real deviation = sqrt(s / weight_so_far(square_share, step[0]));
  weight[i] = w - lr[0] * (m / weight_so_far(mean_share, step[0])) / (deviation + eps);
  mean[i] = m;
  square[i] = s;
}
