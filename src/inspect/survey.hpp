#pragma once

#include <cstdint>
#include <map>
#include <set>

#include "inspect/walk.hpp"
#include "warpfit/inspect.hpp"

namespace warpfit::inspecting {

/// What becomes of a kernel on a GPU. Worst first.
enum class Fate : std::uint8_t { missing, too_new, stub, unlinked, disputed, jit, native };

/// Of one file on one GPU.
struct Tally {
  std::map<Fate, std::vector<std::string_view>> kernels;     ///< In order of name.
  std::map<Fate, std::set<hardware::BinaryTarget>> targets;  ///< The images that lead to each fate.
  Version driver_needed;                                     ///< By the kernels that are `too_new`.
};

struct Survey {
  std::map<std::string, std::vector<Fate>> fates;  ///< Of each kernel, on each GPU.
  std::vector<Tally> tallies;                      ///< One for each GPU. They point into `fates`.
};

/// Picks each module's image for each GPU as the driver would, and reads those images. The driver in `options` is
/// final.
[[nodiscard]] Survey survey(const Binary& binary, const InspectOptions& options);

}  // namespace warpfit::inspecting
