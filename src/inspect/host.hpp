#pragma once

#include <vector>

#include "inspect/elf.hpp"
#include "inspect/image.hpp"

namespace warpfit::inspecting {

/// The CUDA code in a program, a shared library or an object.
[[nodiscard]] std::vector<Module> modules_in_host_file(const Elf& file);

}  // namespace warpfit::inspecting
