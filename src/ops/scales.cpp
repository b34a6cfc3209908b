#include "ops/scales.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ops/refusals.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

/// A scaling, by the sizes that it gives the last two axes of the scales.
struct Form {
  Scaling scaling;
  std::int64_t down;
  std::int64_t across;
  bool by_matrix;
};

/// The scales' shape for `data` in this form, as a tensor's.
Tensor shaped_for(const Tensor& data, const Form& form) {
  Tensor scales = with_columns(data, form.across);
  if (data.rank > 1) scales.shape[data.rank - 2] = form.down;
  return scales;
}

void check_dtype(std::string_view name, const Tensor& tensor, DType expected, Format format) {
  if (tensor.dtype == expected) return;
  refuse_dtype(name, tensor.dtype, fmt::format("{} for {}", name_of(expected), parts_of(format).name));
}

void check_dtypes(QuantizedNames names, const Quantized& quantized) {
  const Format format = quantized.format;
  if (format > Format::nvfp4) {
    throw Error(ErrorKind::bad_value, fmt::format("{} has format {}; expected fp8, mxfp8, mxfp4 or nvfp4", names.data,
                                                  static_cast<int>(format)));
  }
  check_dtype(names.data, quantized.data, parts_of(format).values, format);
  if (format != Format::fp8) {
    check_dtype(names.scales, quantized.scales, parts_of(format).scales, format);
  } else if (quantized.scales.dtype != DType::fp32 && quantized.scales.dtype != DType::e8m0) {
    refuse_dtype(names.scales, quantized.scales.dtype, "fp32 or e8m0");
  }
  if (!quantized.global_scale) return;
  if (format != Format::nvfp4) {
    throw Error(ErrorKind::bad_value, fmt::format("{} is given with format {}; only nvfp4 has one", names.global_scale,
                                                  parts_of(format).name));
  }
  check_dtype(names.global_scale, *quantized.global_scale, DType::fp32, format);
}

bool is_single(const Tensor& tensor) {
  return std::ranges::all_of(shape_of(tensor), [](std::int64_t size) { return size == 1; });
}

/// One for the tensor, or one for each matrix, with or without two more axes of size 1.
void set_global_scale(ScaledTensor& scaled, std::string_view name, const Tensor& given) {
  const Tensor& data = scaled.values;
  scaled.global_scale = given;
  scaled.global_scale.rank = data.rank;
  scaled.global_scale.strides = {};
  if (is_single(given)) return;
  const Shape matrices = shape_of(data).first(std::max(data.rank - 2, 0));
  if (!std::ranges::equal(shape_of(given), matrices) &&
      !std::ranges::equal(shape_of(given), shape_of(shaped_for(data, {Scaling::per_tensor, 1, 1, true})))) {
    refuse_shape(name, given, matrices.empty() ? "one element" : "one element, or " + in_words(matrices));
  }
  std::copy_n(given.strides.begin(), matrices.size(), scaled.global_scale.strides.begin());
  scaled.by_matrix = true;
}

ScaledTensor check_microscaled(QuantizedNames names, const Quantized& quantized) {
  const FormatParts parts = parts_of(quantized.format);
  const Tensor whole = unpacked(quantized.data);
  if (columns_of(whole) > kLargestSize) {
    throw Error(ErrorKind::bad_value, fmt::format("{} holds {} values a row; expected at most {}", names.data,
                                                  columns_of(whole), kLargestSize));
  }
  const Tensor expected = with_columns(whole, divide_up(columns_of(whole), block_columns(parts.scaling)));
  if (!std::ranges::equal(shape_of(quantized.scales), shape_of(expected))) {
    throw Error(
        ErrorKind::bad_value,
        fmt::format("{} has shape {}; for {} data of shape {} expected {}, a scale for each {} values", names.scales,
                    in_words(shape_of(quantized.scales)), parts.name, in_words(shape_of(quantized.data)),
                    in_words(shape_of(expected)), block_columns(parts.scaling)));
  }
  ScaledTensor scaled{quantized.data, quantized.scales, parts.scaling};
  if (quantized.global_scale) set_global_scale(scaled, names.global_scale, *quantized.global_scale);
  return scaled;
}

}  // namespace

ScaledTensor check_quantized(Checker& checker, QuantizedNames names, const Quantized& quantized, Access access) {
  const Tensor& data = quantized.data;
  check_dtypes(names, quantized);
  checker.add(names.data, data, access);
  checker.add(names.scales, quantized.scales, access, 0);
  if (quantized.global_scale) checker.add(names.global_scale, *quantized.global_scale, access, 0);
  if (quantized.format != Format::fp8) return check_microscaled(names, quantized);

  Tensor scales = quantized.scales;
  if (is_single(scales)) {
    scales.rank = data.rank;
    scales.strides = {};
    return {data, scales, Scaling::per_tensor};
  }
  if (scales.rank == data.rank - 1) scales.shape[scales.rank++] = 1;
  for (int axis = 0; axis < scales.rank; ++axis) {
    if (scales.shape[axis] == 1) scales.strides[axis] = 0;
  }

  const std::int64_t rows = data.rank > 1 ? data.shape[data.rank - 2] : 1;
  const std::int64_t blocks = divide_up(columns_of(data), kScaleBlock);
  const std::array<Form, 4> forms{{{Scaling::per_row, rows, 1, false},
                                   {Scaling::block_1x128, rows, blocks, false},
                                   {Scaling::block_128x128, divide_up(rows, kScaleBlock), blocks, true},
                                   {Scaling::per_tensor, 1, 1, true}}};
  for (const Form& form : forms) {
    const Tensor expected = shaped_for(data, form);
    const bool may_drop_axis = form.scaling == Scaling::per_row;
    if ((may_drop_axis || quantized.scales.rank == data.rank) &&
        std::ranges::equal(shape_of(scales), shape_of(expected))) {
      return {data, scales, form.scaling, form.by_matrix};
    }
  }
  const auto words = [&](const Form& form) { return in_words(shape_of(shaped_for(data, form))); };
  throw Error(ErrorKind::bad_value,
              fmt::format("{} has shape {}; for data of shape {} expected {} (128x128 blocks), {} (1x128 blocks), {} "
                          "(a scale a row) or one element",
                          names.scales, in_words(shape_of(quantized.scales)), in_words(shape_of(data)), words(forms[2]),
                          words(forms[1]), words(forms[0])));
}

}  // namespace warpfit::ops
