// Describes the GPUs that are present.
#include <algorithm>
#include <array>

#include "hardware/catalogue.hpp"
#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "hardware/table.hpp"
#include "warpfit/tensor.hpp"

namespace warpfit {
namespace hardware {
namespace {

/// The driver does not report this, and chips of one capability differ.
int tensor_rate(std::string_view name, Version capability) {
  if (const Product* product = find_product(name); product != nullptr && product->capability == capability) {
    return product->tensor_flops_per_clock;
  }
  const auto says = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  constexpr Version kTuring{7, 5};
  constexpr std::array kTuringWithoutTensorCores{"GTX 16", " MX",    " T400",  " T5",
                                                 " T600",  " T1000", " T1200", " T2000"};
  if (capability == kTuring && std::ranges::any_of(kTuringWithoutTensorCores, says)) return 0;
  // GeForce parts sum in fp32 at half the rate.
  return architecture_of(capability).tensor_flops_per_clock / (says("GeForce") ? 2 : 1);
}

Device query(int ordinal) {
  const Driver& cuda = driver();
  const CUdevice handle = device_handle(ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(cuda.cuDeviceGetAttribute(&value, which, handle), "reading the GPU's attributes");
    return value;
  };
  // These only feed estimates, and some drivers lack them.
  const auto optional_attribute = [&](CUdevice_attribute which) {
    int value = 0;
    return cuda.cuDeviceGetAttribute(&value, which, handle) == CUDA_SUCCESS ? value : 0;
  };
  std::array<char, 256> name{};
  check(cuda.cuDeviceGetName(name.data(), name.size() - 1, handle), "reading the GPU's name");
  std::size_t memory_bytes = 0;
  check(cuda.cuDeviceTotalMem(&memory_bytes, handle), "reading the GPU's memory size");
  const Version capability{attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR),
                           attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)};

  constexpr double kGigaPerKilo = 1e-6;
  const double clock_ghz = optional_attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * kGigaPerKilo;
  const double transfers_ghz = 2.0 * optional_attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * kGigaPerKilo;
  const double bandwidth_gbs = transfers_ghz * optional_attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8;
  const Product& nearest = nearest_product(capability);
  Device device = describe({.name = name.data(),
                            .capability = capability,
                            .sms = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                            .memory_bytes = static_cast<std::int64_t>(memory_bytes),
                            .bandwidth_gbs = bandwidth_gbs > 0 ? bandwidth_gbs : nearest.bandwidth_gbs,
                            .clock_ghz = clock_ghz > 0 ? clock_ghz : nearest.clock_ghz,
                            .tensor_flops_per_clock = tensor_rate(name.data(), capability)});
  device.threads_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  device.shared_bytes_per_block = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  device.shared_bytes_per_sm = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  return device;
}

}  // namespace
}  // namespace hardware

const Device& Device::at(int ordinal) {
  if (ordinal == kHost) return hardware::host_device();
  (void)hardware::device_handle(ordinal);
  // One at a time, because reading a GPU's clocks is slow and a process seldom uses all of its GPUs.
  static auto& gpus = *new std::vector<hardware::Once<Device>>(gpu_count());
  return gpus[ordinal].get([&] { return hardware::query(ordinal); });
}

}  // namespace warpfit
