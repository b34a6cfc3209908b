#pragma once

#include "plan/scratch.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::ops {

/// A row-major tensor in scratch memory, with the shape and device of another. Its rows are aligned to 16 bytes.
class Temporary {
 public:
  Temporary(const Tensor& like, DType dtype, Stream stream);
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
  planning::Scratch scratch_;
};

}  // namespace warpfit::ops
