#include "ops/pointwise.hpp"

#include <algorithm>
#include <string_view>
#include <type_traits>

#include "hardware/driver.hpp"
#include "hardware/once.hpp"
#include "kernels/built_in/clear_padding.hpp"
#include "ops/row_slices.hpp"
#include "ops/temporary.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

struct SumAllRowsParams : kernels::SumRowsParams {};

template <class Params>
constexpr std::string_view kEntry = "warpfit_apply";
template <>
constexpr std::string_view kEntry<kernels::DifferentiateParams> = "warpfit_differentiate";
template <>
constexpr std::string_view kEntry<kernels::SumRowsParams> = "warpfit_sum_rows";
template <>
constexpr std::string_view kEntry<SumAllRowsParams> = "warpfit_sum_all_rows";
template <>
constexpr std::string_view kEntry<kernels::CopyGroupsParams> = "warpfit_copy_groups";
template <>
constexpr std::string_view kEntry<kernels::ClearPaddingParams> = "warpfit_clear_padding";
template <>
constexpr std::string_view kEntry<kernels::u32*> = "warpfit_clear_word";

template <class Params>
const jit::Kernel& kernel_for(int ordinal) {
  static auto* const loaded = new hardware::OncePerKey<int, jit::Kernel>;  // Never destroyed: threads may call at exit.
  return loaded->get(ordinal, [&] { return jit::Kernel::built_in("pointwise", kEntry<Params>, ordinal); });
}

template <class Params>
void run(const Params& params, std::int64_t rows, std::int64_t columns, int device, Stream stream) {
  if (rows == 0 || columns == 0) return;
  if (device == kHost) {
    kernels::run_pointwise(params, {0, 1});
    return;
  }
  const hardware::ContextGuard context(device);
  const std::int64_t quads = rows * divide_up(columns, kernels::kQuad);
  kernel_for<Params>(device).launch(looping_grid(quads, kernels::kPointwiseThreads, device), &params, stream);
}

kernels::SumRowsParams sum_params(const Tensor& input, const Tensor& sums) {
  return {typed_view(matrix_of(input)), typed_view(matrix_of(sums)), rows_of(input), columns_of(input)};
}

/// Sums each group of rows into a row of `sums`.
void sum_groups(const Tensor& input, const Tensor& sums, Stream stream) {
  run(sum_params(input, sums), rows_of(sums), columns_of(sums), input.device, stream);
}

void sum_in_one_launch(const Tensor& input, const Tensor& sums, Stream stream) {
  if (is_empty(sums)) return;
  const SumAllRowsParams params{sum_params(input, sums)};
  const std::int64_t blocks = divide_up(params.columns, std::int64_t{kernels::kQuad} * kernels::kQuadsPerSum);
  const hardware::ContextGuard context(input.device);
  kernel_for<SumAllRowsParams>(input.device)
      .launch({.grid = {static_cast<unsigned>(blocks), 1, 1}, .threads = kernels::kSumThreads, .dependent = true},
              &params, stream);
}

}  // namespace

void run_pointwise(const kernels::ApplyParams& params, int device, Stream stream) {
  run(params, params.epilogue.rows, params.epilogue.columns, device, stream);
}

void run_pointwise(const kernels::DifferentiateParams& params, int device, Stream stream) {
  run(params, params.epilogue.rows, params.epilogue.columns, device, stream);
}

void run_pointwise(const kernels::CopyGroupsParams& params, int device, Stream stream) {
  run(params, params.rows, params.columns, device, stream);
}

void convert(const ScaledMatrix& from, const Matrix& to, int device, Stream stream) {
  const kernels::ApplyParams params{scaled_view(from), {.out = typed_view(to), .rows = to.rows, .columns = to.columns}};
  run_pointwise(params, device, stream);
}

void copy(const Tensor& from, const Tensor& to, Stream stream) {
  const RowSlices slices({from}, {&to});
  for (std::int64_t slice = 0; slice < slices.count(); ++slice) {
    convert({slices.matrix(from, slice)}, slices.matrix(to, slice), to.device, stream);
  }
}

void fill_with_zeros(const Tensor& tensor, Stream stream) {
  const RowSlices slices({tensor}, {});
  for (std::int64_t slice = 0; slice < slices.count(); ++slice) {
    convert({}, slices.matrix(tensor, slice), tensor.device, stream);
  }
}

void clear_word(kernels::u32* word, int ordinal, Stream stream) {
  kernel_for<kernels::u32*>(ordinal).launch({.threads = kernels::kWarp, .dependent = true},
                                            static_cast<const void*>(&word), stream);
}

void clear_padding(const Tensor& out, const kernels::GroupParams& groups, Stream stream) {
  if (is_empty(out)) return;
  const Matrix first = out.rank == 2 ? matrix_of(out) : matrices_of(out);
  const std::int64_t matrices = out.rank == 2 ? 1 : out.shape[0];
  const kernels::ClearPaddingParams params{typed_view(first), matrices,      first.group_stride * size_of(out.dtype),
                                           first.rows,        first.columns, groups};
  // Most rows need only a glance, so a warp gets eight.
  run(params, matrices * first.rows, kernels::kQuad * kernels::kWarp / 8, out.device, stream);
}

// NOLINTNEXTLINE(misc-no-recursion): each level has 32 times fewer rows.
void sum_rows(const Tensor& input, const Tensor& sums, Stream stream) {
  if (input.device != kHost && input.shape[0] <= kernels::kMostRowsInOneSum) {
    sum_in_one_launch(input, sums, stream);
    return;
  }
  Tensor groups = input;
  groups.shape[0] = divide_up(input.shape[0], kernels::kRowsPerSum);
  if (groups.shape[0] == 1) {
    sum_groups(input, sums, stream);
    return;
  }
  const Temporary partial(groups, DType::fp32, stream);
  sum_groups(input, partial.tensor(), stream);
  sum_rows(partial.tensor(), sums, stream);
}

const jit::Kernel& convert_kernel(int ordinal) { return kernel_for<kernels::ApplyParams>(ordinal); }

jit::LaunchShape looping_grid(std::int64_t threads, int threads_per_block, int ordinal) {
  constexpr int kWaves = 4;  // Shorter blocks even out the tail.
  const Device& device = Device::at(ordinal);
  const std::int64_t most = std::max(kWaves * device.sms * (device.threads_per_sm / threads_per_block), 1);
  const std::int64_t blocks = std::clamp<std::int64_t>(divide_up(threads, threads_per_block), 1, most);
  return {.grid = {static_cast<unsigned>(blocks), 1, 1}, .threads = threads_per_block};
}

}  // namespace warpfit::ops
