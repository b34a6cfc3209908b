#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "hardware/target.hpp"
#include "jit/source.hpp"
#include "warpfit/device.hpp"

namespace warpfit::jit {

/// Beside the library or extension; the command looks in its Python package and in the library's folder. Empty if the
/// file is not there.
[[nodiscard]] std::filesystem::path installed_file(std::string_view name);

/// An image that was compiled ahead of time. It lives as long as its `Bundles`.
class BundledImage {
 public:
  struct Stored;
  BundledImage(std::string bundle, Version compiler, std::shared_ptr<Stored> stored)
      : bundle_(std::move(bundle)), compiler_(compiler), stored_(std::move(stored)) {}

  /// Its bundle's path as the user gave it, or "the default bundle".
  [[nodiscard]] const std::string& bundle() const { return bundle_; }
  /// The NVRTC that built it.
  [[nodiscard]] Version compiler() const { return compiler_; }
  /// Equal to the installed compiler's `compiler_fingerprint` if that would write these very bytes.
  [[nodiscard]] const std::string& fingerprint() const;
  /// What the driver loads, read on first use and then kept at one address. Throws `Error` if it is damaged.
  [[nodiscard]] const std::string& bytes() const;

 private:
  std::string bundle_;
  Version compiler_;
  std::shared_ptr<Stored> stored_;
};

/// A bundle that was read.
struct BundleInfo {
  std::string name;
  std::filesystem::path path;
  std::size_t images = 0;  ///< Not counting stale ones.
  std::vector<hardware::Target> targets;
};

/// The images of some bundles, by source and target. Only their indexes are read up front. Thread-safe.
class Bundles {
 public:
  /// Those that WARPFIT_BUNDLE names now, and then the default one. The result lives as long as the process.
  [[nodiscard]] static const Bundles& loaded();
  /// `list` is as WARPFIT_BUNDLE: paths separated by colons, among which "off" leaves out the default bundle. A bad
  /// bundle does not throw; it is `skipped`.
  explicit Bundles(const std::string& list);

  [[nodiscard]] bool holds(const hardware::Target& target) const;
  [[nodiscard]] std::span<const BundleInfo> opened() const { return opened_; }
  /// Why whole bundles, or some of their images, are not used: unreadable, too new, or stale.
  [[nodiscard]] std::span<const hardware::Refusal> skipped() const { return skipped_; }

  /// The first bundle's image that the toolchain's driver loads, or null.
  [[nodiscard]] const BundledImage* find(const Source& source, const hardware::Target& target,
                                         const Toolchain& toolchain) const;
  /// Every bundle's image, in the order of the bundles.
  [[nodiscard]] std::span<const BundledImage> find_all(const Source& source, const hardware::Target& target) const;

 private:
  void open(const std::string& name, const std::filesystem::path& path);

  std::vector<BundleInfo> opened_;
  std::vector<hardware::Refusal> skipped_;
  std::map<std::pair<std::string, std::string>, std::vector<BundledImage>> images_;  ///< By source hash and target.
};

}  // namespace warpfit::jit
