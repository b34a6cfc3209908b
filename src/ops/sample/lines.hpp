#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/sample/output.hpp"

// Whole rows of a sample's matrices, for operations that round each result once.
namespace warpfit::ops {

using Line = std::vector<double>;

[[nodiscard]] inline Line line_of(const SampleInput& input, std::int64_t row) {
  Line line(input.matrix().columns);
  input.read(row, 0, line);
  return line;
}

[[nodiscard]] inline Line line_of(const SampleOutput& output, std::int64_t row) {
  Grid grid{{row}, std::vector<std::int64_t>(output.matrix().columns)};
  std::iota(grid.columns.begin(), grid.columns.end(), 0);
  return output.read(grid);
}

/// Says where the row differs by more than its rounding, and FP32's errors in terms of about `size`.
[[nodiscard]] inline std::optional<std::string> line_fault(std::string_view name, const SampleOutput& output,
                                                           std::int64_t row, const Line& expected, double size) {
  const DType dtype = output.matrix().dtype;
  const double half_step = dtype == DType::bf16 ? 0x1p-8 : (dtype == DType::fp16 ? 0x1p-11 : 0);
  const Line actual = line_of(output, row);
  for (std::size_t column = 0; column < actual.size(); ++column) {
    if (std::abs(actual[column] - expected[column]) <= (half_step * std::abs(expected[column])) + (0x1p-16 * size)) {
      continue;
    }
    return fmt::format("on a made-up call, {}[{}, {}] is {:.6g}, not {:.6g}", name, row, column, actual[column],
                       expected[column]);
  }
  return std::nullopt;
}

}  // namespace warpfit::ops
