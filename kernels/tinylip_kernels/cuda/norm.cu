// Batch normalisation of (rows, channels): sums down the columns, then one pass over the values.
#include "columns.cuh"

// The variance takes a second pass: in mean(x^2) - mean(x)^2, cancellation would lose its digits.
extern "C" __global__ void
squared_deviations(const real* x, const real* mean, real* parts, int rows, int channels) {
  sum_columns(rows, channels, parts, [=](int i, int c) {
    real deviation = x[i] - mean[c];
    return deviation * deviation;
  });
}

extern "C" __global__ void
normalise(int count, const real* x, const real* mean, const real* variance, const real* gamma,
          const real* beta, real* y, real eps, int channels) {
  int i = thread_index(), c = (unsigned)i % channels;
  if (i < count) y[i] = gamma[c] * (x[i] - mean[c]) * rsqrt(variance[c] + eps) + beta[c];
}

extern "C" __global__ void
gamma_grad(const real* dy, const real* x, const real* mean, const real* variance, real eps,
           real* parts, int rows, int channels) {
  sum_columns(rows, channels, parts, [=](int i, int c) {
    return dy[i] * (x[i] - mean[c]) * rsqrt(variance[c] + eps);
  });
}

extern "C" __global__ void
input_grad(int count, const real* dy, const real* x, const real* mean, const real* variance,
           const real* gamma, const real* d_gamma, const real* d_beta, real* dx, real eps,
           real one_over_rows, int channels) {
  int i = thread_index(), c = (unsigned)i % channels;
  if (i >= count) return;
  real scale = rsqrt(variance[c] + eps), normalised = (x[i] - mean[c]) * scale;
  dx[i] = gamma[c] * scale * (dy[i] - one_over_rows * (d_beta[c] + normalised * d_gamma[c]));
}
