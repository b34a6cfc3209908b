#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/built_in/rotary.hpp"
#include "ops/matrix.hpp"
#include "ops/work.hpp"
#include "ops/work_fields.hpp"
#include "plan/family.hpp"
#include "plan/sample.hpp"
#include "warpfit/rotary.hpp"

namespace warpfit::ops {

inline constexpr std::string_view kRotary = "rotary";

struct RotaryCall {
  kernels::RotaryParams params;  ///< All but how the work is shared among threads.
  std::int64_t tokens = 0;
  int device = kHost;
};

struct RotaryProblem {
  std::int64_t tokens = 0;  ///< Rounded up to a bucket; for estimates only.
  std::int64_t heads = 0;   ///< Of both tensors.
  std::int64_t head_size = 0;
  std::int64_t pairs = 0;
  /// Of all that is read and written: row-major and 16-byte aligned along every axis, or else `strided`.
  Layout values;
  Layout angles;
  bool interleaved = false;
  bool indexed = false;
  bool operator==(const RotaryProblem&) const = default;
};

/// Of checked arguments.
[[nodiscard]] RotaryCall call_of(const RotaryArgs& args);
[[nodiscard]] RotaryProblem problem_of(const RotaryArgs& args, const RotaryCall& call);
/// Plans them, or looks the plan up, and launches.
void run_rotary(const RotaryArgs& args, Stream stream);

[[nodiscard]] std::string in_words(const RotaryProblem& problem);
[[nodiscard]] std::vector<planning::Family<RotaryProblem, RotaryCall>> rotary_families();
[[nodiscard]] std::unique_ptr<planning::Sample> rotary_sample(const RotaryProblem& problem, planning::SampleSize size,
                                                              int ordinal, Stream stream);

[[nodiscard]] planning::Request rotary_request(const RotaryProblem& problem, const Device& device,
                                               const Toolchain& toolchain);
[[nodiscard]] Job read_rotary_job(WorkFields& fields, const std::optional<Device>& ran_on);

}  // namespace warpfit::ops
