#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

namespace warpfit::hardware {

/// A value made by the first thread that asks. If making it throws, the next tries again; `std::call_once` can hang
/// there.
template <class Value>
class Once {
 public:
  template <class Make>
  const Value& get(const Make& make) {
    if (const Value* ready = ready_.load(std::memory_order_acquire)) return *ready;
    const std::scoped_lock lock(mutex_);
    if (!value_) value_.emplace(make());
    ready_.store(&*value_, std::memory_order_release);
    return *value_;
  }

 private:
  std::atomic<const Value*> ready_ = nullptr;
  std::mutex mutex_;
  std::optional<Value> value_;
};

/// A `Once` for each key. Different keys are made in parallel.
template <class Key, class Value>
class OncePerKey {
 public:
  template <class Make>
  const Value& get(const Key& key, const Make& make) {
    std::unique_lock lock(mutex_);
    Once<Value>& slot = slots_[key];
    lock.unlock();
    return slot.get(make);
  }

 private:
  std::mutex mutex_;
  std::map<Key, Once<Value>> slots_;
};

}  // namespace warpfit::hardware
