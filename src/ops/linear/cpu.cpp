#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>

#include "kernels/built_in/linear.hpp"
#include "kernels/built_in/microscaled.hpp"
#include "kernels/built_in/quantize.hpp"
#include "ops/linear/epilogue.hpp"
#include "ops/linear/families.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"
#include "plan/cost.hpp"

namespace warpfit::ops {
namespace {

using kernels::kQuad;
using Floats = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// Three blocks of this edge are all the scratch memory, and widening is cheap beside their product.
constexpr int kEdge = 3 * kScaleBlock;

/// Fills `line` with `count` values of a row in fp32, and with zeros up to a whole quad.
void widen(const kernels::ScaledView& view, std::int64_t row, std::int64_t column, std::int64_t count, float* line) {
  for (std::int64_t i = 0; i < count; i += kQuad) {
    kernels::write(line + i, kernels::load(view, kernels::place_at(row, column + i, column + count)));
  }
}

void round_through_fp8(float* line, std::int64_t count) {
  for (std::int64_t first = 0; first < count; first += kScaleBlock) {
    const std::span block(line + first, std::min<std::int64_t>(kScaleBlock, count - first));
    float amax = 0;
    for (const float value : block) amax = std::max(amax, std::abs(value));
    const float scale = kernels::scale_for(amax);
    const float inverse = 1.0F / scale;
    for (float& value : block) value = kernels::from_e4m3(kernels::to_e4m3(value * inverse)) * scale;
  }
}

void round_through(const ScaledMatrix& weight, float* line, std::int64_t count) {
  if (!is_microscaled(weight.scaling)) {
    round_through_fp8(line, count);
    return;
  }
  kernels::round_through(type_of(weight.values.dtype), type_of(weight.scales.dtype), line, count);
}

/// Computes the output one tile at a time.
class Tiler {
 public:
  /// Of a dense call, of which it computes the rows from `first` to before `end`.
  Tiler(const LinearCall& call, std::int64_t first, std::int64_t end)
      : call_(call),
        first_(first),
        end_(end),
        epilogue_(epilogue_of(call)),
        width_(static_cast<int>(std::min<std::int64_t>(kEdge, round_up(call.weight.values.rows, 2 * kQuad)))),
        x_(std::min<std::int64_t>(kEdge, end - first), kEdge),
        weight_(width_, kEdge),
        sums_(x_.rows(), width_) {}

  void run() {
    for (std::int64_t column = 0; column < epilogue_.columns; column += kernels::tile_columns(epilogue_, width_)) {
      for (std::int64_t row = first_; row < end_; row += kEdge) {
        run_tile(row, column, std::min<std::int64_t>(kEdge, end_ - row));
      }
    }
  }

 private:
  void run_tile(std::int64_t row, std::int64_t column, std::int64_t rows) {
    const kernels::ScaledView x = scaled_view(call_.x);
    const kernels::ScaledView weight = scaled_view(call_.weight);
    sums_.setZero();
    for (std::int64_t k = 0; k < columns_of(call_.x); k += kEdge) {
      const std::int64_t depth = std::min<std::int64_t>(kEdge, columns_of(call_.x) - k);
      for (std::int64_t i = 0; i < rows; ++i) {
        widen(x, row + i, k, depth, &x_(i, 0));
        if (call_.quantize_input) round_through(call_.weight, &x_(i, 0), depth);
      }
      for (int slot = 0; slot < width_; ++slot) {
        widen(weight, kernels::weight_row(epilogue_, width_, column, slot), k, depth, &weight_(slot, 0));
      }
      sums_.topRows(rows).noalias() += x_.topLeftCorner(rows, depth) * weight_.leftCols(depth).transpose();
    }
    for (std::int64_t i = 0; i < rows; ++i) {
      for (int slot = 0; slot < width_; slot += kQuad) {
        kernels::finish_in_tile(epilogue_, width_, row + i, column, slot, &sums_(i, 0));
      }
    }
  }

  const LinearCall& call_;
  std::int64_t first_;
  std::int64_t end_;
  kernels::Epilogue epilogue_;
  int width_;
  Floats x_;
  Floats weight_;
  Floats sums_;
};

/// Those columns of a plain matrix.
void keep_columns(Matrix& matrix, std::int64_t first, std::int64_t end) {
  if (first < end)
    matrix.data = static_cast<char*>(matrix.data) + (first * matrix.column_stride * size_of(matrix.dtype));
  matrix.columns = end - first;
}

void run_group(LinearCall call, std::int64_t group, std::int64_t first, std::int64_t end) {
  call.x = of_group(call.x, group);
  call.weight = of_group(call.weight, group);
  call.out = of_group(call.out, group);
  if (call.bias) call.bias = of_group(*call.bias, group);
  if (std::exchange(call.groups, {}).kind == Grouping::depth) {
    keep_columns(call.x.values, first, end);
    keep_columns(call.weight.values, first, end);
    Tiler(call, 0, call.out.rows).run();
  } else if (first < end) {
    Tiler(call, first, end).run();
  }
}

void run_groups(const LinearCall& call) {
  const kernels::GroupParams& groups = call.groups;
  const std::int64_t rows = groups.kind == Grouping::depth ? call.x.values.columns : call.out.rows;
  const auto bound = [&](std::int64_t index) -> std::int64_t { return groups.bounds[index * groups.stride]; };
  if (groups.kind == Grouping::segments) {
    for (std::int64_t first = 0; first < rows; first += kernels::kSegmentRows) {
      const std::int64_t group = bound(first);
      if (group >= 0 && group < groups.count)
        run_group(call, group, first, std::min(first + kernels::kSegmentRows, rows));
    }
    return;
  }
  std::int64_t first = 0;
  for (std::int64_t group = 0; group < groups.count; ++group) {
    const std::int64_t end = std::clamp<std::int64_t>(bound(group), 0, rows);
    run_group(call, group, first, std::max(first, end));
    if (groups.kind != Grouping::counts) first = end;
  }
}

class CpuLinear final : public LinearCandidate {
 public:
  explicit CpuLinear(double estimated_us) : estimated_us_(estimated_us) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "Eigen in fp32", .estimated_us = estimated_us_, .threads = 1};
  }

  void launch(const LinearCall& call, std::span<const jit::Kernel> /*kernels*/, void* /*workspace*/,
              Stream /*stream*/) const override {
    if (call.groups.kind == Grouping::none) {
      Tiler(call, 0, call.out.rows).run();
    } else {
      run_groups(call);
    }
  }

 private:
  double estimated_us_;
};

LinearOffer offer(const LinearProblem& problem, const Device& device) {
  const double estimate = planning::roofline_us(device, {.bytes = bytes_of(problem), .flops = flops_of(problem)});
  return planning::Candidates<LinearCall>{std::make_shared<CpuLinear>(estimate)};
}

}  // namespace

LinearFamily cpu_linear() { return {"cpu", planning::Origin::host, {}, offer}; }

}  // namespace warpfit::ops
