#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace warpfit::jit {

/// Those of `required` that `ptx` does not hold. A mention in a comment or inside a name does not count.
[[nodiscard]] std::vector<std::string> missing_instructions(std::string_view ptx,
                                                            std::span<const std::string> required);

[[nodiscard]] bool has_entry(std::string_view ptx, std::string_view entry);

}  // namespace warpfit::jit
