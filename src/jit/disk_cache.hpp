#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warpfit/cache.hpp"

namespace warpfit::jit {

/// What an entry holds.
enum class Shelf : std::uint8_t { images, verdicts };

/// A folder with one checksummed file for each key, which is a `digest`. Files appear whole, by renaming, so processes
/// and machines share it without locks. Whatever goes wrong with it is only a miss.
class DiskCache {
 public:
  /// The folder that the environment names now, or the user's own.
  explicit DiskCache(Shelf shelf = Shelf::images);

  /// Empty if there is none that can be trusted. It need not exist until `make_folder`.
  [[nodiscard]] std::optional<std::filesystem::path> folder() const;
  void make_folder() const;

  /// Whether there is a file for the key, which may yet prove damaged.
  [[nodiscard]] bool holds(const std::string& key) const;
  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] std::optional<std::string> read(const std::string& key) const;
  /// Returns whether the entry was stored.
  bool write(const std::string& key, std::string_view bytes) const;  // NOLINT(modernize-use-nodiscard): best effort.

  /// These two cover every shelf.
  [[nodiscard]] CacheInfo info() const;
  /// Returns what was removed.
  [[nodiscard]] CacheInfo clear() const;

 private:
  [[nodiscard]] std::string why_untrusted() const;
  [[nodiscard]] std::string why_unwritable() const;
  [[nodiscard]] std::filesystem::path entry_path(std::string key) const { return folder_ / key.append(suffix_); }

  std::string_view suffix_;
  std::filesystem::path folder_;  ///< Empty when there is none, for the reason in `absence_`.
  std::string absence_;
  bool named_ = false;
};

}  // namespace warpfit::jit
