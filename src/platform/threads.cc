#include "platform/threads.h"

#include <atomic>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>

#include "xla/ffi/api/ffi.h"

namespace miops {
namespace {

// The caller may itself be the pool's only free thread, so it never waits for a helper to start.
// Everyone claims tasks from one counter, and a helper that starts late finds none.
struct TaskQueue {
  TaskQueue(int64_t count, const std::function<void(int64_t)>& task) : count(count), task(task) {}

  void Work() {
    int64_t done = 0;
    for (int64_t index = next++; index < count; index = next++) {
      ++done;
      try {
        task(index);
      } catch (...) {
        std::lock_guard lock(mutex);
        failure = std::current_exception();
      }
    }
    std::lock_guard lock(mutex);
    finished += done;
    if (finished == count) all_finished.notify_one();
  }

  void Wait() {
    std::unique_lock lock(mutex);
    all_finished.wait(lock, [&] { return finished == count; });
    if (failure) std::rethrow_exception(failure);
  }

  const int64_t count;
  const std::function<void(int64_t)>& task;
  std::atomic<int64_t> next = 0;
  std::mutex mutex;
  std::condition_variable all_finished;
  int64_t finished = 0;
  std::exception_ptr failure;
};

}  // namespace

void RunTasks(Device device, int64_t count, const std::function<void(int64_t)>& task) {
  if (count == 0) return;
  if (count == 1) return task(0);
  auto& pool = *static_cast<xla::ffi::ThreadPool*>(device.handle);
  const auto queue = std::make_shared<TaskQueue>(count, task);
  for (int64_t helper = 1; helper < Min(count, pool.num_threads()); ++helper) {
    pool.Schedule([queue] { queue->Work(); });
  }
  queue->Work();
  queue->Wait();
}

}  // namespace miops
