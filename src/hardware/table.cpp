#include "hardware/table.hpp"

#include <algorithm>
#include <array>

namespace warpfit::hardware {
namespace {

using enum Feature;

constexpr FeatureSet kVolta{fp16_tensor_cores};
constexpr FeatureSet kTuring = kVolta.with({load_matrix});
constexpr FeatureSet kAmpere = kTuring.with({bf16_tensor_cores, async_copy});
constexpr FeatureSet kAda = kAmpere.with({fp8_convert, fp8_tensor_cores, fp8_mma});
constexpr FeatureSet kHopper = kAmpere.with({fp8_convert, tma, clusters, dependent_launch});
constexpr FeatureSet kRtxBlackwell = kHopper.with({fp8_tensor_cores, fp8_mma});
// On these chips FP8 mma.sync is emulated in FP16; only the wide instructions use the FP8 units.
constexpr FeatureSet kWgmma{wgmma, fp8_tensor_cores};
constexpr FeatureSet kTcgen05{tcgen05, fp8_tensor_cores, block_scaled_mma};
constexpr FeatureSet kScaled{block_scaled_mma};

constexpr Version kCuda13{13, 0};

// Limits are from the CUDA Programming Guide, libcu++ and ptxas. The FLOP rates, which only feed estimates, are from
// memory of data sheets.
// clang-format off
constexpr auto kArchitectures = std::to_array<Architecture>({
  //                                                     shared bytes    threads FLOPs a clock  toolkits
  //                                                     block   SM      an SM   tensor fp32    first    dropped
  {{7, 0},  "Volta",           kVolta,        {},        98304,  98304,  2048,   1024,  128,    {9, 0},  kCuda13},
  {{7, 2},  "Volta",           kVolta,        {},        98304,  98304,  2048,   1024,  128,    {9, 1},  kCuda13, {}, true},
  {{7, 5},  "Turing",          kTuring,       {},        65536,  65536,  1024,   1024,  128,    {10, 0}},
  {{8, 0},  "Ampere",          kAmpere,       {},        166912, 167936, 2048,   2048,  128,    {11, 0}},
  {{8, 6},  "Ampere",          kAmpere,       {},        101376, 102400, 1536,   1024,  256,    {11, 1}},
  {{8, 7},  "Ampere",          kAmpere,       {},        166912, 167936, 1536,   2048,  256,    {11, 4}, {}, {}, true},
  {{8, 8},  "Ampere",          kAmpere,       {},        101376, 102400, 1536,   1024,  256,    {13, 0}, {}, {}, true},
  {{8, 9},  "Ada",             kAda,          {},        101376, 102400, 1536,   1024,  256,    {11, 8}},
  {{9, 0},  "Hopper",          kHopper,       kWgmma,    232448, 233472, 2048,   4096,  256,    {11, 8}, {}, {}, false, true},
  {{10, 0}, "Blackwell",       kHopper,       kTcgen05,  232448, 233472, 2048,   8192,  256,    {12, 8}},
  {{10, 1}, "Blackwell",       kHopper,       kTcgen05,  232448, 233472, 1536,   8192,  256,    {12, 8}, kCuda13, Version{11, 0}, true},
  {{10, 3}, "Blackwell Ultra", kHopper,       kTcgen05,  232448, 233472, 2048,   8192,  256,    {12, 9}},
  {{10, 7}, "Rubin",           kHopper,       kTcgen05,  232448, 233472, 1024,   8192,  256,    {13, 4}},
  {{11, 0}, "Blackwell",       kHopper,       kTcgen05,  232448, 233472, 1536,   8192,  256,    {13, 0}, {}, Version{10, 1}, true},
  {{12, 0}, "Blackwell",       kRtxBlackwell, kScaled,   101376, 102400, 1536,   1024,  256,    {12, 8}},
  {{12, 1}, "Blackwell",       kRtxBlackwell, kScaled,   101376, 102400, 1536,   1024,  256,    {12, 9}},
});
// clang-format on

/// What every CUDA GPU has.
constexpr Architecture kBeforeTheTable{
    .shared_bytes_per_block = 49152, .shared_bytes_per_sm = 49152, .threads_per_sm = 2048, .fp32_flops_per_clock = 128};

}  // namespace

std::span<const Architecture> architectures() { return kArchitectures; }

const Architecture* find_architecture(Version capability) {
  const auto* row = std::ranges::find(kArchitectures, capability, &Architecture::capability);
  return row == kArchitectures.end() ? nullptr : row;
}

Architecture architecture_of(Version capability) {
  if (const Architecture* known = find_architecture(capability)) return *known;
  Architecture guess = kBeforeTheTable;
  for (const Architecture& row : kArchitectures) {
    if (row.capability < capability && !row.tegra) guess = row;
  }
  guess.capability = capability;
  guess.name = "unknown";
  // PTX promises that older portable instructions work, but FP8 mma.sync has become an emulation before.
  guess.portable = guess.portable.without({fp8_tensor_cores, fp8_mma});
  guess.specific = {};
  guess.proven = false;
  return guess;
}

}  // namespace warpfit::hardware
