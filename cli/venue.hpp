#pragma once

#include <optional>
#include <string>

#include "cli/commands.hpp"
#include "warpfit/device.hpp"

namespace warpfit::cli {

/// Where `run` and `tune` measure: this machine's best device, with the thread's rehearsal.
struct Venue {
  /// `sms` holds the work to that many SMs, or as few more as the driver can. Throws `Error` if it cannot.
  explicit Venue(std::optional<int> sms);

  /// These name the device whose times are reported, which in a rehearsal is the stand-in.
  [[nodiscard]] std::string in_words() const;
  [[nodiscard]] Json json() const;

  int ordinal;
  Device planned;
};

}  // namespace warpfit::cli
