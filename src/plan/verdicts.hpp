#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warpfit/device.hpp"

// What checks found, in memory and in the cache folder. Thread-safe.
namespace warpfit::planning {

enum class Outcome : std::uint8_t {
  passed,
  wrong,      ///< Its result differs from the reference.
  crashed,    ///< It faulted, or did not finish.
  error,      ///< It did not compile, load or launch. That is harmless to repeat, so it is not recorded.
  unchecked,  ///< The check could not be made, as when memory is short. It is not recorded either.
};

[[nodiscard]] std::string_view name_of(Outcome outcome);

struct Verdict {
  Outcome outcome = Outcome::unchecked;
  std::string reason{};
  bool by_selftest = false;
  std::string kernel{};  ///< In words, for `doctor`.

  [[nodiscard]] bool condemns() const { return outcome == Outcome::wrong || outcome == Outcome::crashed; }
};

/// Where a verdict holds.
struct Site {
  std::string gpu;
  std::string driver;
};

/// The GPU's model, or in a rehearsal the stand-in's, and this machine's driver.
[[nodiscard]] Site site_of(const Device& device);

/// `hashes` name the images that run together. A failure of one of them alone counts too.
[[nodiscard]] std::optional<Verdict> find_verdict(std::span<const std::string> hashes, const Site& site);

/// Replaces what was recorded. A crash is also held against each of the images that has never passed, so that none
/// crashes a program in other company.
void record_verdict(std::span<const std::string> hashes, const Site& site, const Verdict& verdict);

/// The failures in the cache folder, one for each kernel.
[[nodiscard]] std::vector<Verdict> recorded_failures(const Site& site);

/// What to do about a recorded failure.
inline constexpr std::string_view kRecheckRemedy =
    "try another NVRTC or driver; `warpfit selftest` checks it again, and `warpfit cache clear` forgets the verdict";

}  // namespace warpfit::planning
