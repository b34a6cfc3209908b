#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <utility>

#include "plan/ranking.hpp"

namespace warpfit::planning {

/// The images that a bundle is to hold, each once. Nothing here needs a GPU.
class BundleContents {
 public:
  /// Adds the best of our own configurations, and returns it. Throws `Error` if there is none, or if the toolchain
  /// rules out a family that would take the problem.
  Choice add_best(const Request& request);
  /// Adds the `general` configurations of each compiled family, for the target that the toolchain gives it.
  void add_general(const Request& request);
  /// The same for one target, which runs on the request's GPU.
  void add_general(const Request& request, const hardware::Target& target);

  [[nodiscard]] std::size_t size() const { return images_.size(); }

  /// Compiles in parallel with the installed NVRTC, through the cache, and returns the file's size. `progress` is told
  /// how many images are ready.
  // NOLINTNEXTLINE(modernize-use-nodiscard): the size is only for show.
  std::size_t write(const std::filesystem::path& path, const std::function<void(std::size_t)>& progress = {}) const;

 private:
  void add(const Configuration& configuration, const hardware::Target& target);
  void add_general(const Contender& family, const Device& device, const hardware::Target& target);

  std::map<std::pair<std::string, std::string>, jit::Source> images_;  ///< By target and source hash.
};

}  // namespace warpfit::planning
