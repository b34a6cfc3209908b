#pragma once

#include <cstddef>

#include "ops/linear/problem.hpp"

namespace warpfit::ops {

struct CublasLtWorkspace {
  void* data;
  std::size_t bytes;
};

/// Operands in MXFP8 or NVFP4 are staged: their scales are in tiles, and the weight's global scale, if it has one, is
/// a `StagedProduct`'s factors. What the library declines is `unsupported`.
void launch_cublaslt(const LinearCall& call, const LinearProblem& problem, CublasLtWorkspace workspace, Stream stream);

}  // namespace warpfit::ops
