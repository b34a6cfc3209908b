#pragma once

#include <filesystem>
#include <span>
#include <variant>

#include "hardware/target.hpp"
#include "jit/image.hpp"
#include "jit/source.hpp"
#include "warpfit/device.hpp"

namespace warpfit::jit {

struct Compiler {
  Version version;
  std::filesystem::path path;
};

/// The NVRTC that this process uses, or why there is none. It is looked for once.
[[nodiscard]] const std::variant<Compiler, hardware::Refusal>& installed_compiler();

struct Header {
  const char* name;
  const char* text;
};

/// Compiles with `headers` as the only ones there are.
[[nodiscard]] Compilation run_nvrtc(const Source& source, const hardware::Target& target,
                                    std::span<const Header> headers);

}  // namespace warpfit::jit
