// Optimizer updates: each weight, gradient and state is read once and written once.
//
// The learning rate and the step count are read from memory, because a recorded graph replays with
// the same scalar arguments. A moving average takes both its `rate` and `complement` = 1 - rate:
// computed here in float32, 1 - 0.999 would keep only four digits.
#include "common.cuh"

// The gradient with weight decay. The test matters: w may be infinite, and 0 * infinity is NaN.
INLINE real decayed(real g, real w, real decay) { return decay != 0 ? g + decay * w : g; }

extern "C" __global__ void
sgd(int count, real* weight, const real* grad, real* velocity, const real* lr, real momentum,
    bool nesterov, real weight_decay) {
  int i = thread_index();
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
        real complement, real eps, real weight_decay) {
  int i = thread_index();
  if (i >= count) return;
  real w = weight[i], g = decayed(grad[i], w, weight_decay);
  real s = rate * square[i] + complement * g * g;
  weight[i] = w - lr[0] * g / (sqrt(s) + eps);
  square[i] = s;
}

// Adam's bias correction 1 - beta^t at step t, computed from 1 - beta so as to avoid cancellation.
INLINE real correction(real complement, real t) { return -expm1(t * log1p(-complement)); }

extern "C" __global__ void
adam(int count, real* weight, const real* grad, real* mean, real* square, const int64* step,
     const real* lr, real beta1, real complement1, real beta2, real complement2, real eps,
     real weight_decay, bool decoupled) {
  int i = thread_index();
  if (i >= count) return;
  real w = weight[i], g = grad[i];
  if (decoupled) w *= 1 - lr[0] * weight_decay;
  else g = decayed(g, w, weight_decay);
  real m = beta1 * mean[i] + complement1 * g;
  real s = beta2 * square[i] + complement2 * g * g;
  real deviation = sqrt(s / correction(complement2, step[0]));
  weight[i] = w - lr[0] * (m / correction(complement1, step[0])) / (deviation + eps);
  mean[i] = m;
  square[i] = s;
}
