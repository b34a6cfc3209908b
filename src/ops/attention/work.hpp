#pragma once

#include <optional>
#include <string>

#include "ops/attention/problem.hpp"
#include "ops/work.hpp"
#include "ops/work_fields.hpp"

namespace warpfit::ops {

[[nodiscard]] std::string work_of(const AttentionProblem& problem);

/// A problem whose score or mask function was recorded only by its hash gives no request.
[[nodiscard]] Job read_attention_job(WorkFields& fields, const std::optional<Device>& ran_on);
[[nodiscard]] Job read_attention_backward_job(WorkFields& fields, const std::optional<Device>& ran_on);

}  // namespace warpfit::ops
