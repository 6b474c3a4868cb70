// The threads of one block, as fibers: each has a stack of its own, and runs until it finishes or
// has to wait for others. No two ever run at once, so a launch always goes the same way.
#include <csetjmp>
#include <cstdio>
#include <ucontext.h>

struct uint3 { unsigned x, y, z; };
extern "C" { uint3 threadIdx, blockIdx, blockDim, gridDim; }

constexpr int WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 64 << 10;

// The first fault ends the launch.
struct Fault {
  const char* what;
  void* instruction;  // for addr2line; null if there is none
  long buffer, byte;  // -1 if no buffer is involved
  long block, thread;
};

enum State { READY, AT_BARRIER, AT_SHUFFLE, FINISHED };

struct Fiber {
  jmp_buf resume_point;
  bool started;
  State state;
  int line;  // of the barrier or shuffle at which it waits
  double offered, received;
  int partner;
};

alignas(64) static char stacks[MOST_THREADS][STACK_BYTES];
static Fiber fibers[MOST_THREADS];
static jmp_buf scheduler;
static Fault fault;
static void (*kernel)(void**), **arguments;

static int block, thread;  // the ones now running
static int phase;          // goes up at every barrier and at every new block

static void report(const char* what, void* instruction = nullptr, long buffer = -1, long byte = 0) {
  fault = {what, instruction, buffer, byte, block, thread};
}

// Report a fault from inside a kernel, which never resumes.
template <class... Details>
[[noreturn]] static void abandon(Details... details) {
  report(details...);
  _longjmp(scheduler, 1);
}

static void wait(State state, int line) {
  fibers[thread].state = state;
  fibers[thread].line = line;
  if (!_setjmp(fibers[thread].resume_point)) _longjmp(scheduler, 1);
}

static void run_kernels_forever() {
  while (true) {
    kernel(arguments);
    wait(FINISHED, 0);
  }
}

static void resume(unsigned number) {
  thread = number;
  threadIdx = {number % blockDim.x, number / blockDim.x % blockDim.y,
               number / (blockDim.x * blockDim.y)};
  if (_setjmp(scheduler)) return;
  if (fibers[thread].started) _longjmp(fibers[thread].resume_point, 1);
  // A context is used only to get on to a new stack. Switching with one costs a system call.
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK_BYTES};
  makecontext(&context, run_kernels_forever, 0);
  fibers[thread].started = true;
  setcontext(&context);
}

static bool all_waiting(int first, int end, State state) {
  for (int t = first; t < end; t++)
    if (fibers[t].state != state || fibers[t].line != fibers[first].line) return false;
  return true;
}

// Let go of the threads whose company is complete. Returns whether there were any.
static bool release(int threads) {
  if (all_waiting(0, threads, AT_BARRIER)) {
    for (int t = 0; t < threads; t++) fibers[t].state = READY;
    phase++;
    return true;
  }
  bool released = false;
  for (int first = 0; first + WARP <= threads; first += WARP) {
    if (!all_waiting(first, first + WARP, AT_SHUFFLE)) continue;
    for (int t = first; t < first + WARP; t++) {
      fibers[t].received = fibers[fibers[t].partner].offered;
      fibers[t].state = READY;
    }
    released = true;
  }
  return released;
}

static void run_block() {
  int threads = blockDim.x * blockDim.y * blockDim.z;
  for (int t = 0; t < threads; t++) fibers[t].state = READY;
  phase++;
  do {
    for (int t = 0; t < threads && !fault.what; t++)
      if (fibers[t].state == READY) resume(t);
  } while (!fault.what && release(threads));

  if (!fault.what && !all_waiting(0, threads, FINISHED))
    report("a barrier or shuffle that some threads never reach");
  if (fault.what)
    for (Fiber& fiber : fibers) fiber.started = false;  // some are stuck inside the kernel
}

extern "C" void emulator_barrier(int line) { wait(AT_BARRIER, line); }

extern "C" double emulator_shuffle_xor(unsigned mask, double value, int lanes, int line) {
  if (mask != 0xffffffff || lanes < 0 || lanes >= WARP)
    abandon("a shuffle that is not across one whole warp", __builtin_return_address(0));
  fibers[thread].offered = value;
  fibers[thread].partner = thread ^ lanes;
  wait(AT_SHUFFLE, line);
  return fibers[thread].received;
}
