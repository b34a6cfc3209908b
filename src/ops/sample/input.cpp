#include "ops/sample/input.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/built_in/numbers.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

Draw values_of(Random& random, const OperandLayout& layout, float largest, const Draw& draw) {
  if (layout.values.dtype == DType::e2m1x2) return [&random] { return static_cast<float>(random.below(256)); };
  if (layout.quantized()) largest = kernels::kE4m3Max;
  if (draw && !layout.quantized()) return draw;
  return [&random, largest] { return random.between(-largest, largest); };
}

}  // namespace

SampleInput::SampleInput(SampleMemory& memory, const Placed& placed, const Draw& draw, int copies) : placed_(placed) {
  const DType dtype = placed.matrix.dtype;
  const std::span<std::byte> block = placed_.allocate(memory, copies);
  pattern_.resize(std::min<std::int64_t>(kPatternPeriod, std::ssize(block) / size_of(dtype)));
  std::vector<std::byte> bytes(pattern_.size() * size_of(dtype));
  for (std::size_t i = 0; i < pattern_.size(); ++i) {
    encode(dtype, draw(), &bytes[i * size_of(dtype)]);
    pattern_[i] = decode(dtype, &bytes[i * size_of(dtype)]);
  }
  memory.fill(block, bytes);
}

Matrix SampleInput::matrix(int copy) const {
  Matrix matrix = placed_.matrix;
  matrix.data = static_cast<std::byte*>(matrix.data) + copy * placed_.bytes();
  return matrix;
}

double SampleInput::at(std::int64_t row, std::int64_t column, std::int64_t group) const {
  return pattern_[placed_.index_of(row, column, group) % kPatternPeriod];
}

void SampleInput::read(std::int64_t row, std::int64_t column, std::span<double> values, std::int64_t group) const {
  const std::int64_t step = placed_.matrix.column_stride % kPatternPeriod;
  std::int64_t index = placed_.index_of(row, column, group) % kPatternPeriod;
  for (double& value : values) {
    value = pattern_[index];
    index += index + step < kPatternPeriod ? step : step - kPatternPeriod;
  }
}

double SampleInput::bound() const {
  return std::abs(std::ranges::max(pattern_, {}, [](double value) { return std::abs(value); }));
}

SampleOperand::SampleOperand(SampleMemory& memory, Random& random, const OperandLayout& layout, std::int64_t rows,
                             std::int64_t columns, float largest, int copies, const Draw& draw, std::int64_t groups)
    : scaling_(layout.scaling),
      values_(memory,
              stacked(place(layout.values, rows, divide_up(columns, values_per_element(layout.values.dtype))), groups),
              values_of(random, layout, largest, draw), copies) {
  if (!layout.quantized()) return;
  const auto about = [&](float middle) { return [&random, middle] { return random.between(0.5F, 1.5F) * middle; }; };
  float scale = largest / (layout.values.dtype == DType::e2m1x2 ? kernels::kE2m1Max : kernels::kE4m3Max);
  if (layout.format() == Format::nvfp4) {
    constexpr float kMiddleScale = 256;
    const Placed one_a_group{{nullptr, DType::fp32, 1, 1, 0, 0, groups > 1 ? 1 : 0}, 0, groups};
    global_scale_.emplace(memory, one_a_group, about(scale / kMiddleScale), copies);
    scale = kMiddleScale;
  }
  scales_.emplace(memory, stacked(place_scales(layout, rows, columns), groups), about(scale), copies);
}

ScaledMatrix SampleOperand::matrix(int copy) const {
  return {values_.matrix(copy), scales_ ? scales_->matrix(copy) : Matrix{}, scaling_,
          global_scale_ ? global_scale_->matrix(copy) : Matrix{}};
}

void SampleOperand::read(std::int64_t row, std::int64_t column, std::span<double> values, std::int64_t group) const {
  if (values_.matrix().dtype == DType::e2m1x2) {
    for (std::int64_t at = column; double& value : values) {
      value = kernels::from_e2m1(static_cast<unsigned>(values_.at(row, at / 2, group)) >> (at % 2 * 4));
      ++at;
    }
  } else {
    values_.read(row, column, values, group);
  }
  if (!scales_) return;
  const double global_scale = global_scale_ ? global_scale_->at(0, 0, group) : 1;
  const int block = block_columns(scaling_);
  for (std::int64_t first = 0; first < std::ssize(values);) {
    const std::int64_t index = (column + first) / block;
    const double scale = global_scale * scales_->at(scale_row(scaling_, row), index, group);
    for (const std::int64_t end = std::min(std::ssize(values), ((index + 1) * block) - column); first < end; ++first)
      values[first] *= scale;
  }
}

}  // namespace warpfit::ops
