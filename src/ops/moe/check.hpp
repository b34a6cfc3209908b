#pragma once

#include "ops/moe/describe.hpp"
#include "plan/ranking.hpp"

namespace warpfit::ops {

/// A whole layer of this size on the built-in kernels, for `selftest`. It reaches the routing kernels, which no plan
/// holds. The other families' products have checks of their own.
[[nodiscard]] planning::Request moe_check(const MoeShape& shape, const Device& device, const Toolchain& toolchain);

}  // namespace warpfit::ops
