#pragma once

#include <cstddef>
#include <span>

#include "plan/ranking.hpp"

namespace warpfit::planning {

/// Compiles side by side the images that calls with these requests would each wait for, and returns their number,
/// cached ones included. An image that fails is left for its call to explain.
std::size_t compile_ahead(std::span<const Request> requests);

}  // namespace warpfit::planning
