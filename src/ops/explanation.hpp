#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warpfit/device.hpp"
#include "warpfit/plan.hpp"

namespace warpfit::ops {

/// A name as a user typed it, without case, punctuation or a leading "torch".
[[nodiscard]] std::string folded(std::string_view name);

/// The machines that `explain` is asked about, as the user named them.
struct Machines {
  std::vector<std::string> gpus{};      ///< Empty means this machine's best device.
  std::optional<std::string> nvrtc{};   ///< Such as "13.0", or "none". Empty means this machine's, or a current one.
  std::optional<std::string> driver{};  ///< The CUDA version. Empty means this machine's, or the newest.
};

[[nodiscard]] std::vector<Device> devices_of(const Machines& machines);
[[nodiscard]] Toolchain toolchain_of(const Machines& machines);

// NOLINTNEXTLINE(misc-no-recursion): copying one copies its steps, which have none.
struct Explanation {
  std::string op;
  std::string problem;  ///< In words.
  Toolchain toolchain;
  std::vector<Decision> plans;       ///< One for each GPU, in the order asked.
  std::vector<Explanation> steps{};  ///< Of an operation that is planned in several.

  /// Whether every GPU has a kernel.
  [[nodiscard]] bool runs_everywhere() const;
  /// {"op": "linear", "problem": "...", "nvrtc": "13.0", "driver": null, "plans": [...]}, and "steps" if any.
  [[nodiscard]] std::string json() const;
};

/// Asks `decide(device, toolchain)` about each of the machines.
template <class Decide>
[[nodiscard]] Explanation explain_on(const Machines& machines, const std::string& problem, const Decide& decide) {
  Explanation explanation{.problem = problem, .toolchain = toolchain_of(machines)};
  for (const Device& device : devices_of(machines)) {
    explanation.op = explanation.plans.emplace_back(decide(device, explanation.toolchain)).op;
  }
  return explanation;
}

}  // namespace warpfit::ops
