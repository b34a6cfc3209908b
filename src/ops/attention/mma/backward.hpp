#pragma once

#include <cstdint>
#include <vector>

#include "kernels/attention/mma/backward_config.hpp"
#include "ops/attention/families.hpp"

namespace warpfit::ops::mma {

void add_backward_candidates(const AttentionProblem& problem, const Device& device,
                             planning::Candidates<AttentionCall>& candidates);

/// A configuration that fits a device.
struct BackwardKernel {
  kernels::BackwardConfig config;
  int blocks_per_sm = 1;
};

/// Usually one, with keys outside. One with queries outside comes last. The sinks' gradients need none.
struct BackwardKernels {
  std::vector<BackwardKernel> stages{};
  bool splits_queries = false;  ///< Several blocks share a tile of keys, where those are too few to fill the GPU.
  bool general = false;         ///< It has as little of the call compiled in as can be.
};

[[nodiscard]] std::vector<BackwardKernels> backward_kernels(const AttentionProblem& problem, const Device& device);

/// The sizes that decide a launch. Estimates take them from the problem, and launches from the call.
struct BackwardSizes {
  std::int64_t sequences = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
};

/// How many blocks should share a tile of keys.
[[nodiscard]] int splits_of(const BackwardKernel& kernel, const BackwardSizes& sizes, const AttentionProblem& problem,
                            int sms);
[[nodiscard]] double estimate_us(const BackwardKernel& kernel, bool splits_queries, const AttentionProblem& problem,
                                 const Device& device);

}  // namespace warpfit::ops::mma
