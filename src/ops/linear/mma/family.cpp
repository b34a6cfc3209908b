#include <fmt/format.h>

#include <utility>

#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/families.hpp"
#include "ops/linear/mma/gemm.hpp"

namespace warpfit::ops {
namespace {

std::int64_t matrices_of_out(const LinearProblem& problem) {
  return problem.grouping == Grouping::counts || problem.grouping == Grouping::depth ? problem.groups : 1;
}

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  if (auto refusal = refuse_tensor_cores(problem)) return *std::move(refusal);
  if (gemm_x_dtype(problem, device.features) == DType::bf16 && !device.features.has(Feature::bf16_tensor_cores)) {
    if (problem.x.values.dtype == DType::bf16) {
      return hardware::Refusal{
          fmt::format("{} lacks bf16_tensor_cores, and fp16 cannot hold every bf16 value", device.name), "use fp16"};
    }
    return hardware::Refusal{
        fmt::format("{} lacks bf16_tensor_cores, and fp16 cannot hold every value of a quantised x", device.name),
        "pass x in fp16"};
  }
  // The smallest tile has 128 outputs, and a grid holds 2^31 - 1 blocks.
  if (constexpr std::int64_t kMostSums = std::int64_t{1} << 37;
      problem.m * problem.n > kMostSums / matrices_of_out(problem)) {
    return hardware::Refusal{"it takes products of up to 2^37 elements", "split the call"};
  }
  planning::Candidates<LinearCall> candidates;
  mma::add_tiled_candidates(problem, device, candidates);
  mma::add_streaming_candidates(problem, device, candidates);
  return candidates;
}

}  // namespace

LinearFamily mma_linear() {
  return {.name = "mma", .origin = planning::Origin::compiled_at_run_time, .needs = kMmaNeeds, .offer = offer};
}

}  // namespace warpfit::ops
