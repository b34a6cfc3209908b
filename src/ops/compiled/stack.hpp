#pragma once

#include <cstdint>

#include "jit/kernel.hpp"
#include "kernels/prepare/params.hpp"

namespace warpfit::ops {

/// How many matrices an operand of a pass has, and which of their rows are valid.
struct Stacking {
  kernels::GroupParams groups{.count = 1};
  std::int64_t expected_rows = 0;  ///< By `counts`.
  int device = kHost;              ///< By `counts`.

  [[nodiscard]] kernels::Stack of(std::int64_t rows) const { return {groups, static_cast<kernels::u32>(rows)}; }

  /// A thread for each piece of a row. By `counts` there are fewer, which loop: most rows are often not valid.
  [[nodiscard]] jit::LaunchShape grid(std::int64_t rows, std::int64_t pieces_per_row, FeatureSet features) const;
};

}  // namespace warpfit::ops
