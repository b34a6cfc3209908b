#pragma once

#include <memory>
#include <string>

#include "hardware/target.hpp"
#include "jit/source.hpp"

namespace warpfit::jit {

struct Compilation {
  std::string image;  ///< What the driver loads: a cubin, or PTX for a `compute_*` target.
  std::string ptx;
  std::string log;  ///< Warnings, and for a cubin ptxas's count of registers and spills.
};

/// Always compiles, and needs no GPU. Throws `Error` if that fails or the PTX lacks a required instruction.
[[nodiscard]] Compilation compile(const Source& source, const hardware::Target& target);

/// The name that the installed compiler's image is cached under.
[[nodiscard]] std::string image_key(const Source& source, const hardware::Target& target);

/// The image from memory, from disk, or from `compile`. Threads compile different images in parallel, and each once.
[[nodiscard]] std::shared_ptr<const std::string> image_for(const Source& source, const hardware::Target& target);

}  // namespace warpfit::jit
