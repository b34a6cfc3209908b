#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "jit/source.hpp"
#include "kernels/parts/types.hpp"
#include "warpfit/device.hpp"

// Writes the few lines that instantiate an embedded kernel. Only numbers and enumerators go into them.
namespace warpfit::ops {

/// The enumerator as device code spells it.
[[nodiscard]] std::string literal(kernels::Type type);
[[nodiscard]] std::string literal(kernels::Activation activation);

/// Those of the features that portable kernels ask about.
[[nodiscard]] kernels::Features features_of(FeatureSet features);
[[nodiscard]] std::string literal(const kernels::Features& features);

/// What a portable kernel multiplies this type with.
[[nodiscard]] std::string mma_instruction(const kernels::Features& features, kernels::Type type);

/// A kernel that may start early and lacks its wait would read what is not yet written.
[[nodiscard]] std::vector<std::string> with_wait_if_dependent(std::vector<std::string> instructions,
                                                              FeatureSet features);

struct Instantiation {
  std::string entry;
  std::string header;
  std::string definitions;  ///< Stand before the entry, in the kernels' namespace.
  std::string kernel;       ///< A class with a static `run(params)`.
  std::string_view params;
  int threads = 0;
  int blocks_per_sm = 1;
  std::vector<std::string> instructions;
};

[[nodiscard]] jit::Source source_of(const Instantiation& instantiation);

/// What every kernel of the `mma` family may use. Any other feature is a value of its configuration.
inline constexpr FeatureSet kMmaNeeds{Feature::fp16_tensor_cores};

/// What every kernel of the `wgmma` family may use.
inline constexpr FeatureSet kWgmmaNeeds{Feature::wgmma, Feature::tma, Feature::clusters, Feature::dependent_launch,
                                        Feature::fp8_convert};

struct WgmmaShape {
  kernels::Type input = kernels::Type::bf16;
  int width = 0;
  bool left_in_registers = false;
  bool left_transposed = false;
  bool right_transposed = false;
};

/// Defines the `Mma` type that kernels/ptx/wgmma.cuh describes.
[[nodiscard]] std::string define_wgmma(const WgmmaShape& shape, std::string_view name = "Mma");

}  // namespace warpfit::ops
