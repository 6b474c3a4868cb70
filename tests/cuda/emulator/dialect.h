// CUDA's keywords and built-ins, defined so that g++ compiles a .cu source as it stands.
// What is missing here (atomics, dynamic shared memory) is missing because no kernel uses it.

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads)  // the compile check holds kernels to their registers
// Blocks run one after another, so a static variable serves each in turn as its shared memory.
#define __shared__ static
#define __syncthreads() emulator_barrier(__LINE__)
#define __shfl_xor_sync(mask, value, lanes) shuffle_xor(mask, value, lanes, __LINE__)

struct uint3 { unsigned x, y, z; };

extern "C" {
extern uint3 threadIdx, blockIdx, blockDim, gridDim;
void emulator_barrier(int line);
double emulator_shuffle_xor(unsigned mask, double value, int lanes, int line);
}

template <class T>
T shuffle_xor(unsigned mask, T value, int lanes, int line) {
  return emulator_shuffle_xor(mask, value, lanes, line);
}

// Overloads in place of <cmath>, which takes longer to compile than most kernels do.
#define FOR_BOTH_FLOATS(name)                                     \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
namespace overloads {
FOR_BOTH_FLOATS(exp)
FOR_BOTH_FLOATS(expm1)
FOR_BOTH_FLOATS(log)
FOR_BOTH_FLOATS(log1p)
FOR_BOTH_FLOATS(sqrt)
FOR_BOTH_FLOATS(tanh)
inline float fmax(float a, float b) { return __builtin_fmaxf(a, b); }
inline double fmax(double a, double b) { return __builtin_fmax(a, b); }
template <class T> T rsqrt(T x) { return 1 / sqrt(x); }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
}
using namespace overloads;

// The driver copies each argument's bytes from an array of pointers, and so does this.
// EXPORT(kernel) follows the source, once for each kernel.
template <class T, T... values> struct Sequence {};

template <class... Parameters, int... positions>
__forceinline__ void call(void (*kernel)(Parameters...), void** arguments,
                          Sequence<int, positions...>) {
  kernel(*(Parameters*)arguments[positions]...);
}

template <class... Parameters>
__forceinline__ void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, Sequence<int, __integer_pack((int)sizeof...(Parameters))...>());
}

// How many bytes each parameter takes. A zero ends the list.
template <class... Parameters>
const long* parameter_sizes(void (*)(Parameters...)) {
  static const long sizes[] = {sizeof(Parameters)..., 0};
  return sizes;
}

#define EXPORT(kernel)                                                          \
  extern "C" __attribute__((no_sanitize("thread", "undefined")))                \
  void kernel##_call(void** arguments) { call(kernel, arguments); }             \
  extern "C" const long* kernel##_sizes() { return parameter_sizes(kernel); }

// Where the linker put this library, and within it the static variables.
extern "C" char __ehdr_start[], __bss_start[], _end[];
extern "C" { char* emulator_landmarks[] = {__ehdr_start, __bss_start, _end}; }
