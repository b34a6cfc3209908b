#include "hardware/catalogue.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>

#include "hardware/table.hpp"

namespace warpfit {
namespace hardware {
namespace {

constexpr std::int64_t kGiB = std::int64_t{1} << 30;

// For planning without the GPU; one that is present is asked. Nothing here was measured. SMs, memory and bandwidth are
// from public specifications and driver dumps, except in rows marked *, where some are from memory. Boost clocks and
// tensor rates (FLOPs of one SM in a clock, dense, 16 bits, summed in fp32) are all from memory, and Rubin's are a
// guess.
// clang-format off
constexpr auto kProducts = std::to_array<Product>({
  // name                   models               qualifiers                         capability SMs  memory        GB/s   GHz    tensor
  {"V100 SXM2",              "v100",              "sxm sxm2 pcie 16gb",                {7, 0},  80,  16 * kGiB,    900,   1.53,  1024},
  {"V100 SXM2 32GB",         "v100",              "sxm sxm2 sxm3 pcie 32gb",           {7, 0},  80,  32 * kGiB,    900,   1.53,  1024},
  {"T4",                     "t4",                "16gb",                              {7, 5},  40,  16 * kGiB,    320,   1.59,  1024},
  {"RTX 2080 Ti",            "2080ti",            "rtx 11gb",                          {7, 5},  68,  11 * kGiB,    616,   1.545, 512},
  {"GTX 1660",               "1660",              "gtx 6gb",                           {7, 5},  22,  6 * kGiB,     192,   1.785, 0},
  {"GTX 1660 Super",         "1660super 1660s",   "gtx 6gb",                           {7, 5},  22,  6 * kGiB,     336,   1.785, 0},
  {"GTX 1660 Ti",            "1660ti",            "gtx 6gb",                           {7, 5},  24,  6 * kGiB,     288,   1.77,  0},
  {"A100 SXM 80GB",          "a100",              "sxm sxm4 80gb 80g",                 {8, 0},  108, 80 * kGiB,    2039,  1.41,  2048},
  {"A100 PCIe 80GB",         "a100",              "pcie 80gb 80g",                     {8, 0},  108, 80 * kGiB,    1940,  1.41,  2048},
  {"A100 40GB",              "a100",              "sxm sxm4 pcie 40gb 40g",            {8, 0},  108, 40 * kGiB,    1555,  1.41,  2048},
  {"A30",                    "a30",               "24gb",                              {8, 0},  56,  24 * kGiB,    933,   1.44,  2048},
  {"A10",                    "a10",               "24gb",                              {8, 6},  72,  24 * kGiB,    600,   1.695, 1024},
  {"A10G",                   "a10g",              "24gb",                              {8, 6},  80,  24 * kGiB,    600,   1.71,  512},   // *
  {"A40",                    "a40",               "48gb",                              {8, 6},  84,  48 * kGiB,    696,   1.74,  1024},
  {"RTX A6000",              "a6000",             "rtx 48gb",                          {8, 6},  84,  48 * kGiB,    768,   1.8,   1024},  // *
  {"RTX 3060",               "3060",              "rtx 12gb",                          {8, 6},  28,  12 * kGiB,    360,   1.78,  512},
  {"RTX 3080",               "3080",              "rtx 10gb",                          {8, 6},  68,  10 * kGiB,    760,   1.71,  512},
  {"RTX 3080 12GB",          "3080",              "rtx 12gb",                          {8, 6},  70,  12 * kGiB,    912,   1.71,  512},
  {"RTX 3090",               "3090",              "rtx 24gb",                          {8, 6},  82,  24 * kGiB,    936,   1.695, 512},
  {"Jetson AGX Orin 64GB",   "orin",              "jetson agx 64gb",                   {8, 7},  16,  64 * kGiB,    205,   1.3,   2048},  // *
  {"L40S",                   "l40s",              "48gb",                              {8, 9},  142, 48 * kGiB,    864,   2.52,  1024},
  {"L40",                    "l40",               "48gb",                              {8, 9},  142, 48 * kGiB,    864,   2.49,  512},
  {"L4",                     "l4",                "24gb",                              {8, 9},  58,  24 * kGiB,    300,   2.04,  1024},
  {"RTX 6000 Ada",           "6000ada",           "rtx generation 48gb",               {8, 9},  142, 48 * kGiB,    960,   2.505, 1024},  // *
  {"RTX 4060",               "4060",              "rtx 8gb",                           {8, 9},  24,  8 * kGiB,     272,   2.46,  512},
  {"RTX 4070",               "4070",              "rtx 12gb",                          {8, 9},  46,  12 * kGiB,    504,   2.475, 512},   // *
  {"RTX 4080",               "4080",              "rtx 16gb",                          {8, 9},  76,  16 * kGiB,    717,   2.505, 512},   // *
  {"RTX 4090",               "4090",              "rtx 24gb",                          {8, 9},  128, 24 * kGiB,    1008,  2.52,  512},
  {"RTX 4090 D",             "4090d",             "rtx 24gb",                          {8, 9},  114, 24 * kGiB,    1008,  2.52,  512},
  {"H100 SXM",               "h100",              "sxm sxm5 hbm3 80gb 80g",            {9, 0},  132, 80 * kGiB,    3350,  1.98,  4096},
  {"H100 PCIe",              "h100",              "pcie 80gb 80g",                     {9, 0},  114, 80 * kGiB,    2039,  1.755, 4096},
  {"H100 NVL",               "h100",              "nvl 94gb",                          {9, 0},  132, 94 * kGiB,    3938,  1.785, 4096},  // *
  {"H200 SXM",               "h200",              "sxm sxm5 hbm3e 141gb",              {9, 0},  132, 141 * kGiB,   4800,  1.98,  4096},
  {"H20",                    "h20",               "96gb",                              {9, 0},  78,  96 * kGiB,    4000,  1.98,  960},   // *
  {"GH200 96GB",             "gh200",             "grace hopper 96gb 480gb",           {9, 0},  132, 96 * kGiB,    4000,  1.98,  4096},  // *
  {"B200",                   "b200",              "sxm sxm6 180gb 192gb",              {10, 0}, 148, 191502876672, 7672,  1.965, 8192},
  {"GB200",                  "gb200",             "nvl72 186gb",                       {10, 0}, 152, 197897617408, 7928,  2.06,  8192},
  {"B300",                   "b300",              "sxm sxm6 ac 288gb",                 {10, 3}, 148, 287416123392, 7672,  2.03,  8192},
  {"GB300",                  "gb300",             "nvl72 288gb",                       {10, 3}, 152, 297020948480, 7928,  2.07,  8192},
  {"Rubin (VR NVL72)",       "rubin vr",          "vera nvl72 288gb",                  {10, 7}, 212, 299103551488, 19160, 2.3,   8192},
  {"Jetson AGX Thor",        "thor",              "jetson agx 128gb",                  {11, 0}, 20,  128 * kGiB,   273,   1.575, 8192},  // *
  {"RTX 5090",               "5090",              "rtx 32gb",                          {12, 0}, 170, 32 * kGiB,    1792,  2.41,  512},
  {"RTX 5080",               "5080",              "rtx 16gb",                          {12, 0}, 84,  16 * kGiB,    960,   2.62,  512},   // *
  {"RTX 5070 Ti",            "5070ti",            "rtx 16gb",                          {12, 0}, 70,  16 * kGiB,    896,   2.45,  512},
  {"RTX 5070",               "5070",              "rtx 12gb",                          {12, 0}, 48,  12 * kGiB,    672,   2.51,  512},
  {"RTX PRO 6000 Blackwell", "pro6000 6000pro",   "rtx blackwell workstation edition 96gb", {12, 0}, 188, 96 * kGiB, 1792, 2.617, 1024},
  {"DGX Spark GB10",         "spark gb10",        "dgx 128gb",                         {12, 1}, 48,  128 * kGiB,   273,   2.5,   1024},
});
// clang-format on

}  // namespace

std::span<const Product> products() { return kProducts; }

const Product& nearest_product(Version capability) {
  const Version newest = std::max(capability, architecture_of(capability).same_chip.value_or(capability));
  const Product* nearest = &kProducts.front();
  for (const Product& product : kProducts) {
    if (product.capability > nearest->capability && product.capability <= newest) nearest = &product;
  }
  return *nearest;
}

Device describe(const Product& product) {
  const Architecture architecture = architecture_of(product.capability);
  FeatureSet features = architecture.portable.with(architecture.specific);
  if (product.tensor_flops_per_clock == 0)
    features = features.without({Feature::fp16_tensor_cores, Feature::load_matrix});
  return {.name = std::string(product.name),
          .capability = product.capability,
          .features = features,
          .sms = product.sms,
          .threads_per_sm = architecture.threads_per_sm,
          .shared_bytes_per_block = architecture.shared_bytes_per_block,
          .shared_bytes_per_sm = architecture.shared_bytes_per_sm,
          .memory_bytes = product.memory_bytes,
          .bandwidth_gbs = product.bandwidth_gbs,
          .clock_ghz = product.clock_ghz,
          .tensor_flops_per_clock = product.tensor_flops_per_clock,
          .fp32_flops_per_clock = architecture.fp32_flops_per_clock};
}

const Device& host_device() {
  // The rates are nominal: nothing is ranked against the CPU.
  static const Device host{.name = "CPU",
                           .sms = static_cast<int>(std::max(1U, std::thread::hardware_concurrency())),
                           .threads_per_sm = 1,
                           .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                           .bandwidth_gbs = 20,
                           .clock_ghz = 3,
                           .fp32_flops_per_clock = 8};
  return host;
}

}  // namespace hardware

std::vector<Device> Device::catalogue() {
  std::vector<Device> devices;
  for (const hardware::Product& product : hardware::products()) devices.push_back(hardware::describe(product));
  return devices;
}

}  // namespace warpfit
