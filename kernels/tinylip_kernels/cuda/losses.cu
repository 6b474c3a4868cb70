// Losses that start from logits. Each kernel gives a sample's loss and its gradient together.
//
// Labels and lengths cannot be checked on the host while a graph replays. So a sample with one
// out of range gets a loss and a gradient of NaN, and nothing is read out of bounds.
#include "common.cuh"

// Combine one value from each lane of a warp. Lanes swap registers directly, in five rounds that
// each double how many have been heard from, and all of them end with the result.
template <class T, class Combine>
INLINE T across_warp(T value, Combine combine) {
  for (int distance = WARP / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(0xffffffff, value, distance));
  return value;
}

template <class T>
INLINE T warp_sum(T value) { return across_warp(value, [](T a, T b) { return a + b; }); }

// The log softmax of one row, prepared by a whole warp. The largest logit is taken off first, so
// that exp cannot overflow.
template <class T>
struct LogSoftmax {
  T largest, log_sum;

  INLINE LogSoftmax(const real* logits, int classes) {
    int lane = threadIdx.x % WARP;
    T most = -infinity(), sum = 0;
    for (int c = lane; c < classes; c += WARP) most = fmax(most, (T)logits[c]);
    largest = across_warp(most, [](T a, T b) { return fmax(a, b); });
    for (int c = lane; c < classes; c += WARP) sum += exp(logits[c] - largest);
    log_sum = log(warp_sum(sum));
  }
  INLINE T operator()(real logit) const { return logit - largest - log_sum; }
};

// One warp for each sample. The target is `spread` on every class, and `peak` more on the label.
extern "C" __global__ void
cross_entropy(const real* logits, const int64* labels, real* losses, real* gradient, real peak,
              real spread, int samples, int classes) {
  int sample = blockIdx.x * blockDim.y + threadIdx.y;
  if (sample >= samples) return;
  logits += sample * classes;
  int64 label = labels[sample];
  LogSoftmax<real> log_softmax(logits, classes);
  if (label < 0 || label >= classes) log_softmax.log_sum = not_a_number();

  real loss = 0;
  for (int c = threadIdx.x; c < classes; c += WARP) {
    real log_p = log_softmax(logits[c]), target = spread + (c == label ? peak : 0);
    if (target > 0) loss -= target * log_p;  // a class masked with -infinity costs nothing
    gradient[sample * classes + c] = exp(log_p) - target;
  }
  loss = warp_sum(loss);
  if (threadIdx.x == 0) losses[sample] = label < 0 || label >= classes ? not_a_number() : loss;
}

// log(e^a + e^b + e^c).
INLINE double log_add(double a, double b, double c) {
  double most = fmax(a, fmax(b, c));
  if (most == -infinity()) return a + b + c;  // -infinity, or a NaN that fmax passed over
  return most + log(exp(a - most) + exp(b - most) + exp(c - most));
}

// One block for each sample, with its threads spread over the states: a blank before, between and
// after the letters. The sweep from the first frame and the sweep from the last share a loop.
// Paths are summed in float64, as in the reference: their logarithms grow with the length.
//
// `log_probabilities` is (samples, max_frames, classes). `before` and `after` are (samples,
// max_frames, 2 * max_letters + 1), and hold log P(reaching a state at a frame) from either end,
// without that frame's own emission.
extern "C" __global__ void
ctc(const real* logits, const int64* targets, const int64* input_lengths,
    const int64* target_lengths, real* losses, real* gradient, double* log_probabilities,
    double* before, double* after, int blank, int max_frames, int max_letters, int classes) {
  int sample = blockIdx.x, width = 2 * max_letters + 1;
  logits += sample * max_frames * classes;
  gradient += sample * max_frames * classes;
  log_probabilities += sample * max_frames * classes;
  before += sample * max_frames * width;
  after += sample * max_frames * width;
  targets += sample * max_letters;

  int64 frames = input_lengths[sample], letters = target_lengths[sample];
  bool valid = frames >= 1 && frames <= max_frames && letters >= 0 && letters <= max_letters;
  for (int i = 0; valid && i < letters; i++) valid = targets[i] >= 0 && targets[i] < classes;
  if (!valid) {
    for (int i = threadIdx.x; i < max_frames * classes; i += blockDim.x)
      gradient[i] = not_a_number();
    if (threadIdx.x == 0) losses[sample] = not_a_number();
    return;
  }

  int states = 2 * letters + 1;
  auto class_of = [&](int state) { return state % 2 ? (int)targets[state / 2] : blank; };
  auto emit = [&](int t, int state) { return log_probabilities[t * classes + class_of(state)]; };

  // One warp for each frame. The gradient starts as the softmax, and as zero past the end.
  for (int t = threadIdx.x / WARP; t < max_frames; t += blockDim.x / WARP) {
    LogSoftmax<double> log_softmax(logits + t * classes, classes);
    for (int i = t * classes + threadIdx.x % WARP; i < (t + 1) * classes; i += WARP) {
      log_probabilities[i] = log_softmax(logits[i]);
      gradient[i] = t < frames ? exp(log_probabilities[i]) : 0;
    }
  }

  for (int step = 0; step < frames; step++) {
    for (int job = threadIdx.x; job < 2 * states; job += blockDim.x) {
      bool forwards = job < states;
      double* arrivals = forwards ? before : after;
      int ahead = forwards ? 1 : -1, passed = job % states;  // states passed, from this end
      int t = forwards ? step : frames - 1 - step, s = forwards ? passed : states - 1 - passed;
      auto from = [&](int back) -> double {  // the paths that were `back` states behind s
        int state = s - back * ahead;
        // Only the blank between two different letters may be skipped.
        if (back > passed || (back == 2 && class_of(state) == class_of(s))) return -infinity();
        return arrivals[(t - ahead) * width + state] + emit(t - ahead, state);
      };
      double opening = passed < 2 ? 0 : -infinity();  // with a blank, or with the first letter
      arrivals[t * width + s] = step == 0 ? opening : log_add(from(0), from(1), from(2));
    }
    __syncthreads();  // this frame is whole, and after the first round so is the softmax
  }

  auto through = [&](int t, int s) {
    return before[t * width + s] + emit(t, s) + after[t * width + s];
  };
  double likelihood = log_add(through(0, 0), states > 1 ? through(0, 1) : -infinity(), -infinity());
  if (threadIdx.x == 0) losses[sample] = -likelihood;
  // One thread for each frame: states that share a class then subtract in a fixed order.
  for (int t = threadIdx.x; t < frames; t += blockDim.x)
    for (int s = 0; s < states; s++)
      gradient[t * classes + class_of(s)] -= exp(through(t, s) - likelihood);
}
