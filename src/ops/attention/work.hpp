#pragma once

#include <optional>
#include <string>

#include "ops/attention/problem.hpp"
#include "ops/work.hpp"
#include "ops/work_fields.hpp"

namespace warpfit::ops {

/// A score or mask function is recorded only by its hash.
[[nodiscard]] std::string work_of(const AttentionProblem& problem);

/// A problem that had a score or mask function gives no request, since its hash cannot be planned.
[[nodiscard]] Job read_attention_job(WorkFields& fields, const std::optional<Device>& ran_on);
[[nodiscard]] Job read_attention_backward_job(WorkFields& fields, const std::optional<Device>& ran_on);

}  // namespace warpfit::ops
