#include "ops/compiled/widen_rows.hpp"

#include <fmt/format.h>

#include <string>
#include <utility>

#include "kernels/built_in/microscaled.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

using kernels::kDecodedPerThread;

std::string spelled(DType dtype) { return literal(type_of(dtype)); }

jit::Source source_for(std::string entry, std::string_view kernel, std::string_view arguments, FeatureSet features) {
  const FeatureSet used = features.within({Feature::bf16_tensor_cores, Feature::dependent_launch});
  return source_of({.entry = std::move(entry),
                    .header = "kernels/prepare/widen_rows.cuh",
                    .kernel = fmt::format("{}<{}, {}>", kernel, literal(features_of(used)), arguments),
                    .params = "WidenParams",
                    .threads = kernels::kPrepareThreads,
                    .blocks_per_sm = 4,
                    .instructions = with_wait_if_dependent({"st.global"}, used)});
}

void launch(const jit::Kernel& kernel, const ScaledMatrix& from, const Matrix& to, int piece, FeatureSet features,
            Stream stream, const Stacking& stacking) {
  const std::int64_t columns = columns_of(from);
  const std::int64_t pieces = divide_up(columns, piece);
  const kernels::WidenParams params{.source = scaled_view(from),
                                    .destination = typed_view(to),
                                    .stack = stacking.of(to.rows),
                                    .columns = static_cast<int>(columns),
                                    .stored_columns = static_cast<int>(round_up(columns, kDecodedPerThread)),
                                    .pieces_per_row = static_cast<kernels::u32>(pieces)};
  kernel.launch(stacking.grid(to.rows, pieces, features), &params, stream);
}

}  // namespace

jit::Source decode_rows_source(const OperandLayout& from, DType to, std::int64_t columns, FeatureSet features) {
  const Layout& values = from.values;
  const bool aligned = values.order == Order::row_major && values.alignment >= (values.dtype == DType::e4m3 ? 8 : 4) &&
                       columns % kDecodedPerThread == 0;
  return source_for(
      "warpfit_decode_rows", "DecodeRows",
      fmt::format("{}, {}, {}, {}", spelled(values.dtype), spelled(from.scale_dtype), spelled(to), aligned), features);
}

void launch_decode_rows(const jit::Kernel& kernel, const ScaledMatrix& from, const Matrix& to, FeatureSet features,
                        Stream stream, const Stacking& stacking) {
  launch(kernel, from, to, kDecodedPerThread, features, stream, stacking);
}

jit::Source round_through_source(DType from, const OperandLayout& format, DType to, FeatureSet features) {
  return source_for("warpfit_round_through", "RoundThrough",
                    fmt::format("{}, {}, {}, {}", spelled(from), spelled(format.values.dtype),
                                spelled(format.scale_dtype), spelled(to)),
                    features);
}

void launch_round_through(const jit::Kernel& kernel, const Matrix& from, const OperandLayout& format, const Matrix& to,
                          FeatureSet features, Stream stream, const Stacking& stacking) {
  launch(kernel, {from}, to, kernels::microblock_size(type_of(format.scale_dtype)), features, stream, stacking);
}

jit::Source order_rows_source() {
  return source_of({.entry = "warpfit_order_rows",
                    .header = "kernels/prepare/order_rows.cuh",
                    .kernel = "OrderRows",
                    .params = "WidenParams",
                    .threads = kernels::kPrepareThreads,
                    .instructions = {"griddepcontrol.wait"}});
}

void launch_order_rows(const jit::Kernel& kernel, const Matrix& from, const Matrix& to, FeatureSet features,
                       Stream stream, const Stacking& stacking) {
  launch(kernel, {from}, to, kernels::kOrderedPerThread, features, stream, stacking);
}

}  // namespace warpfit::ops
