#pragma once

#include <cuda.h>

#include <memory>
#include <optional>

#include "hardware/driver.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::planning {

/// A stream that is ordered with no other. While it lives, its GPU's context is current and the thread is in relaxed
/// capture mode. On the host it is nothing.
class PrivateStream {
 public:
  /// With fewer `sms` than the GPU has, its kernels get only those, where the driver can do that.
  explicit PrivateStream(int ordinal, std::optional<int> sms = {});

  [[nodiscard]] Stream get() const { return stream_.get(); }
  /// Waits for it.
  [[nodiscard]] CUresult finish() const;

 private:
  std::optional<hardware::ContextGuard> context_;
  std::optional<hardware::RelaxedCapture> relaxed_;
  std::unique_ptr<CUstream_st, CUresult (*)(CUstream)> stream_{nullptr, nullptr};
};

}  // namespace warpfit::planning
