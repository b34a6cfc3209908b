#pragma once

#include "cli/venue.hpp"
#include "ops/sample/accuracy.hpp"
#include "warpfit/plan.hpp"

namespace warpfit::cli {

struct Trial {
  Decision decision;  ///< What really ran, after any fallback.
  ops::Accuracy accuracy;
  double time_us = 0;
};

/// Runs the call on the venue with seeded random data, checks it, and times it.
[[nodiscard]] Trial try_out(const ops::LinearShape& shape, const Venue& venue);
[[nodiscard]] Trial try_out(const ops::GroupedShape& shape, const Venue& venue);
/// The decision is that of the last product.
[[nodiscard]] Trial try_out(const ops::MoeShape& shape, const Venue& venue);
[[nodiscard]] Trial try_out(const ops::AttentionShape& shape, const Venue& venue);

}  // namespace warpfit::cli
