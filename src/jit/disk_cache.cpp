#include "jit/disk_cache.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <fstream>
#include <random>
#include <vector>

#include "hardware/environment.hpp"
#include "jit/digest.hpp"

namespace warpfit {
namespace jit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kEntrySuffix = ".warpfit";
constexpr std::string_view kVerdictSuffix = ".warpfit-verdict";
constexpr std::string_view kDraftMark = ".warpfit.draft-";
constexpr std::uintmax_t kLargestEntry = std::uintmax_t{1} << 28;

/// Covers the key too, so an entry under another's name is a miss.
std::string checksum(std::string_view key, std::string_view bytes) { return digest(std::array{key, bytes}); }

/// Entries, and drafts that a killed process left.
std::vector<fs::path> own_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::directory_iterator file(folder, error); !error && file != fs::directory_iterator(); file.increment(error)) {
    const std::string name = file->path().filename();
    if (name.find_first_not_of("0123456789abcdef") != kDigestLength) continue;
    const std::string_view rest = std::string_view(name).substr(kDigestLength);
    std::error_code ignored;
    const bool is_ours = rest == kEntrySuffix || rest == kVerdictSuffix || rest.starts_with(kDraftMark);
    if (is_ours && fs::is_regular_file(file->symlink_status(ignored))) {
      files.push_back(file->path());
    }
  }
  return files;
}

void count(CacheInfo& info, const fs::path& file, std::uintmax_t bytes) {
  info.entries += file.extension() == kEntrySuffix ? 1 : 0;
  info.verdicts += file.extension() == kVerdictSuffix ? 1 : 0;
  info.bytes += bytes;
}

bool write_new_file(const fs::path& path, std::string_view bytes) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
  if (file < 0) return false;
  while (!bytes.empty()) {
    const ssize_t written = ::write(file, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) break;
    bytes.remove_prefix(static_cast<std::size_t>(written));
  }
  // NFS reports a full disk only on closing.
  return close(file) == 0 && bytes.empty();
}

}  // namespace

DiskCache::DiskCache(Shelf shelf) : suffix_(shelf == Shelf::images ? kEntrySuffix : kVerdictSuffix) {
  const std::string named = hardware::environment_variable("WARPFIT_CACHE_DIR");
  const fs::path xdg = hardware::environment_variable("XDG_CACHE_HOME");
  const fs::path home = hardware::environment_variable("HOME");
  std::error_code ignored;
  const bool has_home = home.is_absolute() && fs::is_directory(home, ignored);
  // Dockerfiles and service files leave a tilde unexpanded.
  const bool under_home = named == "~" || named.starts_with("~/");
  named_ = !named.empty();
  if (named == "off") {
    absence_ = "WARPFIT_CACHE_DIR is off";
  } else if (named_ && !under_home) {
    folder_ = fs::absolute(named, ignored);
    if (folder_.empty()) absence_ = "WARPFIT_CACHE_DIR is relative, and the working folder is gone";
  } else if (!named_ && xdg.is_absolute()) {
    folder_ = xdg / "warpfit";
  } else if (has_home) {
    folder_ = named_ ? fs::path(home).concat(named.substr(1)) : home / ".cache" / "warpfit";
  } else {
    absence_ = "there is no home folder; set WARPFIT_CACHE_DIR to a full path";
  }
}

std::string DiskCache::why_untrusted() const {
  if (folder_.empty()) return absence_;
  struct stat status{};
  if (named_ || stat(folder_.c_str(), &status) != 0) return "";
  const bool trusted_owner = status.st_uid == geteuid() || status.st_uid == 0;
  if (trusted_owner && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) return "";
  return fmt::format("other users can write {}; make it private, or name it in WARPFIT_CACHE_DIR to trust them",
                     folder_.string());
}

std::string DiskCache::why_unwritable() const {
  std::error_code error;
  fs::path existing = folder_;
  while (!fs::exists(existing, error) && existing.has_relative_path()) existing = existing.parent_path();
  if (!fs::is_directory(existing, error)) return fmt::format("{} is not a folder", existing.string());
  if (faccessat(AT_FDCWD, existing.c_str(), W_OK | X_OK, AT_EACCESS) != 0) {
    return fmt::format("{} is read-only", existing.string());
  }
  return fs::space(existing, error).available == 0 ? fmt::format("the disk of {} is full", existing.string()) : "";
}

bool DiskCache::holds(const std::string& key) const {
  std::error_code ignored;
  return why_untrusted().empty() && fs::is_regular_file(entry_path(key), ignored);
}

std::vector<std::string> DiskCache::keys() const {
  std::vector<std::string> keys;
  if (!why_untrusted().empty()) return keys;
  for (const fs::path& file : own_files(folder_)) {
    if (file.extension() == suffix_) keys.push_back(file.stem());
  }
  return keys;
}

std::optional<std::string> DiskCache::read(const std::string& key) const {
  if (!holds(key)) return std::nullopt;
  // The size is that of the open file, since another process may replace the entry at any time.
  std::ifstream file(entry_path(key), std::ios::binary | std::ios::ate);
  const auto size = static_cast<std::uintmax_t>(file.tellg());
  if (!file || size < kDigestLength || size > kLargestEntry) return std::nullopt;
  std::string sum(kDigestLength, '\0');
  std::string bytes(size - kDigestLength, '\0');
  file.seekg(0).read(sum.data(), std::ssize(sum)).read(bytes.data(), std::ssize(bytes));
  if (!file || sum != checksum(key, bytes)) return std::nullopt;
  return bytes;
}

std::optional<fs::path> DiskCache::folder() const {
  return why_untrusted().empty() ? std::optional{folder_} : std::nullopt;
}

void DiskCache::make_folder() const {
  if (folder_.empty()) return;
  std::error_code ignored;
  fs::create_directories(named_ ? folder_ : folder_.parent_path(), ignored);
  if (!named_) mkdir(folder_.c_str(), S_IRWXU);
}

bool DiskCache::write(const std::string& key, std::string_view bytes) const {
  make_folder();
  if (!why_untrusted().empty()) return false;

  // Process ids repeat between machines and containers, so the draft's name is random.
  std::random_device random;
  const fs::path draft = folder_ / fmt::format("{}{}{:08x}{:08x}", key, kDraftMark, random(), random());
  const bool stored =
      write_new_file(draft, checksum(key, bytes).append(bytes)) && rename(draft.c_str(), entry_path(key).c_str()) == 0;
  if (std::error_code ignored; !stored) fs::remove(draft, ignored);
  return stored;
}

CacheInfo DiskCache::info() const {
  if (std::string problem = why_untrusted(); !problem.empty()) return {.problem = std::move(problem)};
  CacheInfo found{.directory = folder_, .problem = why_unwritable()};
  for (const fs::path& file : own_files(folder_)) {
    std::error_code error;
    if (const std::uintmax_t bytes = fs::file_size(file, error); !error) count(found, file, bytes);
  }
  return found;
}

CacheInfo DiskCache::clear() const {
  if (std::string problem = why_untrusted(); !problem.empty()) return {.problem = std::move(problem)};
  CacheInfo removed{.directory = folder_};
  for (const fs::path& file : own_files(folder_)) {
    std::error_code error;
    const std::uintmax_t bytes = fs::file_size(file, error);
    if (!error && fs::remove(file, error)) count(removed, file, bytes);
    if (error && error != std::errc::no_such_file_or_directory) {
      removed.problem = fmt::format("cannot remove {}: {}", file.string(), error.message());
    }
  }
  return removed;
}

}  // namespace jit

CacheInfo cache_info() { return jit::DiskCache().info(); }

CacheInfo clear_cache() { return jit::DiskCache().clear(); }

}  // namespace warpfit
