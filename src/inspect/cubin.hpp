#pragma once

#include "inspect/elf.hpp"
#include "inspect/image.hpp"

namespace warpfit::inspecting {

[[nodiscard]] bool is_cubin(Bytes bytes);

/// A cubin that stands outside any fatbin, and so must say for itself what it is for.
[[nodiscard]] Image cubin_image(const Elf& cubin);

[[nodiscard]] Contents read_cubin(const Elf& cubin);

}  // namespace warpfit::inspecting
