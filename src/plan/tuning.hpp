#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "plan/ranking.hpp"
#include "plan/tuning_file.hpp"
#include "warpfit/tuning.hpp"

namespace warpfit::planning {

/// One candidate's part in a tuning.
struct Entrant {
  Choice choice;          ///< With `measured_us`, unless it failed.
  int rounds = 0;         ///< How often it was timed. Clear losers leave early.
  std::string failure{};  ///< Why it has no time.
  bool is_wrong = false;  ///< It failed by computing wrong values.
  bool leads_family = false;

  [[nodiscard]] bool is_ours() const { return choice.evidence != Evidence::vendor; }
};

struct TuningOutcome {
  std::vector<Entrant> entrants;  ///< In the planner's order, so the first is the untuned choice.
  std::size_t offered = 0;        ///< The candidates before the shortlist.
  double seconds = 0;
  std::string failure;  ///< Why nothing was measured, if so.

  /// What is worth storing.
  [[nodiscard]] FamilyBests bests() const;
};

/// Measures the request's shortlist on made-up tensors and a stream of its own, held to the SM count of the request's
/// device. It stores nothing, and throws only what `on_progress` throws.
[[nodiscard]] TuningOutcome tune(Request request, int ordinal, const Tuning::Callback& on_progress = {});

}  // namespace warpfit::planning
