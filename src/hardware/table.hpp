#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "warpfit/device.hpp"

// The one table of architectures. Nothing outside src/hardware includes this.
namespace warpfit::hardware {

struct Architecture {
  Version capability;
  std::string_view name;
  FeatureSet portable;  ///< Native, and within reach of a plain target.
  FeatureSet specific;  ///< Native only through an 'a' or 'f' target.
  int shared_bytes_per_block = 0;
  int shared_bytes_per_sm = 0;
  int threads_per_sm = 0;
  int tensor_flops_per_clock = 0;
  int fp32_flops_per_clock = 0;
  Version first_toolkit;
  std::optional<Version> dropped_in;  ///< The first toolkit without it.
  std::optional<Version> same_chip;   ///< Its capability under other toolkits.
  bool tegra = false;                 ///< Shares no cubins with other chips.
  bool proven = false;                ///< Our kernels have run on it.
};

/// In order of capability.
[[nodiscard]] std::span<const Architecture> architectures();

/// Null for a chip that the table lacks.
[[nodiscard]] const Architecture* find_architecture(Version capability);

/// The table's row, or what can be assumed of a chip that it lacks.
[[nodiscard]] Architecture architecture_of(Version capability);

}  // namespace warpfit::hardware
