#pragma once

#include "kernels/built_in/staged_product.hpp"
#include "kernels/gemm/groups.cuh"

namespace warpfit::kernels {

/// A span with no rows names the first group, so that its addresses are valid.
__device__ __forceinline__ GroupRows span_at(const StagedProduct& p, int span) {
  if (p.groups.kind == Grouping::none) return {0, 0, p.rows};
  const GroupRows rows = rows_of_span(p.groups, span, p.rows);
  return rows.count > 0 ? rows : GroupRows{};
}

}  // namespace warpfit::kernels
