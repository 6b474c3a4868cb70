// Runs a launch, and checks every load and store that its kernel makes.
//
// Kernels are compiled with -fsanitize=thread, which puts a call before each memory access. The
// sanitizer's own library is not linked: the functions at the end of this file take those calls.
//
// Two accesses to one element race if either is a write and nothing orders them. They are ordered
// if one thread made both, or if a barrier of their block lies between them. That does not depend
// on which thread ran first, so one run finds a race that a GPU might show once in a million.
#include <cstring>
#include <vector>

#include "threads.h"

constexpr unsigned UNWRITTEN = 0xFFFDFFFD;  // what new arrays are filled with; see memory.py

struct Buffer { char* start; long bytes, item_bytes; };
constexpr int SHARED = 0;  // the first buffer is the kernel's static variables

struct Access { int block = -1, phase, thread; };
// Two readers are enough to remember: any writer differs from at least one of them.
struct History { Access write, reads[2]; };

static std::vector<Buffer> buffers;
static std::vector<std::vector<History>> histories;  // for each element of each buffer

extern "C" { long emulator_bytes_read[2]; }  // by the last launch: global, then shared

static bool happened_before(const Access& other, int buffer) {
  if (other.block != block) return other.block < 0 || buffer == SHARED;
  return other.thread == thread || other.phase != phase;
}

static bool is_unwritten(int buffer, long item) {
  if (buffer == SHARED) return histories[SHARED][item].write.block != block;
  const Buffer& b = buffers[buffer];
  const unsigned pattern[] = {UNWRITTEN, UNWRITTEN};
  return b.item_bytes >= 4 && !memcmp(b.start + item * b.item_bytes, pattern, b.item_bytes);
}

static void check_item(int buffer, long item, bool writing, void* instruction) {
  History& history = histories[buffer][item];
  auto refuse = [&](const char* what) {
    abandon(what, instruction, buffer, item * buffers[buffer].item_bytes);
  };
  Access now = {block, phase, thread};

  if (!happened_before(history.write, buffer)) refuse("a race with another thread's write");
  if (writing) {
    for (const Access& read : history.reads)
      if (!happened_before(read, buffer)) refuse("a race with another thread's read");
    history.write = now;
  } else {
    if (is_unwritten(buffer, item)) refuse("a read of memory that was never written");
    history.reads[happened_before(history.reads[0], buffer) ? 0 : 1] = now;
  }
}

static bool within(const char* address, const void* start, long bytes) {
  return address >= (const char*)start && address < (const char*)start + bytes;
}

static void check(char* address, long bytes, bool writing, void* instruction) {
  if (within(address, stacks[thread], STACK_BYTES)) return;  // stands for the thread's registers
  for (int buffer = 0; buffer < (int)buffers.size(); buffer++) {
    const Buffer& b = buffers[buffer];
    long offset = address - b.start;
    if (offset < 0 || offset + bytes > b.bytes) continue;
    if (!writing) emulator_bytes_read[buffer == SHARED] += bytes;
    int shift = __builtin_ctzl(b.item_bytes);
    for (long item = offset >> shift; item << shift < offset + bytes; item++)
      check_item(buffer, item, writing, instruction);
    return;
  }
  for (const uint3* built_in : {&threadIdx, &blockIdx, &blockDim, &gridDim})
    if (within(address, built_in, sizeof(uint3)) && !writing) return;
  abandon(writing ? "a write out of bounds" : "a read out of bounds", instruction);
}

// Returns null if all went well.
extern "C" const Fault* emulator_launch(void (*entry)(void**), void** entry_arguments,
                                        const uint3* shape, const Buffer* given, int count) {
  kernel = entry, arguments = entry_arguments;
  gridDim = shape[0], blockDim = shape[1];
  fault = {};
  emulator_bytes_read[0] = emulator_bytes_read[1] = 0;
  buffers.assign(given, given + count);
  histories.resize(count);
  for (int i = 0; i < count; i++) histories[i].assign(given[i].bytes / given[i].item_bytes + 1, {});

  block = 0;
  for (unsigned z = 0; z < gridDim.z; z++)
    for (unsigned y = 0; y < gridDim.y; y++)
      for (unsigned x = 0; x < gridDim.x; x++, block++) {
        blockIdx = {x, y, z};
        run_block();
        if (fault.what) return &fault;
      }
  return nullptr;
}

#define CALLER __builtin_return_address(0)
#define HOOKS(bytes)                                                                    \
  void __tsan_read##bytes(char* address) { check(address, bytes, false, CALLER); } \
  void __tsan_write##bytes(char* address) { check(address, bytes, true, CALLER); }

extern "C" {
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
void __tsan_read_range(char* address, long bytes) { check(address, bytes, false, CALLER); }
void __tsan_write_range(char* address, long bytes) { check(address, bytes, true, CALLER); }
void __tsan_init() {}

// These come from -fsanitize=bounds,alignment.
void __ubsan_handle_out_of_bounds(void*, long) { abandon("an index out of bounds", CALLER); }
void __ubsan_handle_type_mismatch_v1(void*, void*) { abandon("a misaligned access", CALLER); }
}
