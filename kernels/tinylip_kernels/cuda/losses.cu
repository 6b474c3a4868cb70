// Losses that start from logits. Each kernel gives a sample's loss and its gradient together.
//
// Labels and lengths cannot be checked on the host while a graph replays. So a sample with one
// out of range gets a loss and a gradient of NaN, and nothing is read out of bounds.
#include "common.cuh"

// A warp reduction: combine one value from each lane (thread) of a warp. Pairs of lanes exchange
// registers with shuffles. After five rounds (2^5 = 32), every lane has the result.
template <class T, class Combine>
INLINE T warp_reduce(T value, Combine combine) {
  for (int distance = WARP / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
}

template <class T>
INLINE T warp_sum(T value) { return warp_reduce(value, [](T a, T b) { return a + b; }); }

// The log softmax of one row, computed by a whole warp. The largest logit is subtracted first, so
// that exp cannot overflow. One logit of +infinity takes all the probability, and two give NaN.
template <class T>
struct LogSoftmax {
  T largest, log_sum;

  INLINE LogSoftmax(const real* logits, int classes) {
    int lane = threadIdx.x % WARP;
    T lane_max = -infinity(), sum = 0;
    for (int c = lane; c < classes; c += WARP) lane_max = fmax(lane_max, (T)logits[c]);
    largest = warp_reduce(lane_max, [](T a, T b) { return fmax(a, b); });
    for (int c = lane; c < classes; c += WARP) sum += exp(shifted(logits[c]));
    sum = warp_sum(sum);
    log_sum = largest == infinity() && sum != 1 ? (T)not_a_number() : log(sum);
  }
  INLINE T shifted(real logit) const { return logit == infinity() ? 0 : logit - largest; }
  INLINE T operator()(real logit) const { return shifted(logit) - log_sum; }
};

// One warp for each sample. With label smoothing, the target probability is `smoothed` for every
// class, plus `confidence` for the label.
extern "C" __global__ void
cross_entropy(const real* logits, const int64* labels, real* losses, real* gradient,
              real confidence, real smoothed, int samples, int classes) {
  int sample = blockIdx.x * blockDim.y + threadIdx.y;
  if (sample >= samples) return;
  logits += sample * classes;
  int64 label = labels[sample];
  LogSoftmax<real> log_softmax(logits, classes);
  if (label < 0 || label >= classes) log_softmax.log_sum = not_a_number();

  real loss = 0;
  for (int c = threadIdx.x; c < classes; c += WARP) {
    real log_p = log_softmax(logits[c]), target = smoothed + (c == label ? confidence : 0);
    if (target > 0) loss -= target * log_p;  // or a masked class would give 0 * -infinity = NaN
    gradient[sample * classes + c] = exp(log_p) - target;
  }
  loss = warp_sum(loss);
  if (threadIdx.x == 0) losses[sample] = label < 0 || label >= classes ? not_a_number() : loss;
}

// A log probability, stored as huge + rest. A masked logit such as -1e30 goes in `huge`. Added to
// the ordinary logits, it would round them away, and all paths would look equally likely.
struct LogP {
  double huge, rest;
};

INLINE LogP split(double logit, double huge) {
  return logit < -huge || logit > huge ? LogP{logit, 0} : LogP{0, logit};
}

// a - b, which is 0 for equal infinities too.
INLINE double minus(double a, double b) { return a == b ? 0 : a - b; }

// The log-sum-exp of the paths that enter a state. They come from the first `sources` of alpha[0],
// alpha[-1] and alpha[-2]. `shares` gets the fraction of the probability that each one brings.
INLINE LogP sum_incoming(const LogP* alpha, int sources, double* shares) {
  double max_huge = -infinity(), largest = -infinity(), total = 0, terms[3];
  for (int back = 0; back < sources; back++) max_huge = fmax(max_huge, alpha[-back].huge);
  for (int back = 0; back < 3; back++) {
    terms[back] = -infinity();
    if (back < sources) terms[back] = alpha[-back].rest + minus(alpha[-back].huge, max_huge);
    largest = fmax(largest, terms[back]);
  }
  for (int back = 0; back < 3; back++) terms[back] = exp(minus(terms[back], largest));
  for (int back = 0; back < 3; back++) total += terms[back];
  for (int back = 0; back < 3; back++) shares[back] = terms[back] * (1 / total);
  return {max_huge, largest + log(total)};
}

// One block for each sample, with its threads spread over the states: a blank before, between and
// after the letters. It runs the forward recursion and then backpropagates through it, as the
// reference does. Paths are summed in float64: their logarithms grow with the length.
//
// With width = 2 * max_letters + 1, each sample has this scratch memory:
//   emissions  (max_frames, classes) of LogP
//   alphas     (2, width) of LogP: even frames read the first row and write the second
//   shares     (max_frames, width, 3): of the paths in state s, the share that came from s - back
//   occupancy  (max_frames, width): P(the path is in state s at frame t)
extern "C" __global__ void
ctc(const real* logits, const int64* targets, const int64* input_lengths,
    const int64* target_lengths, real* losses, real* gradient, double* all_emissions,
    double* all_alphas, double* shares, double* occupancy, real huge, int blank, int max_frames,
    int max_letters, int classes) {
  int sample = blockIdx.x, width = 2 * max_letters + 1;
  logits += sample * max_frames * classes;
  gradient += sample * max_frames * classes;
  LogP* emissions = (LogP*)all_emissions + sample * max_frames * classes;
  LogP* alphas = (LogP*)all_alphas + sample * 2 * width;
  shares += sample * max_frames * width * 3;
  occupancy += sample * max_frames * width;
  targets += sample * max_letters;

  int64 frames = input_lengths[sample], letters = target_lengths[sample];
  bool valid = frames >= 0 && frames <= max_frames && letters >= 0 && letters <= max_letters;
  for (int i = 0; valid && i < letters; i++) valid = targets[i] >= 0 && targets[i] < classes;
  if (!valid) {
    for (int i = threadIdx.x; i < max_frames * classes; i += blockDim.x)
      gradient[i] = not_a_number();
    if (threadIdx.x == 0) losses[sample] = not_a_number();
    return;
  }

  int states = 2 * letters + 1;
  auto class_of = [&](int state) { return state % 2 ? (int)targets[state / 2] : blank; };

  // One warp for each frame. The gradient starts as the softmax, and as zero past the end.
  for (int t = threadIdx.x / WARP; t < max_frames; t += blockDim.x / WARP) {
    LogSoftmax<double> log_softmax(logits + t * classes, classes);
    LogP top = split(log_softmax.largest, huge);
    for (int i = t * classes + threadIdx.x % WARP; i < (t + 1) * classes; i += WARP) {
      LogP logit = split(logits[i], huge);
      emissions[i] = {minus(logit.huge, top.huge), logit.rest - top.rest - log_softmax.log_sum};
      gradient[i] = t < frames ? exp(log_softmax(logits[i])) : 0;
    }
  }
  // Before the first frame, every path is in the first blank.
  for (int s = threadIdx.x; s < states; s += blockDim.x)
    alphas[s] = s == 0 ? LogP{0, 0} : LogP{-infinity(), -infinity()};
  __syncthreads();

  for (int t = 0; t < frames; t++) {
    for (int s = threadIdx.x; s < states; s += blockDim.x) {
      // Only the blank between two different letters may be skipped.
      int sources = s == 0 ? 1 : s == 1 || class_of(s) == class_of(s - 2) ? 2 : 3;
      LogP sum = sum_incoming(alphas + t % 2 * width + s, sources, shares + (t * width + s) * 3);
      LogP emission = emissions[t * classes + class_of(s)];
      alphas[(t + 1) % 2 * width + s] = {sum.huge + emission.huge, sum.rest + emission.rest};
    }
    __syncthreads();  // all of this frame's alphas are written
  }

  // A path may end in the last blank or the last letter: the sources of the last state.
  int last = states - 1;
  double endings[3];
  LogP likelihood = sum_incoming(alphas + frames % 2 * width + last, last == 0 ? 1 : 2, endings);
  if (threadIdx.x == 0) losses[sample] = -(likelihood.huge + likelihood.rest);

  for (int t = frames - 1; t >= 0; t--) {
    for (int s = threadIdx.x; s < states; s += blockDim.x) {
      double here = 0;
      if (t == frames - 1)
        here = s == last ? endings[0] : s == last - 1 ? endings[1] : 0;
      else
        for (int ahead = 0; ahead < 3 && s + ahead < states; ahead++) {
          int next = (t + 1) * width + s + ahead;
          here += occupancy[next] * shares[next * 3 + ahead];
        }
      occupancy[t * width + s] = here;
    }
    __syncthreads();
  }
  // One thread for each frame, so states of the same class subtract in a fixed order.
  for (int t = threadIdx.x; t < frames; t += blockDim.x)
    for (int s = 0; s < states; s++)
      gradient[t * classes + class_of(s)] -= occupancy[t * width + s];
}
