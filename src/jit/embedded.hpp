#pragma once

#include <span>
#include <string_view>

#include "jit/source.hpp"
#include "warpfit/device.hpp"

// The build generates the definitions of these.
namespace warpfit::jit {

/// Every .cuh and .hpp under kernels/.
[[nodiscard]] std::span<const Header> embedded_headers();

struct BuiltInImage {
  std::string_view file;  ///< Under kernels/built_in, without ".cu".
  std::string_view target;
  std::string_view bytes;  ///< Followed by a null.
};

/// Each file for each of the same targets.
[[nodiscard]] std::span<const BuiltInImage> built_in_images();
[[nodiscard]] Version built_in_compiler();

}  // namespace warpfit::jit
