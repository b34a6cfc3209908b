#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "ops/linear/describe.hpp"
#include "ops/linear/problem.hpp"
#include "ops/work.hpp"
#include "ops/work_fields.hpp"

namespace warpfit::ops {

inline constexpr std::string_view kLinear = "linear";
inline constexpr std::string_view kGroupedLinear = "grouped_linear";

/// What `linear` or `grouped_linear` asks its planner.
[[nodiscard]] planning::Request linear_request(const LinearProblem& problem, const Device& device,
                                               const Toolchain& toolchain);

[[nodiscard]] std::string work_of(const LinearProblem& problem);

/// Throws `Error` for a shape that `linear` would refuse.
[[nodiscard]] Job job_for(const LinearShape& shape);
[[nodiscard]] Job job_for(const GroupedShape& shape);
/// These need no data.
[[nodiscard]] Job job_for(const LinearArgs& args);
[[nodiscard]] Job job_for(const GroupedLinearArgs& args);
[[nodiscard]] Job read_linear_job(WorkFields& fields, const std::optional<Device>& ran_on);

}  // namespace warpfit::ops
