#include <algorithm>

#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/wgmma/gemm.hpp"

namespace warpfit::ops {
namespace {

// Within these, every tile's corner and every thread's index fits 32 bits.
constexpr std::int64_t kLongestSide = std::int64_t{1} << 30;
constexpr std::int64_t kMostElements = std::int64_t{1} << 34;

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  if (problem.x.values.dtype == DType::fp32 && !problem.quantize_input) {
    return hardware::Refusal{"tensor cores would round fp32 inputs to TF32", "use bf16 or fp16"};
  }
  if (problem.k == 0) return hardware::Refusal{"there is nothing to multiply when K is 0", "none needed"};
  if (std::max({problem.m, problem.n, problem.k}) > kLongestSide ||
      std::max(problem.m, problem.n) * problem.k >= kMostElements) {
    return hardware::Refusal{"it takes sizes up to 2^30, and operands of fewer than 2^34 elements", "split the call"};
  }
  planning::Candidates<LinearCall> candidates;
  wgmma::add_persistent_candidates(problem, device, candidates);
  wgmma::add_split_candidates(problem, device, candidates);
  return candidates;
}

}  // namespace

LinearFamily wgmma_linear() {
  return {.name = "wgmma", .origin = planning::Origin::compiled_at_run_time, .needs = kWgmmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
