#pragma once

#include <string>
#include <vector>

#include "attention/attention_case.hpp"

namespace warpfit::testing {

struct NamedCase {
  std::string name;
  AttentionCase spec;
};

/// Each differs from a plain call in `dtype` by little more than its name says, so a failure points at its cause.
[[nodiscard]] std::vector<NamedCase> directed_cases(DType dtype);

/// All options vary together. `dtype` is the most frequent one.
[[nodiscard]] AttentionCase random_case(unsigned seed, DType dtype, bool backward);

}  // namespace warpfit::testing
