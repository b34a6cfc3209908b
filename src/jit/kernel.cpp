#include "jit/kernel.hpp"

#include <fmt/format.h>

#include <tuple>
#include <vector>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "hardware/venue.hpp"
#include "jit/embedded.hpp"
#include "jit/image.hpp"
#include "warpfit/error.hpp"

namespace warpfit::jit {
namespace {

using hardware::check;
using hardware::driver;

/// The kernel's code in the current context, loaded now if it was not yet.
CUfunction function_of(CUkernel kernel) {
  CUfunction function = nullptr;
  check(driver().cuKernelGetFunction(&function, kernel), "loading a kernel onto the GPU");
  return function;
}

/// `image` lives as long as the process, so its address identifies it.
CUkernel load_entry(const char* image, const std::string& entry, int ordinal) {
  static auto& libraries = *new hardware::OncePerKey<const void*, CUlibrary>;
  static auto& kernels = *new hardware::OncePerKey<std::tuple<const void*, std::string, int>, CUkernel>;
  return kernels.get({image, entry, ordinal}, [&] {
    const hardware::ContextGuard context(ordinal);
    const hardware::RelaxedCapture relaxed;
    const hardware::Driver& cuda = driver();
    const std::string what = fmt::format("loading {} on {}", entry, Device::at(ordinal).name);
    CUlibrary library = libraries.get(image, [&] {
      CUlibrary loaded = nullptr;
      check(cuda.cuLibraryLoadData(&loaded, image, nullptr, nullptr, 0, nullptr, nullptr, 0), what);
      return loaded;
    });
    CUkernel kernel = nullptr;
    check(cuda.cuLibraryGetKernel(&kernel, library, entry.c_str()), what);
    const CUdevice device = hardware::device_handle(ordinal);
    int static_bytes = 0;
    check(cuda.cuKernelGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, kernel, device), what);
    check(cuda.cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                    Device::at(ordinal).shared_bytes_per_block - static_bytes, kernel, device),
          what);
    // Loading is lazy. Forcing it here reports a bad image now, and keeps the work out of a launch under capture.
    function_of(kernel);
    return kernel;
  });
}

CUlaunchAttribute cluster_attribute(int blocks) {
  CUlaunchAttribute attribute{.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  attribute.value.clusterDim = {static_cast<unsigned>(blocks), 1, 1};
  return attribute;
}

CUlaunchConfig config_of(const LaunchShape& shape, CUlaunchAttribute* attributes, unsigned count, Stream stream) {
  return {.gridDimX = shape.grid[0],
          .gridDimY = shape.grid[1],
          .gridDimZ = shape.grid[2],
          .blockDimX = static_cast<unsigned>(shape.threads),
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes),
          .hStream = stream,
          .attrs = attributes,
          .numAttrs = count};
}

/// Older drivers cannot capture a dependent launch in a graph. An ordinary one gives the same result.
bool driver_captures_dependent_launches() {
  static const bool captures = hardware::driver_version() >= Version{12, 3};
  return captures;
}

}  // namespace

std::variant<hardware::Target, hardware::Refusal> built_in_target(const Device& device, const Toolchain& toolchain) {
  std::vector<hardware::Target> targets;
  for (const BuiltInImage& image : built_in_images()) targets.push_back({std::string(image.target)});
  return hardware::choose_prebuilt(device, toolchain, targets, built_in_compiler());
}

Kernel Kernel::load(const Source& source, const hardware::Target& target, int ordinal) {
  return load(*image_for(source, target), source.entry, ordinal);
}

Kernel Kernel::load(const std::string& image, const std::string& entry, int ordinal) {
  return Kernel(load_entry(image.c_str(), entry, ordinal));
}

Kernel Kernel::built_in(std::string_view file, std::string_view entry, int ordinal) {
  // Remembered by name as well, because choosing the image takes longer than a launch.
  static auto& kernels = *new hardware::OncePerKey<std::tuple<std::string, std::string, const Device*>, Kernel>;
  const Device& device = hardware::device_for(ordinal);
  return kernels.get({std::string(file), std::string(entry), &device}, [&] {
    const auto target = built_in_target(device, {.driver = hardware::driver_version()});
    if (const auto* refusal = std::get_if<hardware::Refusal>(&target)) hardware::throw_refusal(*refusal);
    for (const BuiltInImage& image : built_in_images()) {
      if (image.file != file || image.target != std::get<hardware::Target>(target).name) continue;
      // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a null follows the bytes.
      Kernel kernel(load_entry(image.bytes.data(), std::string(entry), ordinal));
      kernel.can_wait_ = hardware::portable_features(std::get<hardware::Target>(target)).has(Feature::dependent_launch);
      return kernel;
    }
    throw Error(ErrorKind::runtime, fmt::format("kernels/built_in/{}.cu is not in this build", file));
  });
}

void Kernel::launch(const LaunchShape& shape, const void* params, Stream stream) const {
  std::array<CUlaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (shape.cluster > 1) attributes[count++] = cluster_attribute(shape.cluster);
  if (shape.dependent && can_wait_ && driver_captures_dependent_launches()) {
    attributes[count].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attributes[count++].value.programmaticStreamSerializationAllowed = 1;
  }
  const CUlaunchConfig config = config_of(shape, attributes.data(), count, stream);
  void* argument = const_cast<void*>(params);  // NOLINT(cppcoreguidelines-pro-type-const-cast): the driver only reads.
  // A kernel handle, unlike a function handle, works in any context of the GPU.
  check(driver().cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(kernel_), &argument, nullptr),
        "launching a kernel");
}

int Kernel::max_active_clusters(const LaunchShape& shape) const {
  const hardware::RelaxedCapture relaxed;
  CUlaunchAttribute attribute = cluster_attribute(shape.cluster);
  LaunchShape one_cluster = shape;
  one_cluster.grid = {static_cast<unsigned>(shape.cluster), 1, 1};
  const CUlaunchConfig config = config_of(one_cluster, &attribute, 1, nullptr);
  int clusters = 0;
  check(driver().cuOccupancyMaxActiveClusters(&clusters, function_of(kernel_), &config), "counting clusters that fit");
  return clusters;
}

}  // namespace warpfit::jit
