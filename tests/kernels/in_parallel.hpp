#pragma once

#include <atomic>
#include <cstddef>
#include <future>
#include <thread>
#include <vector>

namespace warpfit::testing {

/// Calls `body` for each item on every core, and rethrows what it throws.
template <class Item, class Body>
void in_parallel(const std::vector<Item>& items, const Body& body) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> workers(std::thread::hardware_concurrency());
  for (auto& worker : workers) {
    worker = std::async(std::launch::async, [&] {
      for (std::size_t i = next++; i < items.size(); i = next++) body(items[i]);
    });
  }
  for (auto& worker : workers) worker.get();
}

}  // namespace warpfit::testing
