#pragma once

#include "cli/accuracy.hpp"
#include "ops/linear/describe.hpp"
#include "warpfit/plan.hpp"

namespace warpfit::cli {

struct Trial {
  Decision decision;  ///< What really ran, after any fallback.
  Accuracy accuracy;
  double time_us = 0;
};

/// Runs the call on this machine's best device with seeded random data, checks it, and times it.
[[nodiscard]] Trial try_out(const ops::LinearShape& shape);

}  // namespace warpfit::cli
