#pragma once

#include "warpfit/linear.hpp"

namespace warpfit::cli {

/// Each takes dense host tensors, leaves the result in `args.out`, and returns the median microseconds of a warm call.
[[nodiscard]] double time_on_cpu(const LinearPlan& plan, const LinearArgs& args);
/// Replays a CUDA graph whose calls go through more copies of the weight than L2 holds, as a model's layers would.
[[nodiscard]] double time_on_gpu(const LinearPlan& plan, const LinearArgs& args, int ordinal);

}  // namespace warpfit::cli
