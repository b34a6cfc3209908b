#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "warpfit/linear.hpp"

// Dense host tensors, as `ops::args_for` lays them out.
namespace warpfit::cli {

[[nodiscard]] std::size_t bytes_of(const Tensor& tensor);
[[nodiscard]] double value_at(const Tensor& tensor, std::int64_t index);

/// The values first, then any scales.
[[nodiscard]] std::vector<Tensor*> tensors_of(Operand& operand);
[[nodiscard]] std::vector<Tensor*> tensors_of(LinearArgs& args);

using Storage = std::vector<std::vector<std::byte>>;

/// Gives the tensors memory, which the result owns. Inputs are seeded, and sized so that outputs are about 1; the
/// output is NaN. If x is to be quantised, it gets values that survive that exactly, so that no tie can blur the check.
[[nodiscard]] Storage fill_at_random(LinearArgs& args, bool quantizes_input);

}  // namespace warpfit::cli
