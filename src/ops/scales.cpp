#include "ops/scales.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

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

void check_dtypes(QuantizedNames names, const Quantized& quantized) {
  if (quantized.format != Format::fp8) {
    throw Error(ErrorKind::bad_value,
                fmt::format("{} has format {}; expected fp8", names.data, static_cast<int>(quantized.format)));
  }
  if (quantized.data.dtype != DType::e4m3) {
    throw Error(ErrorKind::bad_type,
                fmt::format("{} has dtype {}; expected e4m3", names.data, name_of(quantized.data.dtype)));
  }
  if (quantized.scales.dtype != DType::fp32 && quantized.scales.dtype != DType::e8m0) {
    throw Error(ErrorKind::bad_type,
                fmt::format("{} has dtype {}; expected fp32 or e8m0", names.scales, name_of(quantized.scales.dtype)));
  }
}

}  // namespace

ScaledTensor check_quantized(Checker& checker, QuantizedNames names, const Quantized& quantized, Access access) {
  const Tensor& data = quantized.data;
  check_dtypes(names, quantized);
  checker.add(names.data, data, access);
  checker.add(names.scales, quantized.scales, access, 0);

  Tensor scales = quantized.scales;
  const bool single = std::ranges::all_of(shape_of(scales), [](std::int64_t size) { return size == 1; });
  if (single) {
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
