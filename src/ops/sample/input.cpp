#include "ops/sample/input.hpp"

#include <algorithm>
#include <cmath>

namespace warpfit::ops {
namespace {

Draw values_of(Random& random, const OperandLayout& layout, float largest, const Draw& draw) {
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

double SampleInput::at(std::int64_t row, std::int64_t column) const {
  return pattern_[placed_.index_of(row, column) % kPatternPeriod];
}

void SampleInput::read(std::int64_t row, std::int64_t column, std::span<double> values) const {
  const std::int64_t step = placed_.matrix.column_stride % kPatternPeriod;
  std::int64_t index = placed_.index_of(row, column) % kPatternPeriod;
  for (double& value : values) {
    value = pattern_[index];
    index += index + step < kPatternPeriod ? step : step - kPatternPeriod;
  }
}

double SampleInput::bound() const {
  return std::abs(std::ranges::max(pattern_, {}, [](double value) { return std::abs(value); }));
}

SampleOperand::SampleOperand(SampleMemory& memory, Random& random, const OperandLayout& layout, std::int64_t rows,
                             std::int64_t columns, float largest, int copies, const Draw& draw)
    : scaling_(layout.scaling),
      values_(memory, place(layout.values, rows, columns), values_of(random, layout, largest, draw), copies) {
  if (!layout.quantized()) return;
  const auto scale = [&] { return random.between(0.5F, 1.5F) * largest / kernels::kE4m3Max; };
  scales_.emplace(memory, place_scales(layout, rows, columns), scale, copies);
}

ScaledMatrix SampleOperand::matrix(int copy) const {
  return {values_.matrix(copy), scales_ ? scales_->matrix(copy) : Matrix{}, scaling_};
}

void SampleOperand::read(std::int64_t row, std::int64_t column, std::span<double> values) const {
  values_.read(row, column, values);
  if (!scales_) return;
  const double scale = scales_->at(scale_row(scaling_, row), column / kScaleBlock);
  for (double& value : values) value *= scale;
}

}  // namespace warpfit::ops
