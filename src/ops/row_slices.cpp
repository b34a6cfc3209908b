#include "ops/row_slices.hpp"

#include <algorithm>

#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

/// Kernels and libraries that never step along an axis of size 1 may still refuse an odd stride there.
Matrix with_tidy_strides(Matrix matrix) {
  if (matrix.columns <= 1) matrix.column_stride = 1;
  if (matrix.rows <= 1) {
    matrix.row_stride = matrix.column_stride == 1 ? round_up(std::max<std::int64_t>(matrix.columns, 1), 16) : 1;
  }
  return matrix;
}

ScaledMatrix scaled(const ScaledTensor& tensor, const Matrix& values, void* scales, void* global_scale, int row_axis) {
  if (tensor.scaling == Scaling::none) return {values};
  return {values,
          {scales, tensor.scales.dtype,
           tensor.scaling == Scaling::block_128x128 ? divide_up(values.rows, kScaleBlock) : values.rows,
           divide_up(values.columns * values_per_element(values.dtype), block_columns(tensor.scaling)),
           values.rows > 1 ? tensor.scales.strides[row_axis] : 0, tensor.scales.strides[tensor.scales.rank - 1]},
          tensor.scaling,
          {global_scale, DType::fp32, 1, 1}};
}

std::int64_t group_stride_of(const Tensor& tensor, std::int64_t groups) { return groups > 1 ? tensor.strides[0] : 0; }

}  // namespace

RowSlices::RowSlices(const ScaledTensor& first, std::initializer_list<const Tensor*> others) : leading_(first.values) {
  const int axes = --leading_.rank;
  const auto& shape = leading_.shape;
  // Whether one step along `outer` is `rows` steps along `inner`, in every tensor.
  const auto continues = [&](int outer, int inner, std::int64_t rows) {
    const auto in = [&](const Tensor* tensor) {
      return !tensor || is_empty(*tensor) || tensor->strides[outer] == tensor->strides[inner] * rows;
    };
    const bool scales_do =
        first.scaling == Scaling::none || first.scales.strides[outer] == first.scales.strides[inner] * rows;
    return !first.by_matrix && scales_do && in(&first.values) && std::ranges::all_of(others, in);
  };

  const std::int64_t all_rows = rows_of(first.values);
  if (all_rows == 0 && !first.by_matrix) {
    rows_ = 0;
    leading_.rank = 0;
    return;
  }
  int outermost = 0;
  for (int inner = axes - 1; inner >= (first.by_matrix ? axes - 1 : 0); --inner) {
    std::int64_t rows = shape[inner];
    int outer = inner;
    for (; outer > 0 && rows > 1 && (shape[outer - 1] == 1 || continues(outer - 1, inner, rows)); --outer) {
      rows *= shape[outer - 1];
    }
    if (inner == axes - 1 || rows > rows_) {
      rows_ = rows;
      row_axis_ = inner;
      outermost = outer;
    }
    if (rows_ == all_rows) break;
  }
  for (int axis = 0; axis < axes; ++axis) {
    if (axis >= outermost && axis <= row_axis_) leading_.shape[axis] = 1;
    count_ *= shape[axis];
  }
}

void* RowSlices::start_of(const Tensor& tensor, std::int64_t slice) const {
  std::int64_t offset = 0;
  for (int axis = leading_.rank - 1; axis >= 0 && slice > 0; --axis) {
    offset += slice % leading_.shape[axis] * tensor.strides[axis];
    slice /= leading_.shape[axis];
  }
  // In integers, because the data of arguments that are only planned may be null.
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(tensor.data) + offset * size_of(tensor.dtype));
}

Matrix RowSlices::matrix(const Tensor& tensor, std::int64_t slice) const {
  return with_tidy_strides({start_of(tensor, slice), tensor.dtype, rows_, columns_of(tensor), tensor.strides[row_axis_],
                            tensor.strides[tensor.rank - 1]});
}

ScaledMatrix RowSlices::matrix(const ScaledTensor& tensor, std::int64_t slice) const {
  return scaled(tensor, matrix(tensor.values, slice), start_of(tensor.scales, slice),
                start_of(tensor.global_scale, slice), row_axis_);
}

Matrix matrix_of(const Tensor& tensor) {
  return with_tidy_strides({tensor.data, tensor.dtype, rows_of(tensor), columns_of(tensor), tensor.strides[0],
                            tensor.strides[tensor.rank - 1]});
}

ScaledMatrix matrix_of(const ScaledTensor& tensor) {
  return scaled(tensor, matrix_of(tensor.values), tensor.scales.data, tensor.global_scale.data, 0);
}

Tensor tensor_of(const Matrix& matrix, int device) {
  return {
      matrix.data, matrix.dtype, device, 2, {matrix.rows, matrix.columns}, {matrix.row_stride, matrix.column_stride}};
}

Matrix matrices_of(const Tensor& tensor) {
  return with_tidy_strides({tensor.data, tensor.dtype, tensor.rank == 3 ? tensor.shape[1] : 1, columns_of(tensor),
                            tensor.strides[1], tensor.strides[tensor.rank - 1],
                            group_stride_of(tensor, tensor.shape[0])});
}

ScaledMatrix matrices_of(const ScaledTensor& tensor) {
  ScaledMatrix first = scaled(tensor, matrices_of(tensor.values), tensor.scales.data, tensor.global_scale.data, 1);
  first.scales.group_stride = group_stride_of(tensor.scales, tensor.values.shape[0]);
  first.global_scale.group_stride = group_stride_of(tensor.global_scale, tensor.values.shape[0]);
  return first;
}

std::optional<Tensor> flattened(const Tensor& tensor) {
  const RowSlices slices({tensor}, {});
  if (slices.count() != 1) return std::nullopt;
  const Matrix matrix = slices.matrix(tensor, 0);
  return Tensor{tensor.data,
                tensor.dtype,
                tensor.device,
                2,
                {matrix.rows, matrix.columns},
                {matrix.row_stride, matrix.column_stride}};
}

}  // namespace warpfit::ops
