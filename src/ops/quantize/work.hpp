#pragma once

#include <optional>
#include <string>

#include "ops/quantize/families.hpp"
#include "ops/work.hpp"
#include "ops/work_fields.hpp"

namespace warpfit::ops {

/// What `quantize` and `dequantize` ask their planners.
[[nodiscard]] planning::Request quantize_request(const QuantizeProblem& problem, const Device& device,
                                                 const Toolchain& toolchain);
[[nodiscard]] planning::Request dequantize_request(const QuantizeProblem& problem, const Device& device,
                                                   const Toolchain& toolchain);

[[nodiscard]] std::string quantize_work(const QuantizeProblem& problem);
[[nodiscard]] std::string dequantize_work(const QuantizeProblem& problem);

[[nodiscard]] Job read_quantize_job(WorkFields& fields, const std::optional<Device>& ran_on);
[[nodiscard]] Job read_dequantize_job(WorkFields& fields, const std::optional<Device>& ran_on);

}  // namespace warpfit::ops
