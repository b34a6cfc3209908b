#include "ops/linear/grouped_arguments.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "ops/refusals.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

struct Bounds {
  std::string_view name;
  const Tensor& tensor;
  Grouping kind;
};

Bounds bounds_in(const Groups& groups) {
  const int given = (groups.offsets ? 1 : 0) + (groups.counts ? 1 : 0) + (groups.row_groups ? 1 : 0);
  if (given != 1) {
    throw Error(ErrorKind::bad_value,
                fmt::format("{} of offsets, counts and row_groups are given; expected exactly one", given));
  }
  if (groups.offsets) return {"offsets", *groups.offsets, Grouping::offsets};
  if (groups.counts) return {"counts", *groups.counts, Grouping::counts};
  return {"row_groups", *groups.row_groups, Grouping::segments};
}

kernels::GroupParams check_groups(Checker& checker, const Groups& given, const Tensor& x, const Tensor& weight) {
  const auto [name, tensor, kind] = bounds_in(given);
  const std::int64_t groups = weight.shape[0];
  if (groups > kMostGroups) {
    throw Error(ErrorKind::bad_value, fmt::format("weight has {} groups; expected at most {}", groups, kMostGroups));
  }
  if (kind == Grouping::counts ? x.rank != 3 || x.shape[0] != groups : x.rank != 2) {
    throw Error(ErrorKind::bad_value, fmt::format("x has shape {}; with {} expected [{}M, K]", in_words(shape_of(x)),
                                                  name, kind == Grouping::counts ? fmt::format("{}, ", groups) : ""));
  }
  if (tensor.dtype != DType::int32) refuse_dtype(name, tensor.dtype, "int32");
  checker.add(name, tensor, Access::read);
  const bool by_row = kind == Grouping::segments;
  if (const std::int64_t length = by_row ? x.shape[0] : groups; tensor.rank != 1 || tensor.shape[0] != length) {
    refuse_shape(name, tensor,
                 fmt::format("[{}], one for each {}", length, by_row ? "row of x" : "matrix of the weight"));
  }
  return params_of(given, groups);
}

std::int64_t check_expected_rows(const Groups& given, const kernels::GroupParams& groups, const Tensor& x) {
  const std::int64_t rows = x.shape[x.rank - 2];
  if (!given.expected_rows) return default_group_rows(groups.kind, rows, groups.count);
  if (*given.expected_rows < 0) {
    throw Error(ErrorKind::bad_value, fmt::format("expected_rows is {}; expected 0 or more", *given.expected_rows));
  }
  return std::min(*given.expected_rows, rows);
}

GroupedOperands check(const GroupedLinearArgs& args, Purpose purpose) {
  Checker checker(purpose);
  GroupedOperands operands(checker, args.x, args.weight, args.groups, args.activation, args.gated);
  checker.add_floats("out", args.out, Access::write, shape_of(operands.like_out()));
  if (args.bias) checker.add_floats("bias", *args.bias, Access::read, shape_of(operands.weight.values).first(2));
  if (args.interleaved && !args.gated) {
    throw Error(ErrorKind::bad_value, "interleaved is true, but gated is false; expected a gate");
  }
  operands.check_quantize_input(args.quantize_input);
  checker.check_overlaps();
  return operands;
}

}  // namespace

kernels::GroupParams params_of(const Groups& given, std::int64_t groups) {
  const Bounds bounds = bounds_in(given);
  return {static_cast<const int*>(bounds.tensor.data), bounds.tensor.strides[0], static_cast<int>(groups), bounds.kind};
}

std::int64_t default_group_rows(Grouping grouping, std::int64_t rows, std::int64_t groups) {
  if (grouping != Grouping::counts) return divide_up(rows, std::max<std::int64_t>(groups, 1));
  // A capacity leaves room for twice the mean or so, and callers round small ones up to 128. Tiles of 32 rows cost
  // little when they are nearly empty, and read a weight at most four times when such groups are full.
  return rows <= 128 ? std::min<std::int64_t>(rows, 32) : rows / 2;
}

GroupedOperands::GroupedOperands(Checker& checker, const Operand& x_argument, const Operand& weight_argument,
                                 const Groups& given, Activation activation, bool is_gated)
    : Operands(checker, x_argument, weight_argument, activation, is_gated, 3),
      groups(check_groups(checker, given, x.values, weight.values)),
      expected_rows(check_expected_rows(given, groups, x.values)) {}

GroupedCalls::GroupedCalls(const GroupedLinearArgs& args, Purpose purpose)
    : args_(args), operands_(check(args, purpose)) {}

bool GroupedCalls::quantizes_input(const Device& device) const {
  return operands_.quantizes_input(args_.quantize_input, device, operands_.expected_rows);
}

LinearCall GroupedCalls::product(std::int64_t /*slice*/, bool quantize_input) const {
  const bool masked = operands_.groups.kind == Grouping::counts;
  return {.x = masked ? matrices_of(operands_.x) : matrix_of(operands_.x),
          .weight = matrices_of(operands_.weight),
          .out = masked ? matrices_of(args_.out) : matrix_of(args_.out),
          .bias = args_.bias ? std::optional{matrices_of(*args_.bias)} : std::nullopt,
          .activation = args_.activation,
          .gated = args_.gated,
          .quantize_input = quantize_input,
          .device = device(),
          .groups = operands_.groups,
          .expected_rows = operands_.expected_rows,
          .interleaved = args_.interleaved};
}

}  // namespace warpfit::ops
