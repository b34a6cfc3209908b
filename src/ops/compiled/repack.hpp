#pragma once

#include "ops/compiled/stack.hpp"
#include "ops/matrix.hpp"

namespace warpfit::ops {

[[nodiscard]] jit::Source repack_source(FeatureSet features);

/// Copies up to three operands of 8-bit or 16-bit elements to aligned lines, in one launch.
class Repacker {
 public:
  explicit Repacker(FeatureSet features) : features_(features) {}

  void add(const Matrix& source, const Matrix& destination, bool column_major, Stacking stacking);
  void launch(const jit::Kernel& kernel, Stream stream) const { kernel.launch(shape_, &params_, stream); }

 private:
  FeatureSet features_;
  kernels::RepackParams params_{};
  unsigned jobs_ = 0;
  jit::LaunchShape shape_{.grid = {1, 1, 1}};
};

}  // namespace warpfit::ops
