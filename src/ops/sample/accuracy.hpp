#pragma once

#include <fmt/format.h>

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace warpfit::ops {

/// How a sample's results compare with the float64 reference.
struct Accuracy {
  double error = 0;  ///< The largest difference, relative to the size of the reference's values. Infinite for a NaN.
  double tolerance = 0;
  std::int64_t checked_outputs = 0;
  std::string worst{};  ///< Such as "out[3, 5]".

  [[nodiscard]] bool passed() const { return error <= tolerance; }

  [[nodiscard]] std::optional<std::string> fault(std::string_view call) const {
    if (passed()) return std::nullopt;
    const std::string where = fmt::format("on a made-up {}, {}", call, worst);
    if (std::isinf(error)) return where + " is NaN, infinite or not written";
    return fmt::format("{} has an error of {:.1e}, where {:.1e} is allowed", where, error, tolerance);
  }
};

}  // namespace warpfit::ops
