#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "ops/linear/grouped_arguments.hpp"
#include "ops/pointwise.hpp"
#include "ops/temporary.hpp"
#include "ops/views.hpp"
#include "warpfit/error.hpp"
#include "warpfit/grouped.hpp"

namespace warpfit {
namespace ops {
namespace {

/// A quantised weight is decoded in slices of about this size, since all experts together may not fit.
constexpr std::int64_t kDecodedBytes = std::int64_t{256} << 20;

GroupedOperands check(const GroupedLinearGradArgs& args) {
  Checker checker(Purpose::run);
  GroupedOperands operands(checker, args.x, args.weight, args.groups);
  if (args.groups.row_groups) {
    throw Error(ErrorKind::bad_value, "row_groups is given, but it has no backward pass; expected offsets or counts");
  }
  checker.add_floats("grad_out", args.grad_out, Access::read, shape_of(operands.like_out()));
  check_gradient(checker, "grad_x", args.grad_x, operands.x);
  check_gradient(checker, "grad_weight", args.grad_weight, operands.weight);
  checker.check_overlaps();
  return operands;
}

Tensor columns_from(Tensor tensor, std::int64_t first, std::int64_t count) {
  tensor.data =
      static_cast<std::byte*>(tensor.data) + (first * tensor.strides[tensor.rank - 1] * size_of(tensor.dtype));
  return with_columns(tensor, count);
}

/// Decodes as many columns as `out` has, from `first`, which starts a block.
void decode_columns(ScaledTensor weight, std::int64_t first, const Tensor& out, Stream stream) {
  const int packed = values_per_element(weight.values.dtype);
  weight.values = columns_from(weight.values, first / packed, columns_of(out) / packed);
  weight.scales = columns_from(weight.scales, first / block_columns(weight.scaling), 0);
  const kernels::CopyGroupsParams params{.input = scaled_view(matrices_of(weight)),
                                         .out = typed_view(matrix_of(*flattened(out))),
                                         .rows = out.shape[1],
                                         .columns = columns_of(out),
                                         .counts = {.count = static_cast<int>(out.shape[0])}};
  run_pointwise(params, out.device, stream);
}

void compute_grad_x(const GroupedLinearGradArgs& args, const GroupedOperands& operands, const Tensor& grad_out,
                    Stream stream) {
  const ScaledTensor& weight = operands.weight;
  const auto multiply = [&](const Tensor& matrices, const Tensor& out) {
    grouped_linear({.x = grad_out, .weight = transposed(matrices), .out = out, .groups = args.groups}, stream);
  };
  clear_padding(*args.grad_x, operands.groups, stream);
  if (weight.scaling == Scaling::none) {
    multiply(weight.values, *args.grad_x);
    return;
  }

  // A slice is some columns of every matrix, so each product has all the groups.
  const std::int64_t k = columns_of(*args.grad_x);
  const std::int64_t block_bytes = rows_of(weight.values) * kScaleBlock * size_of(grad_out.dtype);
  const std::int64_t width = std::min(std::max<std::int64_t>(kDecodedBytes / block_bytes, 1) * kScaleBlock, k);
  const Temporary decoded(with_columns(weight.values, width), grad_out.dtype, stream);
  for (std::int64_t first = 0; first < k; first += width) {
    const Tensor slice = with_columns(decoded.tensor(), std::min(width, k - first));
    decode_columns(weight, first, slice, stream);
    multiply(slice, columns_from(*args.grad_x, first, columns_of(slice)));
  }
}

/// Moves the valid rows of each matrix together, and returns them as one matrix.
Tensor pack(const Tensor& matrices, const kernels::GroupParams& counts, const Temporary& into, int* ends,
            Stream stream) {
  const Tensor rows = *flattened(into.tensor());
  const kernels::CopyGroupsParams params{.input = scaled_view({matrices_of(matrices)}),
                                         .out = typed_view(matrix_of(rows)),
                                         .rows = matrices.shape[1],
                                         .columns = columns_of(matrices),
                                         .counts = counts,
                                         .ends = ends};
  run_pointwise(params, matrices.device, stream);
  return rows;
}

void compute_grad_weight(const GroupedOperands& operands, const Tensor& grad_out, const Tensor& grad_weight,
                         Stream stream) {
  const auto multiply = [&](const Tensor& grad_rows, const Tensor& x_rows, const int* ends, std::int64_t stride) {
    run_grouped({.x = {matrix_of(transposed(grad_rows))},
                 .weight = {matrix_of(transposed(x_rows))},
                 .out = matrices_of(grad_weight),
                 .device = grad_weight.device,
                 .groups = {ends, stride, operands.groups.count, Grouping::depth},
                 .expected_rows = operands.expected_rows},
                stream);
  };
  const Tensor& x = operands.x.values;
  const kernels::GroupParams& groups = operands.groups;
  if (groups.kind == Grouping::offsets) {
    multiply(grad_out, x, groups.bounds, groups.stride);
    return;
  }

  const planning::Scratch offsets(groups.count * sizeof(int), x.device, stream);
  const Temporary packed_grad(grad_out, x.dtype, stream);
  const Temporary packed_x(x, x.dtype, stream);
  auto* const ends = static_cast<int*>(offsets.data());
  multiply(pack(grad_out, groups, packed_grad, ends, stream), pack(x, groups, packed_x, nullptr, stream), ends, 1);
}

void backward(const GroupedLinearGradArgs& args, Stream stream) {
  const GroupedOperands operands = check(args);
  if (is_empty(args.grad_out) || is_empty(operands.weight.values)) {
    for (const auto* gradient : {&args.grad_x, &args.grad_weight}) {
      if (*gradient) fill_with_zeros(**gradient, stream);
    }
    return;
  }
  if (!args.grad_x && !args.grad_weight) return;

  const DType dtype = operands.x.values.dtype;
  std::optional<Temporary> converted;
  if (args.grad_out.dtype != dtype)
    copy(args.grad_out, converted.emplace(args.grad_out, dtype, stream).tensor(), stream);
  const Tensor& grad_out = converted ? converted->tensor() : args.grad_out;
  if (args.grad_x) compute_grad_x(args, operands, grad_out, stream);
  if (args.grad_weight) compute_grad_weight(operands, grad_out, *args.grad_weight, stream);
}

}  // namespace
}  // namespace ops

void grouped_linear_backward(const GroupedLinearGradArgs& args, Stream stream) { ops::backward(args, stream); }

}  // namespace warpfit
