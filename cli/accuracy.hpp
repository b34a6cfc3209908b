#pragma once

#include <cstdint>

#include "warpfit/linear.hpp"

namespace warpfit::cli {

/// How an output compares with the float64 reference.
struct Accuracy {
  double error = 0;  ///< The largest difference, over the largest reference value or 1. Infinite for a NaN.
  double tolerance = 0;
  std::int64_t checked_outputs = 0;
  [[nodiscard]] bool passed() const { return error <= tolerance; }
};

/// Takes the tensors of `fill_at_random`, after the call. A big output is sampled.
[[nodiscard]] Accuracy accuracy_of(const LinearArgs& args, bool quantizes_input);

}  // namespace warpfit::cli
