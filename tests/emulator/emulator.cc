// Runs a GPU block on the host, with a fiber for each thread. A wave runs as far as it can before
// the next one starts, which is the least forgiving order that hardware could choose. A block
// likewise runs until it polls for a word that has not come, and only then does another get a turn.
#include "emulator.h"

#include <boost/context/fiber.hpp>
#include <cstring>
#include <memory>
#include <random>
#include <vector>

#include "platform/dtype.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

bool run_in_reverse = false;
unsigned schedule_seed = 0;
int multiprocessors = 6;  // As in an integrated GPU.
int busy_multiprocessors = 0;

namespace {

using boost::context::fiber;

constexpr size_t kStackBytes = 64 << 10;
constexpr int kPoison = 0xff;  // NaN in every float type.

enum class Status { kRunnable, kAtShuffle, kAtBarrier, kPolling, kDone };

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

// A block that has started.
struct Block {
  unsigned index;
  std::vector<Thread> threads;
  std::map<const void*, Allocation> shared_memory;

  bool IsDone() const { return threads.empty(); }
};

Thread* current;
Block* current_block;
constexpr char kDynamicSite{};

struct ReusedStack {
  unsigned multiprocessor, thread;

  boost::context::stack_context allocate() {
    static auto& all = *new std::map<unsigned, char*>;
    char*& stacks = all[multiprocessor];
    if (!stacks) stacks = new char[kThreadLimit * kStackBytes];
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

// Runs a wave until every lane is at a barrier or done, or one is polling.
hipError_t RunWave(Thread* lanes, unsigned first_thread) {
  const int wave = wave_width;
  while (true) {
    int at_shuffle = 0, polling = 0;
    for (int i = 0; i < wave; ++i) {
      const int lane = run_in_reverse ? wave - 1 - i : i;
      current = &lanes[lane];
      threadIdx = first_thread + lane;
      if (current->status == Status::kRunnable || current->status == Status::kPolling) {
        current->context = std::move(current->context).resume();
      }
      at_shuffle += lanes[lane].status == Status::kAtShuffle;
      polling += lanes[lane].status == Status::kPolling;
    }
    if (at_shuffle == 0 || polling > 0) return hipSuccess;
    if (at_shuffle < wave) return "part of a wave skipped a shuffle";
    for (int i = 0; i < wave; ++i) {
      lanes[i].shuffled = lanes[lanes[i].source_lane].value;
      lanes[i].status = Status::kRunnable;
    }
  }
}

void Start(Block& block, unsigned index, unsigned multiprocessor, size_t dynamic_shared_bytes,
           const std::function<void()>& kernel) {
  current_block = &block;
  block.index = index;
  SharedMemory(&kDynamicSite, dynamic_shared_bytes);
  for (auto& [site, memory] : block.shared_memory) memset(memory.bytes.get(), kPoison, memory.size);
  block.threads = std::vector<Thread>(blockDim.x);
  for (unsigned i = 0; i < blockDim.x; ++i) {
    Thread& thread = block.threads[i];
    thread.context = fiber(std::allocator_arg, ReusedStack{multiprocessor, i}, [&](fiber&& from) {
      thread.scheduler = std::move(from);
      kernel();
      thread.status = Status::kDone;
      return std::move(thread.scheduler);
    });
  }
}

// Runs a block until it is done, or has to wait for another.
hipError_t Continue(Block& block) {
  const int wave = wave_width;
  current_block = &block;
  blockIdx = block.index;
  std::vector<Thread>& threads = block.threads;
  while (true) {
    for (unsigned i = 0; i < blockDim.x; i += wave) {
      const unsigned first = run_in_reverse ? blockDim.x - wave - i : i;
      if (hipError_t error = RunWave(&threads[first], first)) return error;
    }
    for (const Thread& thread : threads) {
      if (thread.status == Status::kPolling) return hipSuccess;
    }
    for (const Thread& thread : threads) {
      if (thread.status != threads[0].status || thread.file != threads[0].file ||
          thread.line != threads[0].line) {
        return "part of a block skipped a barrier";
      }
    }
    if (threads[0].status == Status::kDone) break;
    for (Thread& thread : threads) thread.status = Status::kRunnable;
  }
  threads.clear();
  size_t shared_bytes = 0;
  for (auto& [site, memory] : block.shared_memory) shared_bytes += memory.size;
  return shared_bytes > shared_limit ? "too much shared memory" : hipSuccess;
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

void Poll() { Suspend(Status::kPolling); }

void* SharedMemory(const void* site, size_t bytes) {
  Allocation& memory = current_block->shared_memory[site];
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
  blockDim = threads;
  gridDim = blocks;
  std::vector<Block> places(multiprocessors - busy_multiprocessors);
  std::minstd_rand random(schedule_seed);
  unsigned started = 0, finished = 0;
  for (unsigned place = 0; finished < blocks;) {
    Block& block = places[place];
    if (block.IsDone() && started < blocks) {
      const unsigned index = run_in_reverse ? blocks - 1 - started : started;
      Start(block, index, place, dynamic_shared_bytes, kernel);
      ++started;
    }
    if (!block.IsDone()) {
      if (hipError_t error = Continue(block)) return error;
      finished += block.IsDone();
      if (block.IsDone()) continue;  // The next block takes its place.
    }
    const unsigned ahead = schedule_seed ? random() : run_in_reverse ? places.size() - 1 : 1;
    place = (place + ahead) % places.size();
  }
  return hipSuccess;
}

void MultiplyTiles(float (&c)[4], uint4 a, uint2 b) {
  static float left[16][16], right[8][16];
  const int g = Lane() / 4, q = Lane() % 4;
  const auto put = [&](float* row, unsigned low, unsigned high) {
    for (int i = 0; i < 4; ++i) {
      const auto bits = static_cast<uint16_t>((i < 2 ? low : high) >> (i % 2 * 16));
      row[4 * q + i] = miops::Widen(miops::Float16{bits});
    }
  };
  put(left[g], a.x, a.z);
  put(left[g + 8], a.y, a.w);
  put(right[g], b.x, b.y);
  Shuffle(0, 0);  // Waits for the other lanes.
  for (int i = 0; i < 4; ++i) {
    for (int k = 0; k < 16; ++k) c[i] += left[g + i / 2 * 8][k] * right[2 * q + i % 2][k];
  }
  Shuffle(0, 0);
}

std::string Misbehave(const std::string& fault) {
  std::function<void()> body = [&] {
    if (fault == "shared") SharedMemory(&fault, shared_limit + 1);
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
