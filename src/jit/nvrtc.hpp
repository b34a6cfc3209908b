#pragma once

#include <filesystem>
#include <span>
#include <string>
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

/// All that decides the image besides the text: the compiler's build and its options. It holds no path.
[[nodiscard]] std::string compiler_fingerprint(const hardware::Target& target);

/// Compiles with `headers` as the only ones there are.
[[nodiscard]] Compilation run_nvrtc(const Source& source, const hardware::Target& target,
                                    std::span<const Header> headers);

}  // namespace warpfit::jit
