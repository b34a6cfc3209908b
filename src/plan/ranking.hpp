#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "plan/family.hpp"
#include "plan/sample.hpp"
#include "plan/switches.hpp"
#include "warpfit/plan.hpp"

namespace warpfit::jit {
class BundledImage;
}

namespace warpfit::planning {

using Configurations = std::vector<std::shared_ptr<const Configuration>>;

/// An image that was tried. Its maker, a bundle or else the compiler, is not asked again for this family and problem.
struct FailedImage {
  std::optional<std::string> bundle;
  std::string config;
  hardware::Refusal why;
};

/// A family bound to one problem.
struct Contender {
  std::string_view name;
  Origin origin;
  FeatureSet needs;
  std::function<std::variant<Configurations, hardware::Refusal>(const Device&)> offer;
  bool exempt = false;                         ///< From `Only` and WARPFIT_DISABLE.
  std::optional<hardware::Refusal> failure{};  ///< Why it did not load or launch when it was tried.
  std::vector<FailedImage> failed_images{};
};

/// A configuration's time, as tuning measured it.
struct Measurement {
  std::string family;
  std::string config;
  double us = 0;
};

/// All that a decision depends on.
struct Request {
  std::string op;
  std::string problem;
  std::vector<std::string> notes;
  std::vector<Contender> contenders;
  Device device;
  Toolchain toolchain;
  Switches switches;
  std::vector<Measurement> measured{};  ///< Empty unless the problem was tuned on this kind of GPU.
  MakeSample sample{};
  std::string work{};  ///< The problem as JSON, from which its operation can read it back.
  /// On chips with wider tensor cores too, so the portable family competes there with the one that uses those.
  bool portable_is_timed = false;
};

/// The order of the groups of families; within a group the measured time or the estimate decides.
enum class Tier : std::uint8_t { measured, proven, vendor, unlocked, rest, built_in };

/// A configuration that can run.
struct Option {
  std::shared_ptr<const Configuration> configuration;
  Tier tier = Tier::rest;
  Choice choice;
  std::vector<const jit::BundledImage*> bundled{};  ///< One for each source, if the choice is bundled.
};

/// The family that would have gone first, had its code been there and been right.
struct Setback {
  Rejection rejection;
  double estimated_us = 0;
};

struct Ranking {
  std::vector<Option> options;     ///< Best first.
  std::vector<Rejection> refused;  ///< The families with no option, or with an image that failed.
  std::optional<Setback> setback;
};

/// The remedy for a family whose instructions have never run.
inline constexpr std::string_view kSelftestRemedy = "run `warpfit selftest` on this GPU, which unlocks it if it passes";

/// Loads and compiles nothing.
[[nodiscard]] Ranking rank(const Request& request);

/// The decision to run `chosen`, which is one of the ranking's options, or null if there are none.
[[nodiscard]] Decision decide(const Request& request, const Ranking& ranking, const Option* chosen);

}  // namespace warpfit::planning
