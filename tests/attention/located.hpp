#pragma once

#include <span>
#include <string>
#include <string_view>

#include "support/tensors.hpp"

namespace warpfit::testing {

/// Empty if the tensor holds `expected`, but for one rounding to its dtype. Otherwise a line that says where the wrong
/// elements lie along each axis. Axes have attention's names unless others are given.
[[nodiscard]] std::string faults_in(std::string_view name, const TestTensor& tensor, const Bounded& expected,
                                    std::span<const char* const> axes = {});

}  // namespace warpfit::testing
