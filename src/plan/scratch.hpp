#pragma once

#include <cstddef>

#include "warpfit/tensor.hpp"
#include "warpfit/workspace.hpp"

namespace warpfit::planning {

/// Memory on a GPU or the host, lent to the work that is put on `stream` while this lives. Its contents are unknown.
class Scratch {
 public:
  Scratch(std::size_t bytes, int device, Stream stream);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch(Scratch&&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  Scratch& operator=(Scratch&&) = delete;

  /// Null for 0 bytes.
  [[nodiscard]] void* data() const { return data_; }

 private:
  Allocator* allocator_ = nullptr;
  void* data_ = nullptr;
  int device_;
  Stream stream_;
};

}  // namespace warpfit::planning
