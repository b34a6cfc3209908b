#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "hardware/target.hpp"

// The target rules, applied to code that others compiled: for any architecture, in the table or not.
namespace warpfit::hardware {

enum class CodeForm : std::uint8_t { lto, ptx, cubin };
/// No suffix, 'f' and 'a'.
enum class Reach : std::uint8_t { plain, family, specific };

/// Of two that fit a GPU, the driver loads the greater.
struct BinaryTarget {
  CodeForm form = CodeForm::cubin;
  unsigned number = 0;  ///< Such as 103.
  Reach reach = Reach::plain;

  auto operator<=>(const BinaryTarget&) const = default;
  /// Such as "sm_90a", "compute_80" or "lto_90".
  [[nodiscard]] std::string name() const;
};

/// Reads the start of `text`, such as "sm_100f".
[[nodiscard]] std::optional<BinaryTarget> parse_binary_target(std::string_view text, CodeForm form);

/// Worst first.
enum class Fit : std::uint8_t { none, uncertain, jit, native };

[[nodiscard]] Fit fit_of(const BinaryTarget& target, const Device& device);

/// What to add to a build so that it serves the GPU. `every_instruction` asks for those that a plain target lacks too.
[[nodiscard]] BinaryTarget target_to_build(const Device& device, bool every_instruction);

/// The first toolkit, and so the first driver, that knows a version of the PTX language.
[[nodiscard]] Version toolkit_of_ptx(Version isa);

/// Whether the architecture has more than its plain target.
[[nodiscard]] bool has_suffixes(const BinaryTarget& target);

/// Whether machine instructions take 16 bytes each.
[[nodiscard]] bool has_wide_instructions(const BinaryTarget& target);

}  // namespace warpfit::hardware
