#include "ops/compiled/repack.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {

jit::Source repack_source(FeatureSet features) {
  return source_of({.entry = "warpfit_repack",
                    .header = "kernels/prepare/repack.cuh",
                    .kernel = fmt::format("Repack<{}>", features.has(Feature::dependent_launch)),
                    .params = "RepackParams",
                    .threads = kernels::kPrepareThreads,
                    .blocks_per_sm = 4,
                    .instructions = with_wait_if_dependent({"st.global"}, features)});
}

void Repacker::add(const Matrix& source, const Matrix& destination, bool column_major, Stacking stacking) {
  const Matrix from = column_major ? transposed(source) : source;
  const Matrix to = column_major ? transposed(destination) : destination;
  if (column_major) stacking.groups.kind = kernels::Grouping::none;  // Counts are of rows, and these lines are columns.
  const int bytes = size_of(from.dtype);
  const int per_vector = kernels::kVectorBytes / bytes;
  const std::int64_t vectors = divide_up(from.columns, per_vector);
  params_.jobs[jobs_++] = {.source = view_of(from),
                           .destination = {to.data, to.row_stride / per_vector, 1, to.group_stride / per_vector},
                           .lines = stacking.of(from.rows),
                           .length = static_cast<int>(from.columns),
                           .vectors_per_line = static_cast<kernels::u32>(vectors),
                           .element_bytes = bytes};
  jit::LaunchShape shape = stacking.grid(from.rows, vectors, features_);
  shape.grid = {std::max(shape.grid[0], shape_.grid[0]), std::max(shape.grid[1], shape_.grid[1]), jobs_};
  shape_ = shape;
}

}  // namespace warpfit::ops
