#pragma once

#include "warpfit/tuning.hpp"

namespace warpfit::planning {

/// The callback, which may be empty, of the calling thread's innermost `Tuning`. Null if it has none, or plans are
/// frozen.
[[nodiscard]] const Tuning::Callback* active_tuning();

}  // namespace warpfit::planning
