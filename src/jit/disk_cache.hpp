#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "warpfit/cache.hpp"

namespace warpfit::jit {

/// A folder with one checksummed file for each key, which is a `digest`. Files appear whole, by renaming, so processes
/// and machines share it without locks. Whatever goes wrong with it is only a miss.
class DiskCache {
 public:
  /// The folder that the environment names now, or the user's own.
  DiskCache();

  [[nodiscard]] std::optional<std::string> read(const std::string& key) const;
  /// Returns whether the entry was stored.
  bool write(const std::string& key, std::string_view bytes) const;  // NOLINT(modernize-use-nodiscard): best effort.

  [[nodiscard]] CacheInfo info() const;
  /// Returns what was removed.
  [[nodiscard]] CacheInfo clear() const;

 private:
  [[nodiscard]] std::string why_untrusted() const;
  [[nodiscard]] std::string why_unwritable() const;

  std::filesystem::path folder_;  ///< Empty when there is none, for the reason in `absence_`.
  std::string absence_;
  bool named_ = false;
};

}  // namespace warpfit::jit
