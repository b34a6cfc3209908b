#pragma once

#include "ops/attention/call.hpp"

namespace warpfit::ops {

/// The same call, with what its functions say moved to the options where those can say it: a mask function's band to
/// the window, and a score function that is a soft cap to that. A function with nothing left to say is dropped.
[[nodiscard]] AttentionCall simplified(AttentionCall call);

}  // namespace warpfit::ops
