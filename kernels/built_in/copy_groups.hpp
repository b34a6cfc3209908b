#pragma once

#include "kernels/built_in/scaled.hpp"

namespace warpfit::kernels {

/// Decodes each group's matrix into the next rows of `out`.
struct CopyGroupsParams {
  ScaledView input;
  TypedView out;
  i64 rows;  ///< Of each matrix.
  i64 columns;
  GroupParams counts;  ///< With no bounds, every row is copied.
  int* ends;           ///< Receives where each group ends in `out`, unless it is null.
};

WARPFIT_PORTABLE void run_pointwise(const CopyGroupsParams& params, Lane lane) {
  const GroupParams& counts = params.counts;
  i64 first = 0;
  for (int group = 0; group < counts.count; ++group) {
    const i64 given = counts.bounds == nullptr ? params.rows : counts.bounds[group * counts.stride];
    const i64 rows = given < 0 ? 0 : smaller(given, params.rows);
    const ScaledView input = in_group(params.input, group);
    for_each_quad({0, 0, rows, params.columns}, lane, [&](const Place& place) {
      store_floats(params.out, {first + place.row, place.column, place.count}, load(input, place));
    });
    first += rows;
    if (params.ends != nullptr && lane.index == 0) params.ends[group] = static_cast<int>(first);
  }
}

}  // namespace warpfit::kernels
