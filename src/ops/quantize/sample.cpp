#include "ops/quantize/sample.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "kernels/built_in/numbers.hpp"
#include "ops/sample/call_sample.hpp"
#include "ops/sample/input.hpp"
#include "ops/sample/output.hpp"

namespace warpfit::ops {
namespace {

/// Several of FP32's last places.
constexpr double kSlack = 0x1p-20;

std::optional<std::string> difference(std::string_view what, const Grid& grid, std::int64_t cell, double actual,
                                      double expected, double tolerance) {
  if (std::abs(actual - expected) <= tolerance) return std::nullopt;
  return fmt::format("on a made-up matrix, {} at [{}, {}] is {:.6g}, not {:.6g}", what, grid.row_of(cell),
                     grid.column_of(cell), actual, expected);
}

class QuantizeSample {
 public:
  QuantizeSample(SampleMemory& memory, const QuantizeProblem& problem)
      : problem_(problem),
        device_(memory.ordinal()),
        // A long tail, so that the scales of blocks differ.
        x_(memory, place(problem.plain, problem.rows, problem.columns),
           [this] { return std::copysign(std::log(random_.between(0x1p-24F, 1)), random_.between(-1, 1)); }),
        per_code_(values_per_element(problem.quantized.values.dtype)),
        codes_(memory, place(problem.quantized.values, problem.rows, problem.columns / per_code_)),
        scales_(memory, place_scales(problem.quantized, problem.rows, problem.columns)),
        grid_(grid_over(random_, x_.matrix())),
        code_grid_(grid_),
        scale_grid_(grid_) {
    const Scaling scaling = problem.quantized.scaling;
    const bool whole_rows = scaling == Scaling::per_row || scaling == Scaling::per_tensor;
    for (std::int64_t& row : scale_grid_.rows) row = scaling == Scaling::per_tensor ? 0 : scale_row(scaling, row);
    for (std::int64_t& column : scale_grid_.columns) column = whole_rows ? 0 : column / block_columns(scaling);
    for (std::int64_t& column : code_grid_.columns) column /= per_code_;

    const std::int64_t height =
        scaling == Scaling::per_tensor ? problem.rows : (scaling == Scaling::block_128x128 ? kScaleBlock : 1);
    const std::int64_t width = whole_rows ? problem.columns : block_columns(scaling);
    const double bound = x_.bound();
    if (scaling == Scaling::block_1x16) {
      global_scale_.emplace(memory, place({}, 1, 1));
      expected_global_scale_ =
          amax_of(0, 0, problem.rows, problem.columns, bound) / (kernels::kE4m3Max * kernels::kE2m1Max);
    }
    std::map<std::pair<std::int64_t, std::int64_t>, double> known;
    for (const std::int64_t down : scale_grid_.rows) {
      for (const std::int64_t across : scale_grid_.columns) {
        const auto [block, is_new] = known.try_emplace({down, across});
        if (is_new) block->second = scale_for(amax_of(down * height, across * width, height, width, bound));
        expected_scales_.push_back(block->second);
      }
    }
  }

  [[nodiscard]] static int turns() { return 1; }
  [[nodiscard]] QuantizeCall call(int /*turn*/) const {
    return {x_.matrix(),
            {codes_.matrix(), scales_.matrix(), problem_.quantized.scaling,
             global_scale_ ? global_scale_->matrix() : Matrix{}},
            device_};
  }
  void clear_outputs() const {
    codes_.fill_with_nan();
    scales_.fill_with_nan();
    if (global_scale_) global_scale_->fill_with_nan();
  }

  [[nodiscard]] std::optional<std::string> fault() const {
    if (global_scale_) {
      const Grid only{{0}, {0}};
      const double expected = expected_global_scale_;
      if (auto fault =
              difference("the global scale", only, 0, global_scale_->read(only)[0], expected, kSlack * expected))
        return fault;
    }
    const std::vector<double> codes = codes_.read(code_grid_);
    const std::vector<double> scales = scales_.read(scale_grid_);
    for (std::int64_t cell = 0; cell < grid_.cells(); ++cell) {
      const double scale = expected_scales_[cell];
      if (auto fault = difference("the scale", grid_, cell, scales[cell], scale, kSlack * scale)) return fault;
      const std::int64_t column = grid_.column_of(cell);
      const double scaled = scale > 0 ? x_.at(grid_.row_of(cell), column) / (scale * expected_global_scale_) : 0;
      const bool fp4 = per_code_ == 2;
      const double code =
          fp4 ? kernels::from_e2m1(static_cast<unsigned>(codes[cell]) >> (column % 2 * 4)) : codes[cell];
      const double expected = fp4 ? std::clamp<double>(scaled, -kernels::kE2m1Max, kernels::kE2m1Max) : scaled;
      const int exponent = fp4 ? std::max(std::ilogb(expected), 0) - 2 : std::max(std::ilogb(expected), -6) - 4;
      const double half_step = std::ldexp(1 + 64 * kSlack, exponent);
      if (auto fault = difference(fp4 ? "the FP4 value" : "the FP8 value", grid_, cell, code, expected, half_step))
        return fault;
    }
    return std::nullopt;
  }

 private:
  /// Stops at `bound`, which a large block soon reaches.
  [[nodiscard]] float amax_of(std::int64_t top, std::int64_t left, std::int64_t height, std::int64_t width,
                              double bound) const {
    double amax = kernels::kSmallestAmax;
    for (std::int64_t row = top; row < std::min(top + height, problem_.rows) && amax < bound; ++row) {
      for (std::int64_t column = left; column < std::min(left + width, problem_.columns) && amax < bound; ++column) {
        amax = std::max(amax, std::abs(x_.at(row, column)));
      }
    }
    return static_cast<float>(amax);
  }

  [[nodiscard]] double scale_for(float amax) const {
    const float scale = amax / (per_code_ == 2 ? kernels::kE2m1Max : kernels::kE4m3Max);
    if (global_scale_) return kernels::from_e4m3(kernels::to_e4m3(scale / expected_global_scale_));
    return problem_.quantized.scale_dtype == DType::e8m0 ? std::exp2(std::ceil(std::log2(double{scale}))) : scale;
  }

  QuantizeProblem problem_;
  int device_;
  Random random_;
  SampleInput x_;
  int per_code_;
  SampleOutput codes_;
  SampleOutput scales_;
  Grid grid_;
  Grid code_grid_;
  Grid scale_grid_;  ///< The scale of each of `grid_`'s cells.
  std::vector<double> expected_scales_;
  std::optional<SampleOutput> global_scale_;
  float expected_global_scale_ = 1;
};

class DequantizeSample {
 public:
  DequantizeSample(SampleMemory& memory, const QuantizeProblem& problem)
      : device_(memory.ordinal()),
        x_(memory, random_, problem.quantized, problem.rows, problem.columns, 1),
        out_(memory, place(problem.plain, problem.rows, problem.columns)),
        grid_(grid_over(random_, out_.matrix())) {}

  [[nodiscard]] static int turns() { return 1; }
  [[nodiscard]] QuantizeCall call(int /*turn*/) const { return {out_.matrix(), x_.matrix(), device_}; }
  void clear_outputs() const { out_.fill_with_nan(); }

  [[nodiscard]] std::optional<std::string> fault() const {
    constexpr double kLeastNormalFp16 = 0x1p-14;
    const DType dtype = out_.matrix().dtype;
    const double half_step = kSlack + (dtype == DType::bf16 ? 0x1p-8 : (dtype == DType::fp16 ? 0x1p-11 : 0));
    const std::vector<double> actual = out_.read(grid_);
    for (std::int64_t cell = 0; cell < grid_.cells(); ++cell) {
      double expected = 0;
      x_.read(grid_.row_of(cell), grid_.column_of(cell), {&expected, 1});
      const double tolerance = half_step * std::max(std::abs(expected), kLeastNormalFp16);
      if (auto fault = difference("the value", grid_, cell, actual[cell], expected, tolerance)) return fault;
    }
    return std::nullopt;
  }

 private:
  int device_;
  Random random_;
  SampleOperand x_;
  SampleOutput out_;
  Grid grid_;
};

QuantizeProblem sized(QuantizeProblem problem, planning::SampleSize size) {
  if (size == planning::SampleSize::full) return problem;
  problem.rows = kScaleBlock + 9;
  problem.columns = probe_size(problem.columns, 2 * kScaleBlock);
  return problem;
}

}  // namespace

std::unique_ptr<planning::Sample> quantize_sample(const QuantizeProblem& problem, planning::SampleSize size,
                                                  int ordinal, Stream stream) {
  return std::make_unique<CallSample<QuantizeCall, QuantizeSample>>(ordinal, stream, sized(problem, size));
}

std::unique_ptr<planning::Sample> dequantize_sample(const QuantizeProblem& problem, planning::SampleSize size,
                                                    int ordinal, Stream stream) {
  return std::make_unique<CallSample<QuantizeCall, DequantizeSample>>(ordinal, stream, sized(problem, size));
}

}  // namespace warpfit::ops
