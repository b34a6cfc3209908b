#pragma once

#include <compare>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "warpfit/export.hpp"

namespace warpfit {

/// A compute capability, or the version of a compiler or driver.
struct Version {
  int major = 0;
  int minor = 0;
  auto operator<=>(const Version&) const = default;
};

/// What a chip does natively. An instruction that only assembles to an emulation does not count.
enum class Feature : std::uint8_t {
  fp16_tensor_cores,
  bf16_tensor_cores,
  fp8_tensor_cores,
  fp8_convert,
  async_copy,
  tma,
  clusters,
  dependent_launch,
  wgmma,
  tcgen05,
  load_matrix,       ///< `ldmatrix`, and the `mma.sync` shapes that go with it.
  fp8_mma,           ///< FP8 in `mma.sync`, and not only in the wide instructions.
  block_scaled_mma,  ///< Tensor cores that apply the scales of MXFP8 and NVFP4 themselves.
};

class FeatureSet {
 public:
  constexpr FeatureSet() = default;
  constexpr FeatureSet(std::initializer_list<Feature> features) {
    for (const Feature feature : features) bits_ |= bit(feature);
  }
  [[nodiscard]] constexpr bool has(Feature feature) const { return (bits_ & bit(feature)) != 0; }
  [[nodiscard]] constexpr bool empty() const { return bits_ == 0; }
  [[nodiscard]] constexpr FeatureSet with(FeatureSet other) const { return from_bits(bits_ | other.bits_); }
  [[nodiscard]] constexpr FeatureSet without(FeatureSet other) const { return from_bits(bits_ & ~other.bits_); }
  [[nodiscard]] constexpr FeatureSet within(FeatureSet other) const { return from_bits(bits_ & other.bits_); }
  [[nodiscard]] WARPFIT_API std::vector<std::string_view> names() const;
  bool operator==(const FeatureSet&) const = default;

 private:
  static constexpr std::uint32_t bit(Feature feature) { return 1U << static_cast<unsigned>(feature); }
  static constexpr FeatureSet from_bits(std::uint32_t bits) {
    FeatureSet set;
    set.bits_ = bits;
    return set;
  }
  std::uint32_t bits_ = 0;
};

/// All that the planner knows of a processor, whether the driver reported it or the catalogue describes it.
struct WARPFIT_API Device {
  std::string name;
  Version capability;  ///< 0.0 for the CPU.
  FeatureSet features;
  int sms = 0;
  int threads_per_sm = 0;
  int shared_bytes_per_block = 0;
  int shared_bytes_per_sm = 0;
  std::int64_t memory_bytes = 0;
  double bandwidth_gbs = 0;
  double clock_ghz = 0;
  int tensor_flops_per_clock = 0;  ///< Of one SM, dense, in 16 bits; 0 without tensor cores.
  int fp32_flops_per_clock = 0;    ///< Of one SM.
  /// In a rehearsal, the capability of the GPU that stands in for this one.
  std::optional<Version> rehearsed_on{};

  [[nodiscard]] bool is_cpu() const { return capability == Version{}; }

  /// A product name in any usual spelling ("t4", "Tesla T4", "rtx-4090") or a capability ("10.3", "sm_103").
  /// "cpu", "cuda" and "cuda:1" name this machine's devices. Throws `Error`, with near matches, for anything else.
  [[nodiscard]] static Device named(std::string_view name);
  /// The device behind a `Tensor::device`: a CUDA ordinal or `kHost`.
  [[nodiscard]] static const Device& at(int ordinal);
  /// The calling thread's GPU, or the one that it rehearses; the CPU on a machine without one.
  [[nodiscard]] static const Device& current();
  [[nodiscard]] static std::vector<Device> catalogue();
};

/// The GPUs in this machine; 0 without a driver.
[[nodiscard]] WARPFIT_API int gpu_count();

/// While it lives, the calling thread's GPU calls are planned for another GPU, compiled for that GPU's instructions and
/// held to its SM count. Vendor libraries are left out. An inner one replaces an outer one, and WARPFIT_AS.
class WARPFIT_API Rehearsal {
 public:
  /// `gpu` is as for `Device::named`; empty rehearses nothing. `sms` replaces its SM count.
  explicit Rehearsal(std::string_view gpu, std::optional<int> sms = {});
  ~Rehearsal();
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal(Rehearsal&&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  Rehearsal& operator=(Rehearsal&&) = delete;

 private:
  std::optional<const Device*> previous_;
};

/// The software that a plan may count on.
struct WARPFIT_API Toolchain {
  std::optional<Version> nvrtc;
  std::optional<Version> driver;  ///< The CUDA version that it supports. Empty assumes the newest.

  /// This machine's.
  [[nodiscard]] static const Toolchain& installed();
};

}  // namespace warpfit
