#include "hardware/driver.hpp"
#include "jit/nvrtc.hpp"
#include "warpfit/device.hpp"

namespace warpfit {

const Toolchain& Toolchain::installed() {
  static const Toolchain toolchain = [] {
    const auto* compiler = std::get_if<jit::Compiler>(&jit::installed_compiler());
    return Toolchain{.nvrtc = compiler == nullptr ? std::nullopt : std::optional(compiler->version),
                     .driver = hardware::driver_version()};
  }();
  return toolchain;
}

}  // namespace warpfit
