#pragma once

#include <cstdlib>
#include <string>

namespace warpfit::hardware {

/// Empty if it is not set.
[[nodiscard]] inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace warpfit::hardware
