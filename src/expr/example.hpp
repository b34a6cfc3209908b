#pragma once

#include <vector>

#include "warpfit/expr.hpp"

// A function to try a kernel on, when only its structure is known.
namespace warpfit::expr {

/// The element and rank of each captured tensor. The caller fills in the rest.
[[nodiscard]] std::vector<Array> example_tensors(const Structure& structure);

/// Its scalars are small and positive.
[[nodiscard]] Function example_of(const Structure& structure, std::vector<Array> tensors);

}  // namespace warpfit::expr
