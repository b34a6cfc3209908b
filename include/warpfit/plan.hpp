#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warpfit/device.hpp"
#include "warpfit/export.hpp"

namespace warpfit {

enum class Evidence : std::uint8_t {
  proven,     ///< It has run on this architecture.
  rehearsed,  ///< The same source and configuration ran on another.
  compiled,   ///< Its instructions have never run.
  vendor,     ///< NVIDIA's own library.
};

[[nodiscard]] WARPFIT_API std::string_view name_of(Evidence evidence);

/// Where a kernel's machine code comes from.
enum class ImageKind : std::uint8_t {
  none,       ///< A vendor library, or the CPU.
  compiled,   ///< From NVRTC on this machine, or from its cache.
  bundled,    ///< From a bundle.
  built_in,   ///< Compiled with the library.
  in_module,  ///< From a module that was built apart from the library.
};

/// The kernel that a plan runs.
struct Choice {
  std::string family;
  std::string config;
  std::optional<std::string> target;  ///< `sm_*` for a cubin, `compute_*` for PTX; empty for a library or the CPU.
  int shared_bytes = 0;
  int threads = 0;
  Evidence evidence = Evidence::compiled;
  double estimated_us = 0;
  std::vector<std::string> notes;       ///< Such as whether the input is quantised, and what is emulated.
  std::optional<double> measured_us{};  ///< What tuning measured on this kind of GPU.
  ImageKind image = ImageKind::none;
  std::optional<std::string> bundle{};  ///< The file that a bundled image is in.
};

/// Why a family does not run a call, and what would change that.
struct Rejection {
  std::string family;
  std::string reason;
  std::string remedy;
};

/// What the planner decided for one call on one device.
struct WARPFIT_API Decision {
  std::string op;
  Device device;
  std::optional<Choice> chosen;  ///< Empty when every family was rejected.
  std::vector<Rejection> rejected;
  std::optional<std::string> fell_back_from{};  ///< The rejected family that would have run, had its code been at hand.

  [[nodiscard]] std::string explanation() const;
  /// One element of `explain`'s "plans".
  [[nodiscard]] std::string json() const;
};

}  // namespace warpfit
