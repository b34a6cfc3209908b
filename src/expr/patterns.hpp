#pragma once

#include <cstdint>
#include <optional>

#include "warpfit/expr.hpp"

// Finds in a function what kernels have quicker ways to do. The answers depend on the function's scalars.
namespace warpfit::expr {

/// A mask keeps a pair only if `lowest` <= key - query <= `highest`.
struct Band {
  std::optional<std::int64_t> lowest;
  std::optional<std::int64_t> highest;
  bool is_all = true;  ///< And it keeps every such pair.
};

[[nodiscard]] Band band_of(const Function& mask);

/// The `cap` of a function that is `cap * tanh(score / cap)`.
[[nodiscard]] std::optional<double> soft_cap_of(const Function& score_mod);

}  // namespace warpfit::expr
