#include "grouped/grouped_case.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "attention/located.hpp"
#include "ops/linear/grouped_arguments.hpp"

namespace warpfit::testing {
namespace {

constexpr std::int64_t kSegment = 128;
constexpr double kMark = -77;
constexpr std::array kAxes{"group", "row", "column"};

Bounded filled(const Sizes& shape, double value) { return exactly(shape, Values(count_of(shape), value)); }

void put_rows(Bounded& whole, std::int64_t first, const Bounded& rows) {
  std::ranges::copy(rows.values, whole.values.begin() + (first * whole.columns));
  std::ranges::copy(rows.errors, whole.errors.begin() + (first * whole.columns));
}

Tensor matrix_in(const FormatOperand& operand) { return std::get<Tensor>(operand.view()); }

}  // namespace

Bounded rows_from(const Values& values, std::int64_t columns, std::int64_t first, std::int64_t count) {
  return exactly({count, columns}, {values.begin() + (first * columns), values.begin() + ((first + count) * columns)});
}

Bounded finished(const Bounded& sums, const GroupedCase& spec) {
  if (!spec.gated) return activated(sums, spec.activation, false);
  // g sigmoid(a g) (u + 1) is silu(a g) (u + 1) / a.
  const bool clamped = spec.activation == Activation::clamped_swiglu;
  const double alpha = clamped ? 1.702 : 1;
  const std::int64_t half = sums.columns / 2;
  Bounded halves = sums;
  for (std::int64_t i = 0; i < sums.rows * half; ++i) {
    const std::int64_t to = (i / half * sums.columns) + (i % half);
    const std::int64_t gate = spec.interleaved ? 2 * i : to;
    const std::int64_t up = gate + (spec.interleaved ? 1 : half);
    halves.values[to] = clamped ? alpha * std::min(sums.values[gate], 7.0) : sums.values[gate];
    halves.values[to + half] = clamped ? (std::clamp(sums.values[up], -7.0, 7.0) + 1) / alpha : sums.values[up];
    halves.errors[to] = alpha * sums.errors[gate];
    halves.errors[to + half] = sums.errors[up];
  }
  return activated(halves, clamped ? Activation::silu : spec.activation, true);
}

std::ostream& operator<<(std::ostream& stream, const GroupedCase& spec) {
  return stream << ops::kGroupingNames.at(static_cast<int>(spec.grouping)) << ' '
                << ::testing::PrintToString(spec.sizes) << '+' << spec.spare_rows << " n=" << spec.n << " k=" << spec.k
                << ' ' << name_of(spec.dtype) << ", x " << spec.x << ", weight " << spec.weight;
}

std::vector<GroupedTensors::Rows> GroupedTensors::rows_of_groups(const GroupedCase& spec, std::int64_t capacity) {
  std::vector<Rows> groups;
  const bool by_segments = spec.grouping == Grouping::segments;
  std::int64_t first = by_segments ? kSegment : 0;  // The first segment is in no group.
  for (const std::int64_t size : spec.sizes) {
    const bool is_last = groups.size() + 1 == spec.sizes.size();
    groups.push_back({first, by_segments && !is_last ? ops::round_up(size, kSegment) : size});
    first += spec.grouping == Grouping::counts ? capacity : groups.back().count;
  }
  return groups;
}

GroupedTensors::GroupedTensors(GroupedCase wanted, int device)
    : spec_(std::move(wanted)),
      device_(device),
      rows_([&] {
        if (spec_.grouping == Grouping::counts) return std::int64_t{std::ranges::max(spec_.sizes)} + spec_.spare_rows;
        const Rows last = rows_of_groups(spec_, 0).back();
        const bool has_spare = spec_.grouping == Grouping::offsets || spec_.grouping == Grouping::depth;
        return last.first + last.count + (has_spare ? spec_.spare_rows : 0);
      }()),
      groups_(rows_of_groups(spec_, rows_)),
      bounds_((rows_ + spec_.sizes.size()) * sizeof(int), device),
      x_(spec_.x, spec_.dtype, with_columns(spec_.k), device, random_, unused_rows()),
      weight_(spec_.weight, spec_.dtype, weight_shape(), device, random_),
      grad_out_({}, spec_.dtype, with_columns(spec_.n), device, random_, unused_rows()),
      out_(spec_.out.dtype.value_or(spec_.dtype),
           spec_.grouping == Grouping::depth ? weight_shape() : with_columns(spec_.gated ? spec_.n / 2 : spec_.n),
           device, spec_.out.placement) {
  if (spec_.bias) {
    Sizes shape = weight_shape();
    shape.pop_back();
    bias_.emplace(spec_.bias->dtype.value_or(spec_.dtype), shape, device, spec_.bias->placement)
        .fill_uniform(random_, -2, 2);
  }
  resize(spec_.sizes);
}

Sizes GroupedTensors::with_columns(std::int64_t columns) const {
  return spec_.grouping == Grouping::counts ? Sizes{std::ssize(groups_), rows_, columns} : Sizes{rows_, columns};
}

Sizes GroupedTensors::weight_shape() const {
  return spec_.grouping == Grouping::none ? Sizes{spec_.n, spec_.k} : Sizes{std::ssize(groups_), spec_.n, spec_.k};
}

std::vector<bool> GroupedTensors::unused_rows() const {
  std::vector<bool> unused(count_of(with_columns(1)), spec_.poisoned);
  for (const Rows& rows : groups_) std::fill_n(unused.begin() + rows.first, rows.count, false);
  return unused;
}

void GroupedTensors::resize(const std::vector<int>& sizes) {
  spec_.sizes = sizes;
  groups_ = rows_of_groups(spec_, rows_);
  std::vector<int> bounds = spec_.bounds;
  if (spec_.grouping == Grouping::segments) {
    bounds.assign(rows_, spec_.bounds.empty() ? -1 : spec_.bounds.front());
    for (int group = 0; const Rows& rows : groups_) std::fill_n(bounds.begin() + rows.first, rows.count, group++);
  } else if (bounds.empty()) {
    for (const Rows& rows : groups_) {
      bounds.push_back(static_cast<int>(rows.count + (spec_.grouping == Grouping::counts ? 0 : rows.first)));
    }
  }
  bounds_.write(0, {reinterpret_cast<const std::uint8_t*>(bounds.data()), bounds.size() * sizeof(int)});
}

GroupedLinearArgs GroupedTensors::args() const {
  const bool by_segments = spec_.grouping == Grouping::segments;
  Groups groups{.expected_rows = spec_.expected_rows};
  auto& bounds = spec_.grouping == Grouping::counts ? groups.counts : groups.offsets;
  (by_segments ? groups.row_groups : bounds) =
      Tensor::contiguous(bounds_.data(), DType::int32, {by_segments ? rows_ : std::ssize(groups_)}, device_);
  return {.x = x_.view(),
          .weight = weight_.view(),
          .out = out_.view(),
          .groups = groups,
          .bias = bias_ ? std::optional{bias_->view()} : std::nullopt,
          .activation = spec_.activation,
          .gated = spec_.gated,
          .interleaved = spec_.interleaved,
          .quantize_input = spec_.quantize_input};
}

ops::LinearCall GroupedTensors::call() const {
  const GroupedLinearArgs grouped = args();
  if (spec_.grouping == Grouping::depth) {
    return {
        .x = {ops::matrix_of(ops::transposed(matrix_in(grad_out_)))},
        .weight = {ops::matrix_of(ops::transposed(matrix_in(x_)))},
        .out = ops::matrices_of(out_.view()),
        .device = device_,
        .groups = {reinterpret_cast<const int*>(bounds_.data()), 1, static_cast<int>(groups_.size()), Grouping::depth},
        .expected_rows = rows_ / std::ssize(groups_)};
  }
  if (spec_.grouping != Grouping::none)
    return ops::GroupedCalls(grouped, ops::Purpose::run).product(0, spec_.quantize_input);
  const LinearArgs dense{grouped.x, grouped.weight, grouped.out, grouped.bias, grouped.activation, grouped.gated};
  return ops::LinearCalls(dense, ops::Purpose::run).product(0, spec_.quantize_input);
}

void GroupedTensors::reset_out() const {
  if (spec_.grouping == Grouping::depth) {
    out_.fill_with_nan();
    return;
  }
  Bounded marked = filled(out_.shape(), kMark);
  for (const Rows& rows : groups_) {
    put_rows(marked, rows.first, filled({rows.count, marked.columns}, std::numeric_limits<double>::quiet_NaN()));
  }
  out_.fill(marked.values);
}

Bounded GroupedTensors::weight_gradient() const {
  Bounded gradient = filled(weight_shape(), 0);
  for (std::int64_t group = 0; const auto& [first, count] : groups_) {
    put_rows(gradient, group++ * spec_.n,
             product(transposed(rows_from(grad_out_.values(), spec_.n, first, count)),
                     transposed(rows_from(x_.values(), spec_.k, first, count))));
  }
  return gradient;
}

Bounded GroupedTensors::expected(double fp8_error) const {
  if (spec_.grouping == Grouping::depth) return weight_gradient();
  const bool both_fp8 = spec_.weight.format == Format::fp8 && (spec_.quantize_input || spec_.x.format);
  const Values bias = bias_ ? bias_->values() : Values{};
  Bounded out = filled(out_.shape(), kMark);
  for (std::int64_t group = 0; group < std::ssize(groups_); ++group) {
    Bounded x = rows_from(x_.values(), spec_.k, groups_[group].first, groups_[group].count);
    if (spec_.quantize_input) x.values = rounded_to(*spec_.weight.format, x.values, spec_.k);
    Bounded sums = product(x, rows_from(weight_.values(), spec_.k, group * spec_.n, spec_.n), both_fp8 ? fp8_error : 0);
    if (bias_) sums = plus(sums, rows_from(bias, spec_.n, group, 1).values);
    put_rows(out, groups_[group].first, finished(sums, spec_));
  }
  return out;
}

std::string GroupedTensors::faults(const Bounded& expected) const { return faults_in("out", out_, expected, kAxes); }

std::string GroupedTensors::backward_faults() const {
  const DType dtype = spec_.out.dtype.value_or(spec_.dtype);
  const TestTensor grad_x(dtype, with_columns(spec_.k), device_, spec_.out.placement);
  const TestTensor grad_weight(dtype, weight_shape(), device_, spec_.out.placement);
  const bool is_plain = !spec_.weight.format;
  grouped_linear_backward({matrix_in(grad_out_), x_.view(), weight_.view(), args().groups, grad_x.view(),
                           is_plain ? std::optional{grad_weight.view()} : std::nullopt});

  Bounded expected_x = filled(grad_x.shape(), 0);
  for (std::int64_t group = 0; const auto& [first, count] : groups_) {
    Bounded weight = rows_from(weight_.values(), spec_.k, group++ * spec_.n, spec_.n);
    // A quantised weight is decoded to the dtype of x.
    if (!is_plain) weight = rounded(weight, spec_.dtype);
    put_rows(expected_x, first, product(rows_from(grad_out_.values(), spec_.n, first, count), transposed(weight)));
  }
  return faults_in("grad_x", grad_x, expected_x, kAxes) +
         (is_plain ? faults_in("grad_weight", grad_weight, weight_gradient(), kAxes) : "");
}

}  // namespace warpfit::testing
