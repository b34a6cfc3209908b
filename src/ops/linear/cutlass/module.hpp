#pragma once

#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "hardware/target.hpp"
#include "ops/linear/cutlass/interface.hpp"

namespace warpfit::ops::cutlass_module {

struct LoadedGemm {
  Gemm gemm;
  std::string image;
};

struct Module {
  std::filesystem::path path;
  Version cuda;
  std::string cutlass_version;
  std::vector<LoadedGemm> gemms;

  [[nodiscard]] std::vector<std::string> targets() const;
};

/// The file that WARPFIT_CUTLASS names, or else the one beside the library. It stays loaded, and needs no GPU.
[[nodiscard]] const std::variant<Module, hardware::Refusal>& installed();

/// The remedy for a module that is missing, or that lacks a kernel.
inline constexpr std::string_view kBuildRemedy =
    "build the cutlass module with scripts/cutlass; on Blackwell and Rubin, `warpfit selftest` then unlocks it";

}  // namespace warpfit::ops::cutlass_module
