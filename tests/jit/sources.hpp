#pragma once

#include <string>
#include <variant>

#include "hardware/target.hpp"
#include "jit/source.hpp"
#include "warpfit/device.hpp"

namespace warpfit::testing {

/// A kernel that runs `body` with a `float* out`.
inline jit::Source kernel_doing(const std::string& body) {
  return {.entry = "probe",
          .text =
              "#include \"kernels/ptx/convert.cuh\"\n"
              "struct Params { float* out; };\n"
              "extern \"C\" __global__ void probe(Params params) { float* out = params.out; " +
              body + " }\n"};
}

/// Whatever this machine's driver is.
inline hardware::Target target_for(std::string_view gpu, FeatureSet needs = {}) {
  return std::get<hardware::Target>(
      hardware::choose_target(Device::named(gpu), {.nvrtc = Toolchain::installed().nvrtc}, needs));
}

}  // namespace warpfit::testing
