#pragma once

#include <cstddef>

#include "warpfit/export.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit {

inline constexpr std::size_t kWorkspaceAlignment = 256;

/// Lends device memory to calls that need scratch space. Both functions are ordered on `stream`.
class WARPFIT_API Allocator {
 public:
  Allocator() = default;
  Allocator(const Allocator&) = delete;
  Allocator(Allocator&&) = delete;
  Allocator& operator=(const Allocator&) = delete;
  Allocator& operator=(Allocator&&) = delete;
  virtual ~Allocator() = default;

  /// The result is aligned to `kWorkspaceAlignment`.
  virtual void* allocate(std::size_t bytes, int device, Stream stream) = 0;
  virtual void release(void* memory, int device, Stream stream) noexcept = 0;
};

/// Replaces the process's allocator, which must outlive its use. Null restores the driver's stream-ordered pool.
WARPFIT_API void set_allocator(Allocator* allocator);

}  // namespace warpfit
