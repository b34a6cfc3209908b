#pragma once

#include "inspect/survey.hpp"

namespace warpfit::inspecting {

[[nodiscard]] FileVerdict judge_file(const Binary& binary, const Tally& tally, const Device& gpu,
                                     const InspectOptions& options);

/// Fills in the verdict, reason and remedy from those of its files, of which it has at least one.
void judge_overall(GpuVerdict& overall);

}  // namespace warpfit::inspecting
