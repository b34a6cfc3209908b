#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>

#include "ops/matrix.hpp"
#include "ops/scales.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::ops {

/// Cuts checked tensors that have the same leading axes into as few matrices as their strides allow, usually one.
/// Neighbouring axes that fold in all of them become the rows, and each index of the other axes is a slice.
class RowSlices {
 public:
  /// Null `others` are skipped.
  RowSlices(const ScaledTensor& first, std::initializer_list<const Tensor*> others);

  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] Matrix matrix(const Tensor& tensor, std::int64_t slice) const;
  [[nodiscard]] ScaledMatrix matrix(const ScaledTensor& tensor, std::int64_t slice) const;

 private:
  [[nodiscard]] void* start_of(const Tensor& tensor, std::int64_t slice) const;

  Tensor leading_;  ///< Its shape has the slices' axes, and 1 in place of the rows'.
  int row_axis_ = 0;
  std::int64_t rows_ = 1;
  std::int64_t count_ = 1;
};

[[nodiscard]] inline const Tensor* pointer_to(const std::optional<Tensor>& tensor) {
  return tensor ? &*tensor : nullptr;
}

/// Of a tensor of rank 1, which is one row, or 2.
[[nodiscard]] Matrix matrix_of(const Tensor& tensor);
[[nodiscard]] ScaledMatrix matrix_of(const ScaledTensor& tensor);
[[nodiscard]] Tensor tensor_of(const Matrix& matrix, int device);

/// The first matrix of a tensor of rank 3, with the stride to the next. In a tensor of rank 2, each row is a matrix.
[[nodiscard]] Matrix matrices_of(const Tensor& tensor);
[[nodiscard]] ScaledMatrix matrices_of(const ScaledTensor& tensor);

/// The same memory with rank 2, if the leading axes fold.
[[nodiscard]] std::optional<Tensor> flattened(const Tensor& tensor);

}  // namespace warpfit::ops
