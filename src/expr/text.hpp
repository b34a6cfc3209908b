#pragma once

#include <string>
#include <string_view>

#include "warpfit/expr.hpp"

// A structure as users' reports store it, so its form never changes. Steps end in semicolons, and each is
//
//     operation type slot number operands...
//
// The type is b, l or f, and i or s for a narrow l or f. The number is a constant's bits, an index's axis or a load's
// `Element`.
namespace warpfit::expr {

[[nodiscard]] std::string text_of(const Structure& structure);

/// Throws `Error` for a text that `text_of` could not have given.
[[nodiscard]] Structure structure_from(std::string_view text);

}  // namespace warpfit::expr
