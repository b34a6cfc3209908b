#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "hardware/architecture.hpp"

namespace warpfit::hardware {

/// Such as "13.0", or null.
[[nodiscard]] inline nlohmann::ordered_json version_json(const std::optional<Version>& version) {
  return version ? nlohmann::ordered_json(to_string(*version)) : nlohmann::ordered_json();
}

}  // namespace warpfit::hardware
