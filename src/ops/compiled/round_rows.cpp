#include "ops/compiled/round_rows.hpp"

#include <fmt/format.h>

#include "kernels/prepare/params.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {

jit::Source round_rows_source(const Layout& x, const Layout& values, std::int64_t columns, FeatureSet features,
                              bool stacked) {
  const bool aligned = x.order == Order::row_major && x.alignment == 16 && values.order == Order::row_major &&
                       values.alignment >= 8 && columns % 8 == 0;
  const FeatureSet used = features.within({Feature::fp8_convert, Feature::dependent_launch});
  const bool converts = used.has(Feature::fp8_convert);
  // Not every chip holds 2,048 threads an SM.
  const bool fills_the_sm = aligned && !stacked && features.has(Feature::wgmma);
  return source_of(
      {.entry = "warpfit_round_rows",
       .header = "kernels/prepare/round_rows.cuh",
       .kernel = fmt::format("RoundRows<{}, {}, {}, {}>", literal(features_of(used)), literal(type_of(x.dtype)),
                             aligned, stacked),
       .params = "RoundRowsParams",
       .threads = kernels::kPrepareThreads,
       .blocks_per_sm = fills_the_sm ? 8 : 4,
       .instructions = with_wait_if_dependent({converts ? "cvt.rn.satfinite.e4m3x2" : "shfl.sync"}, used)});
}

void launch_round_rows(const jit::Kernel& kernel, const Matrix& x, const ScaledMatrix& out, FeatureSet features,
                       Stream stream, const Stacking& stacking) {
  const std::int64_t blocks_per_row = divide_up(x.columns, kScaleBlock);
  const kernels::RoundRowsParams params{.x = view_of(x),
                                        .values = view_of(out.values),
                                        .scales = view_of(out.scales),
                                        .stack = stacking.of(x.rows),
                                        .columns = static_cast<int>(x.columns),
                                        .stored_columns = static_cast<int>(out.values.columns),
                                        .blocks_per_row = static_cast<kernels::u32>(blocks_per_row)};
  kernel.launch(stacking.grid(x.rows, blocks_per_row * kernels::kLanesPerScale, features), &params, stream);
}

}  // namespace warpfit::ops
