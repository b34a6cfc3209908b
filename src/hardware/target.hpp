#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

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

[[noreturn]] void throw_refusal(const Refusal& refusal);

/// The oldest driver and NVRTC that warpfit works with.
inline constexpr Version kOldestCuda{12, 0};

[[nodiscard]] Refusal old_driver_refusal(Version driver);
[[nodiscard]] Refusal missing_nvrtc_refusal(std::string reason);

/// The best target that has `needs` and that the GPU, the compiler and the driver all accept.
[[nodiscard]] std::variant<Target, Refusal> choose_target(const Device& device, const Toolchain& toolchain,
                                                          FeatureSet needs);

/// Every target whose code runs on the GPU and has `needs`, best first, whichever compiler would write it.
[[nodiscard]] std::vector<Target> all_targets(const Device& device, FeatureSet needs);

/// Whether the toolchain's driver loads what NVRTC `built_with` wrote for the target.
[[nodiscard]] bool driver_loads(const Toolchain& toolchain, Version built_with, const Target& target);

/// The GPU with only those features that code for `target`, one of `all_targets`, can use. Configurations are chosen
/// for this, so that an older compiler or a bundled image gets a kernel that it can hold.
[[nodiscard]] Device seen_through(const Target& target, Device device);

/// The cubin targets that run on the GPU, best first. Empty for the CPU, and for a chip that only PTX reaches.
[[nodiscard]] std::vector<Target> targets_that_run(const Device& device);

/// What kernels that need no feature are compiled for ahead of time: a cubin for each common family, and last the
/// oldest PTX that this compiler writes.
[[nodiscard]] std::vector<Target> portable_targets(Version nvrtc);

/// What code for one of the `portable_targets` may use, on every GPU that runs it.
[[nodiscard]] FeatureSet portable_features(const Target& target);

/// Relabels such PTX for the oldest GPU and driver that warpfit supports, and returns its new target.
Target make_portable(std::string& ptx);

/// The best of the `portable_targets` that `built_with` compiled, after `make_portable`.
[[nodiscard]] std::variant<Target, Refusal> choose_prebuilt(const Device& device, const Toolchain& toolchain,
                                                            std::span<const Target> available, Version built_with);

}  // namespace warpfit::hardware
