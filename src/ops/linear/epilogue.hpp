#pragma once

#include "kernels/built_in/epilogue.hpp"
#include "ops/linear/problem.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {

[[nodiscard]] inline kernels::Epilogue epilogue_of(const LinearCall& call) {
  return {.out = typed_view(call.out),
          .bias = typed_view(call.bias),
          .residual = typed_view(call.residual),
          .rows = call.out.rows,
          .columns = call.out.columns,
          .activation = static_cast<kernels::Activation>(call.activation),
          .gated = call.gated,
          .interleaved = call.interleaved};
}

}  // namespace warpfit::ops
