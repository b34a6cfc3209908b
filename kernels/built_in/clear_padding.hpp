#pragma once

#include "kernels/built_in/quad.hpp"

namespace warpfit::kernels {

/// Writes zeros to the rows of a grouped product's result that are in no group.
struct ClearPaddingParams {
  TypedView out;
  i64 matrices;  ///< One, or with counts one for each group.
  i64 matrix_bytes;
  i64 rows;  ///< Of each matrix.
  i64 columns;
  GroupParams groups;
};

WARPFIT_PORTABLE bool is_padding(const GroupParams& groups, i64 matrix, i64 row) {
  if (groups.count == 0) return true;
  if (groups.kind == Grouping::segments) return groups.bounds[row * groups.stride] < 0;
  return row >= groups.bounds[(groups.kind == Grouping::counts ? matrix : groups.count - 1) * groups.stride];
}

/// A warp, or the CPU's one thread, takes a row at a time.
WARPFIT_PORTABLE void run_pointwise(const ClearPaddingParams& params, Lane lane) {
  const auto width = static_cast<u32>(smaller(lane.count, kWarp));
  for (i64 line = lane.index / width; line < params.matrices * params.rows; line += lane.count / width) {
    const i64 matrix = line / params.rows;
    const i64 row = line % params.rows;
    if (!is_padding(params.groups, matrix, row)) continue;
    TypedView out = params.out;
    out.data = static_cast<char*>(out.data) + (matrix * params.matrix_bytes);
    for_each_quad({row, 0, 1, params.columns}, {lane.index % width, width},
                  [&](const Place& place) { store_floats(out, place, Quad{}); });
  }
}

}  // namespace warpfit::kernels
