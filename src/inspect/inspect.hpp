#pragma once

#include <map>

#include "hardware/binary_target.hpp"
#include "warpfit/inspect.hpp"

// What the command and the Python package need besides the public call.
namespace warpfit::inspecting {

/// Names as for `Device::named`. "all" stands for one GPU of each capability in the catalogue.
[[nodiscard]] std::vector<Device> gpus_named(std::span<const std::string> names);

/// How many images a file has for each target.
struct Listing {
  std::string path;
  std::map<hardware::BinaryTarget, std::size_t> registered;  ///< In the sections that nvcc fills, or alone in the file.
  std::map<hardware::BinaryTarget, std::size_t> embedded;    ///< Among the file's other data.
};

/// Reads only headers. Files with no CUDA code are left out.
[[nodiscard]] std::vector<Listing> list_images(std::span<const std::filesystem::path> paths,
                                               const std::function<void(std::string_view)>& progress);

/// A quick `inspect`, which reads one module of each file for each set of targets. It may miss stubs, and its counts of
/// kernels mean nothing. No CUDA code is not an error.
[[nodiscard]] Inspection inspect_samples(std::span<const std::filesystem::path> paths, const InspectOptions& options);

[[noreturn]] void throw_no_cuda_code(std::span<const std::filesystem::path> paths);

}  // namespace warpfit::inspecting
