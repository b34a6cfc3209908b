#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "warpfit/export.hpp"

namespace warpfit {

/// The disk cache of compiled kernels.
struct CacheInfo {
  std::optional<std::filesystem::path> directory;  ///< Empty when no folder is used. It may not exist yet.
  std::string problem;                             ///< Why new kernels are not stored; empty when they are.
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
  std::uint64_t verdicts = 0;  ///< What checks of kernels found. They count in `bytes`, and not in `entries`.
};

[[nodiscard]] WARPFIT_API CacheInfo cache_info();

/// Removes warpfit's own entries and nothing else, and says what it removed and what it could not. Loaded kernels stay
/// loaded.
WARPFIT_API CacheInfo clear_cache();

}  // namespace warpfit
