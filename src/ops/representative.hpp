#pragma once

#include <vector>

#include "plan/ranking.hpp"
#include "warpfit/device.hpp"

namespace warpfit::ops {

/// Problems of every operation, which together reach the kernels that usual calls get. `selftest` checks those.
[[nodiscard]] std::vector<planning::Request> representative_requests(const Device& device, const Toolchain& toolchain);

}  // namespace warpfit::ops
