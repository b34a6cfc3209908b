#pragma once

#include <cstdint>

#include "kernels/built_in/quantize.hpp"
#include "ops/quantize/families.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {

[[nodiscard]] inline kernels::QuantizeParams quantize_params(const QuantizeCall& call) {
  const Scaling scaling = call.quantized.scaling;
  const Matrix& x = call.plain;
  const bool whole_rows = scaling == Scaling::per_row || scaling == Scaling::per_tensor;
  const std::int64_t block_rows =
      scaling == Scaling::per_tensor ? x.rows : (scaling == Scaling::block_128x128 ? kScaleBlock : 1);
  const std::int64_t down = scaling == Scaling::per_tensor ? 1 : divide_up(x.rows, block_rows);
  const std::int64_t across = whole_rows ? 1 : divide_up(x.columns, block_columns(scaling));
  return {.x = typed_view(x),
          .codes = typed_view(call.quantized.values),
          .scales = typed_view(call.quantized.scales),
          .rows = x.rows,
          .columns = x.columns,
          .block_rows = block_rows,
          .block_columns = whole_rows ? x.columns : block_columns(scaling),
          .blocks_across = across,
          .blocks = down * across,
          .global_scale = typed_view(call.quantized.global_scale),
          .groups = {.count = call.matrices}};
}

}  // namespace warpfit::ops
