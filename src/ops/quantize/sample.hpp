#pragma once

#include <memory>

#include "ops/quantize/families.hpp"
#include "plan/sample.hpp"

namespace warpfit::ops {

[[nodiscard]] std::unique_ptr<planning::Sample> quantize_sample(const QuantizeProblem& problem,
                                                                planning::SampleSize size, int ordinal, Stream stream);
[[nodiscard]] std::unique_ptr<planning::Sample> dequantize_sample(const QuantizeProblem& problem,
                                                                  planning::SampleSize size, int ordinal,
                                                                  Stream stream);

}  // namespace warpfit::ops
