#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "warpfit/device.hpp"
#include "warpfit/export.hpp"

namespace warpfit {

/// Whether another library's CUDA code runs on a GPU. Best first.
enum class Compatibility : std::uint8_t {
  runs,       ///< There is native code for every kernel.
  jit,        ///< The driver has to compile PTX first.
  uncertain,  ///< The files do not settle it.
  partial,    ///< Only some kernels have code.
  stub,       ///< A kernel loads, but was compiled to an assert.
  fails,      ///< No kernel has code.
};

[[nodiscard]] WARPFIT_API std::string_view name_of(Compatibility verdict);

struct FileVerdict {
  std::string path;  ///< An archive's member is named as if the archive were a folder.
  Compatibility verdict = Compatibility::runs;
  std::string reason;
  std::string remedy;                ///< Empty for `runs`.
  std::vector<std::string> images;   ///< Each target in the file, such as "sm_90a" or "compute_80".
  std::vector<std::string> kernels;  ///< The stubbed and then the missing, demangled, up to `most_kernels`.
  std::size_t total = 0;             ///< These three count kernels.
  std::size_t stubbed = 0;
  std::size_t missing = 0;
};

struct GpuVerdict {
  Device gpu;
  Compatibility verdict = Compatibility::runs;
  std::string reason;
  std::string remedy;
  std::vector<FileVerdict> files;
};

struct WARPFIT_API Inspection {
  std::optional<Version> driver;
  std::vector<GpuVerdict> verdicts;

  /// What `warpfit inspect --json` prints.
  [[nodiscard]] std::string json() const;
};

struct InspectOptions {
  std::vector<Device> gpus;  ///< Empty means this machine's.
  std::optional<Version>
      driver;  ///< The CUDA version that it supports. Empty means this machine's, or else the newest.
  std::size_t most_kernels = 100;
  /// Called often, on the calling thread, with what is being read. What it throws ends the inspection.
  std::function<void(std::string_view)> progress = [](std::string_view) {};
};

/// Reads wheels, libraries, archives, objects, cubins, fatbins, PTX and folders of them. Nothing is loaded or run.
/// Throws `Error` for a file that is damaged or past a limit, and when there is no CUDA code at all.
[[nodiscard]] WARPFIT_API Inspection inspect(std::span<const std::filesystem::path> paths,
                                             const InspectOptions& options = {});

}  // namespace warpfit
