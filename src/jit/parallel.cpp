#include "jit/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

namespace warpfit::jit {

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work,
                 const std::function<void(std::size_t)>& progress) {
  std::atomic<std::size_t> next = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::size_t done = 0;
  std::exception_ptr failure;

  const auto take_turns = [&] {
    for (std::size_t i = next++; i < count; i = next++) {
      std::exception_ptr thrown;
      try {
        work(i);
      } catch (...) {
        thrown = std::current_exception();
      }
      const std::scoped_lock lock(mutex);
      if (!failure) failure = thrown;
      ++done;
      changed.notify_one();
    }
  };
  std::vector<std::jthread> threads(std::min<std::size_t>(count, std::max(1U, std::thread::hardware_concurrency())));
  for (std::jthread& thread : threads) thread = std::jthread(take_turns);

  try {
    for (std::size_t shown = 0;;) {
      if (progress) progress(shown);
      if (shown == count) return;
      std::unique_lock lock(mutex);
      changed.wait(lock, [&] { return done > shown; });
      if (failure) std::rethrow_exception(failure);
      shown = done;
    }
  } catch (...) {
    next = count;
    throw;
  }
}

}  // namespace warpfit::jit
