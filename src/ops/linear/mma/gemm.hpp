#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/gemm/mma/config.hpp"
#include "ops/linear/gemm.hpp"

// What the family's two kernels share on the host.
namespace warpfit::ops::mma {

void add_tiled_candidates(const LinearProblem& problem, const Device& device,
                          planning::Candidates<LinearCall>& candidates);
void add_streaming_candidates(const LinearProblem& problem, const Device& device,
                              planning::Candidates<LinearCall>& candidates);

[[nodiscard]] kernels::MmaProduct product_of(const LinearProblem& problem, const OperandPasses& passes,
                                             const Device& device);
[[nodiscard]] std::string literal(const kernels::MmaProduct& product);

/// About the rows of x that meet one matrix of the weight.
[[nodiscard]] inline double rows_to_cover(const LinearProblem& problem) {
  return problem.grouping == Grouping::depth ? static_cast<double>(problem.m)
                                             : likely_rows(problem) / likely_groups(problem);
}

/// Whether the kernels can write `out`, and read the residual, in vectors.
[[nodiscard]] bool has_whole_runs(const LinearProblem& problem, const Device& device);

/// Either kernel, as its launch sees it.
struct Gemm {
  kernels::MmaProduct product;
  std::string_view name;  ///< Of its header; its class, configuration and entry are named after it.
  std::string config;     ///< As device code spells it.
  int tokens = 0;
  int width = 0;
  int blocks_per_sm = 1;  ///< That its registers must leave room for.
  bool walks_tiles = false;
  planning::Summary summary;
};

/// Adds the passes' part to the summary.
[[nodiscard]] std::shared_ptr<const LinearCandidate> candidate_for(Gemm gemm, const OperandPasses& passes,
                                                                   const LinearProblem& problem, const Device& device);

}  // namespace warpfit::ops::mma
