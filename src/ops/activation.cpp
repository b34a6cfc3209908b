#include "ops/activation.hpp"

#include <algorithm>
#include <initializer_list>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "kernels/built_in/slabs.hpp"
#include "ops/pointwise.hpp"
#include "ops/row_slices.hpp"
#include "ops/temporary.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

struct SlabKernels {
  jit::Kernel activate;
  jit::Kernel differentiate;
};

/// `out` has the output's shape.
bool fits_slabs(Nonlinearity function, const Matrix& out, std::initializer_list<Matrix> others, int device) {
  const Layout vectors{out.dtype, Order::row_major, kernels::kVectorBytes};
  return device != kHost && !function.interleaved && size_of(out.dtype) == 2 && out.rows > 0 && out.columns > 0 &&
         out.columns % kernels::kSlabVector == 0 && layout_of(out) == vectors &&
         std::ranges::all_of(others, [&](const Matrix& other) { return layout_of(other) == vectors; });
}

/// Slabs depend on the shape alone, and so does the order of the additions.
kernels::SlabParams slabs_of(Nonlinearity function, const Matrix& out, std::int64_t blocks) {
  constexpr std::int64_t kRowsInRound = std::int64_t{2} * kernels::kSlabWarps;
  const std::int64_t slabs = divide_up(blocks, divide_up(out.columns, kernels::kSlabColumns));
  return {.rows = out.rows,
          .columns = static_cast<kernels::u32>(out.columns),
          .slab_rows = static_cast<int>(round_up(divide_up(out.rows, slabs), kRowsInRound)),
          .type = type_of(out.dtype),
          .activation = static_cast<kernels::Activation>(function.activation),
          .gated = function.gated};
}

void launch_slabs(jit::Kernel SlabKernels::* kernel, const kernels::SlabParams& params, int ordinal, Stream stream) {
  static auto* const loaded = new hardware::OncePerKey<int, SlabKernels>;  // Never destroyed: threads may call at exit.
  const hardware::ContextGuard context(ordinal);
  const SlabKernels& kernels = loaded->get(ordinal, [&] {
    return SlabKernels{jit::Kernel::built_in("slabs", "warpfit_activate_slabs", ordinal),
                       jit::Kernel::built_in("slabs", "warpfit_differentiate_slabs", ordinal)};
  });
  const auto across = static_cast<unsigned>(divide_up(params.columns, kernels::kSlabColumns));
  const auto down = static_cast<unsigned>(divide_up(params.rows, params.slab_rows));
  (kernels.*kernel)
      .launch({.grid = {across, down, 1}, .threads = kernels::kSlabWarps * kernels::kWarp, .dependent = true}, &params,
              stream);
}

// Short blocks even out the end, but each slab's totals cost a row of scratch memory.
constexpr std::int64_t kSlabBlocks = 16384;
constexpr std::int64_t kSlabBlocksWithTotals = 2048;

void launch_with_totals(kernels::SlabParams params, const Tensor& grad_bias, Stream stream) {
  const Tensor like{
      .device = grad_bias.device, .rank = 2, .shape = {divide_up(params.rows, params.slab_rows), grad_bias.shape[0]}};
  const Temporary totals(like, DType::fp32, stream);
  params.totals = view_of(matrix_of(totals.tensor()));
  launch_slabs(&SlabKernels::differentiate, params, grad_bias.device, stream);
  sum_rows(totals.tensor(), grad_bias, stream);
}

kernels::Epilogue epilogue_around(Nonlinearity function, const Matrix& out) {
  return {.out = typed_view(out),
          .rows = out.rows,
          .columns = out.columns,
          .activation = static_cast<kernels::Activation>(function.activation),
          .gated = function.gated,
          .interleaved = function.interleaved};
}

}  // namespace

void activate(Nonlinearity function, const Matrix& sums, const std::optional<Matrix>& residual, const Matrix& out,
              int device, Stream stream) {
  if (!fits_slabs(function, out, {sums, residual.value_or(out)}, device)) {
    kernels::ApplyParams params{scaled_view({sums}), epilogue_around(function, out)};
    params.epilogue.residual = typed_view(residual);
    run_pointwise(params, device, stream);
    return;
  }
  kernels::SlabParams params = slabs_of(function, out, kSlabBlocks);
  params.sums = view_of(sums);
  params.operand = view_of(residual.value_or(Matrix{}));
  params.result = view_of(out);
  launch_slabs(&SlabKernels::activate, params, device, stream);
}

void differentiate(Nonlinearity function, const Matrix& sums, const Matrix& grad_out, const Matrix& grad_sums,
                   const std::optional<Tensor>& grad_bias, int device, Stream stream) {
  if (!fits_slabs(function, grad_out, {sums, grad_sums}, device)) {
    run_pointwise({epilogue_around(function, grad_out), typed_view(sums), typed_view(grad_sums)}, device, stream);
    if (grad_bias) sum_bias_gradient(grad_sums, *grad_bias, stream);
    return;
  }
  kernels::SlabParams params = slabs_of(function, grad_out, grad_bias ? kSlabBlocksWithTotals : kSlabBlocks);
  params.sums = view_of(sums);
  params.operand = view_of(grad_out);
  params.result = view_of(grad_sums);
  if (grad_bias) {
    launch_with_totals(params, *grad_bias, stream);
  } else {
    launch_slabs(&SlabKernels::differentiate, params, device, stream);
  }
}

void sum_bias_gradient(const Matrix& grad_out, const Tensor& grad_bias, Stream stream) {
  constexpr std::int64_t kMostRowsInOneLaunch = 1024;
  if (grad_out.rows <= kMostRowsInOneLaunch || !fits_slabs({}, grad_out, {}, grad_bias.device)) {
    sum_rows(tensor_of(grad_out, grad_bias.device), grad_bias, stream);
    return;
  }
  kernels::SlabParams params = slabs_of({}, grad_out, kSlabBlocksWithTotals / 2);
  params.operand = view_of(grad_out);
  launch_with_totals(params, grad_bias, stream);
}

}  // namespace warpfit::ops
