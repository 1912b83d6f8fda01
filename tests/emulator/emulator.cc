// Runs a GPU block on the host, with a fiber for each thread. A wave runs as far as it can before
// the next one starts, which is the least forgiving order that hardware could choose.
#include "emulator.h"

#include <boost/context/fiber.hpp>
#include <cstring>
#include <memory>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

bool run_in_reverse = false;

namespace {

using boost::context::fiber;

constexpr size_t kStackBytes = 64 << 10;
constexpr int kPoison = 0xff;  // NaN in every float type.

enum class Status { kRunnable, kAtShuffle, kAtBarrier, kDone };

struct Thread {
  fiber context, scheduler;
  Status status;
  const char* file;  // Of the barrier.
  int line;
  int value, source_lane, shuffled;
};

struct Allocation {
  std::unique_ptr<char[]> bytes;
  size_t size;
};

Thread* current;
std::map<const void*, Allocation> shared_memory;
constexpr char kDynamicSite{};

struct ReusedStack {
  unsigned thread;

  boost::context::stack_context allocate() {
    static char* const stacks = new char[kThreadLimit * kStackBytes];
    boost::context::stack_context stack;
    // The offset spreads the stacks' tops over the cache's sets.
    stack.size = kStackBytes - thread % 16 * 256;
    stack.sp = stacks + thread * kStackBytes + stack.size;
    return stack;
  }
  void deallocate(boost::context::stack_context&) {}
};

void Suspend(Status status) {
  Thread* self = current;
  self->status = status;
  self->scheduler = std::move(self->scheduler).resume();
}

// Runs a wave until every lane is at a barrier or done.
hipError_t RunWave(Thread* lanes, unsigned first_thread) {
  const int wave = wave_width;
  while (true) {
    int at_shuffle = 0;
    for (int i = 0; i < wave; ++i) {
      const int lane = run_in_reverse ? wave - 1 - i : i;
      current = &lanes[lane];
      threadIdx = first_thread + lane;
      if (current->status != Status::kDone) current->context = std::move(current->context).resume();
      at_shuffle += lanes[lane].status == Status::kAtShuffle;
    }
    if (at_shuffle == 0) return hipSuccess;
    if (at_shuffle < wave) return "part of a wave skipped a shuffle";
    for (int i = 0; i < wave; ++i) lanes[i].shuffled = lanes[lanes[i].source_lane].value;
  }
}

hipError_t RunBlock(const std::function<void()>& kernel) {
  const int wave = wave_width;
  for (auto& [site, memory] : shared_memory) memset(memory.bytes.get(), kPoison, memory.size);
  std::vector<Thread> threads(blockDim.x);
  for (unsigned i = 0; i < blockDim.x; ++i) {
    threads[i].context = fiber(std::allocator_arg, ReusedStack{i}, [&, i](fiber&& scheduler) {
      threads[i].scheduler = std::move(scheduler);
      kernel();
      threads[i].status = Status::kDone;
      return std::move(threads[i].scheduler);
    });
  }
  while (threads[0].status != Status::kDone) {
    for (unsigned i = 0; i < blockDim.x; i += wave) {
      const unsigned first = run_in_reverse ? blockDim.x - wave - i : i;
      if (hipError_t error = RunWave(&threads[first], first)) return error;
    }
    for (const Thread& thread : threads) {
      if (thread.status != threads[0].status || thread.file != threads[0].file ||
          thread.line != threads[0].line) {
        return "part of a block skipped a barrier";
      }
    }
  }
  size_t shared_bytes = 0;
  for (auto& [site, memory] : shared_memory) shared_bytes += memory.size;
  return shared_bytes > kSharedLimit ? "too much shared memory" : hipSuccess;
}

int Lane() { return threadIdx.x % wave_width; }

// A lane whose source lies outside the wave gets its own value.
int Shuffle(int value, int source_lane) {
  current->value = value;
  current->source_lane = 0 <= source_lane && source_lane < wave_width ? source_lane : Lane();
  Suspend(Status::kAtShuffle);
  return current->shuffled;
}

}  // namespace

void Barrier(const char* file, int line) {
  current->file = file;
  current->line = line;
  Suspend(Status::kAtBarrier);
}

void* SharedMemory(const void* site, size_t bytes) {
  Allocation& memory = shared_memory[site];
  if (!memory.bytes) {
    memory = {std::make_unique<char[]>(bytes), bytes};
    memset(memory.bytes.get(), kPoison, bytes);
  }
  return memory.bytes.get();
}

void* DynamicSharedMemory() { return SharedMemory(&kDynamicSite, 0); }

hipError_t Run(unsigned blocks, unsigned threads, size_t dynamic_shared_bytes,
               const std::function<void()>& kernel) {
  if (blocks == 0 || threads == 0) return "an empty grid";
  if (threads > kThreadLimit) return "too many threads";
  if (threads % wave_width != 0) return "a block that ends in part of a wave";
  shared_memory.clear();
  SharedMemory(&kDynamicSite, dynamic_shared_bytes);
  blockDim = threads;
  gridDim = blocks;
  for (unsigned i = 0; i < blocks; ++i) {
    blockIdx = run_in_reverse ? blocks - 1 - i : i;
    if (hipError_t error = RunBlock(kernel)) return error;
  }
  return hipSuccess;
}

std::string Misbehave(const std::string& fault) {
  std::function<void()> body = [&] {
    if (fault == "shared") SharedMemory(&fault, kSharedLimit + 1);
    if (fault == "barrier" && threadIdx.x < 64) __syncthreads();
    if (fault == "shuffle" && threadIdx.x > 0) __shfl_xor(0, 1);
  };
  long runs = 0;
  const Kernel kernel{[](void* body) { (*static_cast<std::function<void()>*>(body))(); }, &runs};
  void* arguments[] = {&body};
  const unsigned blocks = fault == "grid" ? 0 : 1;
  const unsigned threads = fault == "threads" ? 2 * kThreadLimit : 128;
  const hipError_t error = hipLaunchKernel(&kernel, blocks, threads, arguments, 0, nullptr);
  return error ? error : "";
}

}  // namespace emulator

using emulator::Lane;
using emulator::Shuffle;

int __shfl_up(int value, unsigned distance) { return Shuffle(value, Lane() - distance); }
int __shfl_xor(int value, int mask) { return Shuffle(value, Lane() ^ mask); }
int __builtin_amdgcn_readfirstlane(int value) { return Shuffle(value, 0); }
