#pragma once

#include <string>
#include <string_view>

#include "warpfit/device.hpp"

namespace warpfit::hardware {

/// Such as "Hopper"; "unknown" for a capability that the table lacks.
[[nodiscard]] std::string_view architecture_name(const Device& device);

/// Whether warpfit's own kernels have run, and been timed, on this GPU's architecture.
[[nodiscard]] bool has_run_on(const Device& device);

/// Such as "10.3".
[[nodiscard]] std::string to_string(Version version);

/// Reads "13.0", "13.0.88" or "13". Throws `Error`, naming `what`, for anything else.
[[nodiscard]] Version parse_version(std::string_view text, std::string_view what);

}  // namespace warpfit::hardware
