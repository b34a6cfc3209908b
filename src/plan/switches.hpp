#pragma once

#include <cstdint>
#include <string_view>

namespace warpfit::planning {

/// A bit for each family name.
using FamilySet = std::uint32_t;
inline constexpr FamilySet kEveryFamily = ~FamilySet{0};

/// Ignores case and spaces. Throws `Error`, naming `source`, for a name that no family has.
[[nodiscard]] FamilySet family_named(std::string_view name, std::string_view source = "a family");

/// What the calling thread's innermost `Only` allows.
[[nodiscard]] FamilySet allowed_families();

/// The environment is read when a call is first planned, and never by a warm one.
struct Switches {
  FamilySet allowed = kEveryFamily;
  FamilySet disabled = 0;  ///< WARPFIT_DISABLE
  bool strict = false;     ///< WARPFIT_STRICT
  bool log = false;        ///< WARPFIT_LOG

  [[nodiscard]] static Switches current();
};

}  // namespace warpfit::planning
