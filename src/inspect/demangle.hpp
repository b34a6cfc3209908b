#pragma once

#include <string>

namespace warpfit::inspecting {

/// The C++ name behind a symbol, cut after 16 KiB. Any other name, and one too complex, is returned as it is.
[[nodiscard]] std::string demangle(const std::string& symbol);

}  // namespace warpfit::inspecting
