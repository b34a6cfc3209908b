#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "kernels/parts/types.hpp"
#include "warpfit/quantize.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit::ops {

/// A validated two-dimensional view. Strides count elements and are not negative. The stride of an axis of size 1 is
/// set to agree with the matrix's `Layout`.
struct Matrix {
  void* data = nullptr;
  DType dtype = DType::fp32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t row_stride = 0;
  std::int64_t column_stride = 0;
  std::int64_t group_stride = 0;  ///< In a grouped call, to the next group's matrix; 0 if all share this one.
};

[[nodiscard]] inline Matrix transposed(const Matrix& m) {
  return {m.data, m.dtype, m.columns, m.rows, m.column_stride, m.row_stride, m.group_stride};
}

/// The edge of a block of values that share a scale.
using kernels::kScaleBlock;

/// Which values share a scale.
enum class Scaling : std::uint8_t { none, block_128x128, block_1x128, per_row, per_tensor, block_1x32, block_1x16 };

/// MXFP8, MXFP4 or NVFP4.
[[nodiscard]] constexpr bool is_microscaled(Scaling scaling) { return scaling >= Scaling::block_1x32; }

/// How many values of a row step to the next scale.
[[nodiscard]] constexpr int block_columns(Scaling scaling) {
  if (!is_microscaled(scaling)) return kScaleBlock;
  return scaling == Scaling::block_1x32 ? 32 : 16;
}

[[nodiscard]] constexpr int values_per_element(DType dtype) { return dtype == DType::e2m1x2 ? 2 : 1; }

/// What a format is made of. FP8's are the usual ones, among several.
struct FormatParts {
  std::string_view name;
  DType values;
  DType scales;
  Scaling scaling;
};

[[nodiscard]] constexpr FormatParts parts_of(Format format) {
  constexpr std::array<FormatParts, 4> kParts{{{"fp8", DType::e4m3, DType::fp32, Scaling::block_128x128},
                                               {"mxfp8", DType::e4m3, DType::e8m0, Scaling::block_1x32},
                                               {"mxfp4", DType::e2m1x2, DType::e8m0, Scaling::block_1x32},
                                               {"nvfp4", DType::e2m1x2, DType::e4m3, Scaling::block_1x16}}};
  return kParts[static_cast<int>(format)];
}

/// Of quantised values.
[[nodiscard]] constexpr Format format_of(DType values, Scaling scaling) {
  if (scaling == Scaling::block_1x16) return Format::nvfp4;
  if (scaling != Scaling::block_1x32) return Format::fp8;
  return values == DType::e2m1x2 ? Format::mxfp4 : Format::mxfp8;
}

/// Element (r, c) is `values(r, c) * scales(r / 128 or r, c / 128)`. Only `block_128x128` divides the row; along an
/// axis where the scale is constant, its stride is 0. The last two scalings divide c by 32 and 16. FP4 `values` count
/// their columns in bytes, so they have half as many as the matrix that they stand for.
struct ScaledMatrix {
  Matrix values;
  Matrix scales{};
  Scaling scaling = Scaling::none;
  Matrix global_scale{};  ///< FP32 and 1x1. It multiplies too, unless its data is null.
};

/// The columns of the matrix that it stands for.
[[nodiscard]] inline std::int64_t columns_of(const ScaledMatrix& matrix) {
  return matrix.values.columns * values_per_element(matrix.values.dtype);
}

/// That group's matrix, with no group stride.
[[nodiscard]] Matrix of_group(Matrix matrix, std::int64_t group);
[[nodiscard]] ScaledMatrix of_group(const ScaledMatrix& matrix, std::int64_t group);

/// The axis along which elements are adjacent. `row_major` wins when both would do.
enum class Order : std::uint8_t { row_major, column_major, strided };

/// What a kernel may assume of a matrix, apart from its size.
struct Layout {
  DType dtype = DType::fp32;
  Order order = Order::row_major;
  /// The largest power of two up to 16 that divides, in bytes, the address and the strides between lines and between
  /// groups. A lone line's stride does not count. Lines that overlap or repeat make the order `strided`.
  std::uint8_t alignment = 0;
  bool operator==(const Layout&) const = default;
};

struct OperandLayout {
  Layout values;
  Scaling scaling = Scaling::none;
  DType scale_dtype = DType::fp32;
  /// The scales are FP32, 1x128, column-major and 16-byte aligned, so a tile's scales can be copied in one piece.
  bool scales_side_by_side = false;
  /// Of 1x32 and 1x16 scales that are adjacent along K: as `Layout::alignment`. Otherwise 0.
  std::uint8_t scale_alignment = 0;
  [[nodiscard]] bool quantized() const { return scaling != Scaling::none; }
  [[nodiscard]] bool microscaled() const { return is_microscaled(scaling); }
  [[nodiscard]] Format format() const { return format_of(values.dtype, scaling); }
  bool operator==(const OperandLayout&) const = default;
};

[[nodiscard]] Layout layout_of(const Matrix& matrix);
[[nodiscard]] OperandLayout layout_of(const ScaledMatrix& matrix);

/// With its share of 1x32 and 1x16 scales; the others are too few to count.
[[nodiscard]] double bytes_per_value(const OperandLayout& layout);

/// Rounds up to 8, 16, 32, 64 or 128, to a multiple of 64 up to 1024, and from there on to eight steps an octave.
[[nodiscard]] std::int64_t row_bucket(std::int64_t rows);

/// Such as "bf16", "fp16 column-major 2-byte aligned" or "e4m3 with 128x128 fp32 scales".
[[nodiscard]] std::string in_words(const Layout& layout);
[[nodiscard]] std::string in_words(const OperandLayout& layout);

}  // namespace warpfit::ops
