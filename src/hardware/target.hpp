#pragma once

#include <string>
#include <variant>

#include "warpfit/device.hpp"

namespace warpfit::hardware {

/// What a kernel is compiled for.
struct Target {
  std::string name;  ///< Such as "sm_90a" or "compute_80".
  [[nodiscard]] bool is_ptx() const { return name.starts_with("compute_"); }
  bool operator==(const Target&) const = default;
};

/// Why something cannot run, and what would change that.
struct Refusal {
  std::string reason;
  std::string remedy;
};

/// The best target that has `needs` and that the GPU, the compiler and the driver all accept.
[[nodiscard]] std::variant<Target, Refusal> choose_target(const Device& device, const Toolchain& toolchain,
                                                          FeatureSet needs);

}  // namespace warpfit::hardware
