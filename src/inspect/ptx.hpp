#pragma once

#include "inspect/image.hpp"

namespace warpfit::inspecting {

[[nodiscard]] bool is_ptx(Bytes text);

/// PTX that stands outside any fatbin.
[[nodiscard]] Image ptx_image(Bytes text);

[[nodiscard]] Contents read_ptx(Bytes text);

}  // namespace warpfit::inspecting
