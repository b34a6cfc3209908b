#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "ops/attention/cudnn/constants.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::ops::cudnn {

/// Loads the library on first use, and gives its version. Throws an `unsupported` error if it is missing or too old.
[[nodiscard]] std::string loaded_version();
/// Whether gradients are right if the number of keys is not a multiple of 128.
[[nodiscard]] bool differentiates_partial_tiles();

/// One of the backend API's objects. What cuDNN refuses throws an `unsupported` error.
class Descriptor {
 public:
  explicit Descriptor(Constant kind);

  template <class Value>
  Descriptor& set(Constant attribute, Constant type, std::span<const Value> values) {
    return set_bytes(attribute, type, std::ssize(values), static_cast<const void*>(values.data()));
  }
  template <class Value>
  Descriptor& set(Constant attribute, Constant type, Value value) {
    return set(attribute, type, std::span<const Value>(&value, 1));
  }
  Descriptor& set(Constant attribute, const Descriptor& other) {
    return set(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, other.get());
  }
  Descriptor& finalize();

  /// Fills up to `room` values, and says how many.
  std::int64_t read(Constant attribute, Constant type, std::int64_t room, void* values) const;
  [[nodiscard]] void* get() const { return raw_.get(); }

 private:
  Descriptor& set_bytes(Constant attribute, Constant type, std::int64_t count, const void* values);

  std::shared_ptr<void> raw_;
};

/// A GPU's handle, which this thread has to itself while this lives. The GPU's context must be current.
class Session {
 public:
  explicit Session(int ordinal);

  [[nodiscard]] void* handle() const { return handle_; }
  void execute(const Descriptor& plan, const Descriptor& pointers, Stream stream) const;

 private:
  void* handle_ = nullptr;
  std::unique_lock<std::mutex> turn_;
};

}  // namespace warpfit::ops::cudnn
