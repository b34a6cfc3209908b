#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "hardware/target.hpp"
#include "jit/files.hpp"
#include "jit/source.hpp"
#include "warpfit/device.hpp"

// A bundle on disk:
//   "warpfit-bundle VERSION INDEX_BYTES INDEX_DIGEST\n"
//   the index: JSON in a zstd frame
//   a zstd frame for each image, in the index's order
// Every version starts with those two words, and a reader ignores fields of the index that it does not know.
namespace warpfit::jit {

inline constexpr int kBundleVersion = 1;
inline constexpr std::size_t kMostBundledImages = 65536;
/// Of one image or the index, unpacked.
inline constexpr std::size_t kLargestBundlePart = std::size_t{64} << 20;

struct BundleEntry {
  std::string source_hash;
  hardware::Target target;
  Version compiler;
  std::vector<std::string> includes;  ///< The source's own.
  std::string headers_hash;           ///< Of those, when the image was built.
  std::size_t offset = 0;
  std::size_t packed_bytes = 0;
  std::string checksum;
  std::string fingerprint{};  ///< The `compiler_fingerprint`, where it is known.
};

/// An open bundle. It keeps reading the same file if another takes its name.
class BundleFile {
 public:
  /// Reads the index. Throws `Error`, naming the file, if it is missing, no bundle, damaged or of a newer version.
  explicit BundleFile(const std::filesystem::path& path);

  [[nodiscard]] const std::string& writer() const { return writer_; }  ///< The version of warpfit.
  [[nodiscard]] std::span<const BundleEntry> entries() const { return entries_; }
  /// Throws `Error` if the image is damaged.
  [[nodiscard]] std::string read(const BundleEntry& entry) const;

 private:
  [[nodiscard]] std::string unpack(std::size_t offset, std::size_t bytes, std::string_view checksum) const;
  [[noreturn]] void damaged(std::string_view how) const;

  InputFile file_;
  std::string writer_;
  std::vector<BundleEntry> entries_;
};

/// An image on its way into a bundle.
struct PackedImage {
  BundleEntry entry;
  std::string frame;
};

/// Compresses, which takes long enough to belong on the compiling thread.
[[nodiscard]] PackedImage pack(const Source& source, const hardware::Target& target, Version compiler,
                               std::string_view image);

/// Throws `Error` if `write_bundle` could not write there, or would replace something that is not a bundle.
void check_bundle_destination(const std::filesystem::path& path);

/// Atomic. The same images give the same bytes, in whatever order they come. Returns the file's size.
std::size_t write_bundle(const std::filesystem::path& path, std::vector<PackedImage> images);

}  // namespace warpfit::jit
