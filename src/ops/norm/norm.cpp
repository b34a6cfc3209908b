#include "warpfit/norm.hpp"

#include <fmt/format.h>

#include <cmath>

#include "ops/checks.hpp"
#include "ops/norm/problem.hpp"
#include "ops/pointwise.hpp"
#include "ops/row_slices.hpp"
#include "ops/temporary.hpp"
#include "warpfit/error.hpp"

namespace warpfit {
namespace ops {
namespace {

using namespace norm_slot;

/// The tensors of one call, which have the shape of `x` or of one of its rows.
class NormChecker {
 public:
  explicit NormChecker(const Tensor& x, Access access = Access::read) : x_(x) { checker_.add_floats("x", x, access); }

  void add_rows(std::string_view name, const Tensor* tensor, Access access) {
    if (tensor) checker_.add_floats(name, *tensor, access, shape_of(x_));
  }
  void add_row(std::string_view name, const std::optional<Tensor>& tensor, Access access) {
    if (tensor) checker_.add_floats(name, *tensor, access, shape_of(x_).last(1));
  }
  void check_overlaps() const { checker_.check_overlaps(); }

 private:
  const Tensor& x_;
  Checker checker_{Purpose::run};
};

NormCall call_with(NormKind kind, const Tensor& x, const std::optional<Tensor>& weight, std::optional<float> eps,
                   float weight_offset) {
  NormCall call{
      .eps = eps.value_or(is_centered(kind) ? 1e-5F : 1e-6F), .weight_offset = weight_offset, .device = x.device};
  if (!std::isfinite(call.eps) || call.eps < 0) {
    throw Error(ErrorKind::bad_value, fmt::format("eps is {}; expected a finite number, 0 or more", call.eps));
  }
  if (!std::isfinite(weight_offset)) {
    throw Error(ErrorKind::bad_value, fmt::format("weight_offset is {}; expected a finite number", weight_offset));
  }
  if (weight) call.at[kWeight] = matrix_of(*weight);
  return call;
}

void check(const NormArgs& args) {
  if (args.residual.has_value() != args.sum.has_value()) {
    throw Error(ErrorKind::bad_value, "only one of residual and sum is given; expected both or neither");
  }
  const auto is_in_place = [&](const Tensor& input) {
    return is_same_view(input, args.out) || (args.sum && is_same_view(input, *args.sum));
  };
  const auto is_input = [&](const Tensor& output) {
    return is_same_view(output, args.x) || (args.residual && is_same_view(output, *args.residual));
  };
  if (args.sum && !is_empty(args.out) && is_same_view(args.out, *args.sum)) {
    throw Error(ErrorKind::bad_value, "out overlaps sum; expected separate memory");
  }
  NormChecker checker(args.x, is_in_place(args.x) ? Access::write : Access::read);
  if (args.residual && !is_same_view(*args.residual, args.x)) {
    checker.add_rows("residual", &*args.residual, is_in_place(*args.residual) ? Access::write : Access::read);
  }
  checker.add_row("weight", args.weight, Access::read);
  checker.add_row("bias", args.bias, Access::read);
  if (!is_input(args.out)) checker.add_rows("out", &args.out, Access::write);
  if (args.sum && !is_input(*args.sum)) checker.add_rows("sum", &*args.sum, Access::write);
  checker.check_overlaps();
}

void normalize(NormKind kind, const NormArgs& args, Stream stream) {
  check(args);
  NormCall call = call_with(kind, args.x, args.weight, args.eps, args.weight_offset);
  if (is_empty(args.x)) return;
  if (args.bias) call.at[kBias] = matrix_of(*args.bias);
  const RowSlices slices({args.x}, {&args.out, pointer_to(args.residual), pointer_to(args.sum)});
  for (std::int64_t slice = 0; slice < slices.count(); ++slice) {
    call.teams = call.at[kX].emplace(slices.matrix(args.x, slice)).rows;
    call.at[kOut] = slices.matrix(args.out, slice);
    if (args.residual) {
      call.at[kResidual] = slices.matrix(*args.residual, slice);
      call.at[kSum] = slices.matrix(*args.sum, slice);
    }
    run_norm(kind, call, stream);
  }
}

void check(const NormGradArgs& args) {
  NormChecker checker(args.x);
  checker.add_rows("grad_out", &args.grad_out, Access::read);
  checker.add_rows("grad_sum", pointer_to(args.grad_sum), Access::read);
  checker.add_row("weight", args.weight, Access::read);
  checker.add_rows("grad_x", pointer_to(args.grad_x), Access::write);
  checker.add_row("grad_weight", args.grad_weight, Access::write);
  checker.add_row("grad_bias", args.grad_bias, Access::write);
  checker.check_overlaps();
}

/// The gradient of the weight or the bias, if it is wanted, on its way from the teams' totals.
class ColumnGradient {
 public:
  ColumnGradient(const std::optional<Tensor>& gradient, std::int64_t teams, Stream stream)
      : gradient_(gradient), stream_(stream) {
    if (!gradient) return;
    totals_.emplace(Tensor{.device = gradient->device, .rank = 2, .shape = {teams, gradient->shape[0]}}, DType::fp32,
                    stream);
  }

  [[nodiscard]] std::optional<Matrix> totals_of(std::int64_t first_team, std::int64_t teams) const {
    if (!totals_) return std::nullopt;
    Matrix matrix = matrix_of(totals_->tensor());
    matrix.data = static_cast<float*>(matrix.data) + (first_team * matrix.row_stride);
    matrix.rows = teams;
    return matrix;
  }

  void finish() const {
    if (totals_) sum_rows(totals_->tensor(), *gradient_, stream_);
  }

 private:
  const std::optional<Tensor>& gradient_;
  Stream stream_;
  std::optional<Temporary> totals_;
};

void differentiate(NormKind kind, const NormGradArgs& args, Stream stream) {
  check(args);
  NormCall call = call_with(kind, args.x, args.weight, args.eps, args.weight_offset);
  const bool has_totals = args.grad_weight || args.grad_bias;
  if (is_empty(args.x) || (!has_totals && !args.grad_x)) {
    if (args.grad_weight) fill_with_zeros(*args.grad_weight, stream);
    if (args.grad_bias) fill_with_zeros(*args.grad_bias, stream);
    return;
  }
  const RowSlices slices({args.x}, {&args.grad_out, pointer_to(args.grad_sum), pointer_to(args.grad_x)});
  const std::int64_t rows = rows_of(args.x) / slices.count();
  call.teams = has_totals ? teams_with_totals(rows, columns_of(args.x)) : rows;
  const ColumnGradient weight(args.grad_weight, call.teams * slices.count(), stream);
  const ColumnGradient bias(args.grad_bias, call.teams * slices.count(), stream);
  for (std::int64_t slice = 0; slice < slices.count(); ++slice) {
    call.at[kX] = slices.matrix(args.x, slice);
    call.at[kGradOut] = slices.matrix(args.grad_out, slice);
    if (args.grad_x) call.at[kOut] = slices.matrix(*args.grad_x, slice);
    if (args.grad_x && args.grad_sum) call.at[kGradSum] = slices.matrix(*args.grad_sum, slice);
    call.at[kWeightTotals] = weight.totals_of(slice * call.teams, call.teams);
    call.at[kBiasTotals] = bias.totals_of(slice * call.teams, call.teams);
    run_norm(kind, call, stream);
  }
  weight.finish();
  bias.finish();
}

}  // namespace
}  // namespace ops

void rms_norm(const NormArgs& args, Stream stream) { ops::normalize(ops::NormKind::rms, args, stream); }
void layer_norm(const NormArgs& args, Stream stream) { ops::normalize(ops::NormKind::layer, args, stream); }

void rms_norm_backward(const NormGradArgs& args, Stream stream) {
  ops::differentiate(ops::NormKind::rms_backward, args, stream);
}

void layer_norm_backward(const NormGradArgs& args, Stream stream) {
  ops::differentiate(ops::NormKind::layer_backward, args, stream);
}

}  // namespace warpfit
