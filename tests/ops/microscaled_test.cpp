#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>

#include "grouped/operand.hpp"
#include "kernels/built_in/numbers.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using enum Arrangement;

constexpr std::array kFormats{Format::mxfp8, Format::mxfp4, Format::nvfp4};
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Parts {
  Values data;
  Values scales;
  Values global_scales;
};

/// A `Quantized` to write to. E8M0 gives every byte a value of its own, so it carries FP4 pairs.
class Destination {
 public:
  Destination(Format format, const Sizes& shape, GlobalScale global, int device, Placement placement = {})
      : format_(format),
        data_(is_fp4(format) ? DType::e8m0 : DType::e4m3, with_last(shape, shape.back() / (is_fp4(format) ? 2 : 1)),
              device, placement),
        scales_(format == Format::nvfp4 ? DType::e4m3 : DType::e8m0,
                with_last(shape, (shape.back() + block_of(format) - 1) / block_of(format)), device, placement) {
    if (global == GlobalScale::absent) return;
    global_.emplace(DType::fp32, global == GlobalScale::one ? Sizes{} : Sizes{shape.begin(), shape.end() - 2}, device);
  }

  [[nodiscard]] Quantized view() const {
    Quantized view{data_.view(), scales_.view(), format_};
    if (is_fp4(format_)) view.data.dtype = DType::e2m1x2;
    if (global_) view.global_scale = global_->view();
    return view;
  }

  [[nodiscard]] Parts parts() const {
    Parts parts{{}, scales_.values(), global_ ? global_->values() : Values{}};
    if (!is_fp4(format_)) {
      parts.data = data_.values();
      return parts;
    }
    for (const double byte : data_.values()) {
      const unsigned pair = encode(DType::e8m0, byte);
      parts.data.insert(parts.data.end(), {from_fp4(pair), from_fp4(pair / 16)});
    }
    return parts;
  }

 private:
  Format format_;
  TestTensor data_;
  TestTensor scales_;
  std::optional<TestTensor> global_;
};

float finite_amax(std::span<const double> values) {
  double amax = 1e-30F;
  for (const double value : values) amax = std::isfinite(value) ? std::max(amax, std::abs(value)) : amax;
  return static_cast<float>(amax);
}

void add_block(Parts& parts, Format format, std::span<const double> block, float global_scale) {
  const bool finite = std::ranges::all_of(block, [](double value) { return std::isfinite(value); });
  const DType dtype = format == Format::nvfp4 ? DType::e4m3 : DType::e8m0;
  const float exact = finite_amax(block) / (is_fp4(format) ? 6.0F : 448.0F) / global_scale;
  parts.scales.push_back(finite ? decode(dtype, encode(dtype, exact)) : kNan);
  const float scale = static_cast<float>(parts.scales.back()) * global_scale;
  for (const double value : block) {
    const float scaled = scale > 0 ? static_cast<float>(value) * (1 / scale) : 0;
    parts.data.push_back(is_fp4(format) ? nearest_fp4(scaled) : decode(DType::e4m3, encode(DType::e4m3, scaled)));
  }
}

/// The documented fp32 recipe, so the result is exact.
Parts by_the_recipe(Format format, std::span<const double> x, std::size_t columns, std::size_t global_scales) {
  Parts parts;
  const std::size_t share = x.size() / std::max<std::size_t>(global_scales, 1);
  for (std::size_t i = 0; i < global_scales; ++i)
    parts.global_scales.push_back(finite_amax(x.subspan(i * share, share)) / 2688);
  for (std::size_t row = 0; row < x.size(); row += columns) {
    const auto global_scale = static_cast<float>(global_scales > 0 ? parts.global_scales[row / share] : 1);
    for (std::size_t first = 0; first < columns; first += block_of(format)) {
      add_block(parts, format, x.subspan(row + first, std::min<std::size_t>(block_of(format), columns - first)),
                global_scale);
    }
  }
  return parts;
}

::testing::AssertionResult same(const Values& actual, const Values& expected) {
  return matches(actual, exactly({std::ssize(expected)}, expected));
}

class Microscaled : public FamilyTest {
 protected:
  /// Only dequantising has kernels that are compiled at run time, and those take only some layouts.
  void SetUp() override {
    FamilyTest::SetUp();
    if (is_compiled()) with_simt_.emplace(std::vector<std::string>{family(), "simt"});
  }
  void TearDown() override {
    with_simt_.reset();
    FamilyTest::TearDown();
  }

  static void check_quantize(Format format, const TestTensor& x, GlobalScale global, Placement placement = {}) {
    SCOPED_TRACE(::testing::Message() << ops::parts_of(format).name << " from " << name_of(x.view().dtype)
                                      << placement);
    const Destination out(format, x.shape(), global, device(), placement);
    quantize(x.view(), out.view());
    const Parts actual = out.parts();
    const Parts expected = by_the_recipe(format, x.values(), x.shape().back(), actual.global_scales.size());
    EXPECT_TRUE(same(actual.global_scales, expected.global_scales));
    EXPECT_TRUE(same(actual.scales, expected.scales));
    EXPECT_TRUE(same(actual.data, expected.data));
  }

  /// Rows of very different sizes, with a block of zeros, an outlier, a NaN and an infinity.
  static TestTensor awkward(DType dtype, const Sizes& shape, Placement placement = {}) {
    std::mt19937 random(count_of(shape));
    const TestTensor x(dtype, shape, device(), placement);
    Values values = x.fill_uniform(random, -3, 3).values();
    for (std::int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = std::ldexp(values[i], static_cast<int>(-(i / shape.back() % 12)));
    std::fill_n(values.begin(), 32, 0.0);
    values.at(100) = 1e4;
    values.at(200) = kNan;
    values.at(300) = -std::numeric_limits<double>::infinity();
    return x.fill(values);
  }

 private:
  std::optional<Only> with_simt_;
};

class ToMicroscaled : public Microscaled {};

TEST_P(ToMicroscaled, FollowsTheRecipeInEveryLayout) {
  for (const Format format : kFormats) {
    for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32}) {
      check_quantize(format, awkward(dtype, {2, 37, 96}), GlobalScale::absent);
      check_quantize(format, awkward(dtype, {9, 74}), GlobalScale::absent);
    }
    for (const Placement placement : {Placement{padded, 1}, {column_major}, {spaced}, {swapped}}) {
      check_quantize(format, awkward(DType::bf16, {3, 5, 70}, placement), GlobalScale::absent, placement);
    }
    check_quantize(format, awkward(DType::bf16, {1024}), GlobalScale::absent);
  }
}

TEST_P(ToMicroscaled, FindsAGlobalScaleForTheTensorOrEachMatrix) {
  for (const GlobalScale global : {GlobalScale::one, GlobalScale::each_matrix}) {
    check_quantize(Format::nvfp4, awkward(DType::bf16, {2, 3, 13, 272}), global);
    check_quantize(Format::nvfp4, awkward(DType::fp32, {3, 5, 70}, {swapped}), global, {padded, 1});
    check_quantize(Format::nvfp4, TestTensor(DType::fp16, {2, 3, 32}, device()).fill(Values(192)), global);
    check_quantize(Format::nvfp4, TestTensor(DType::fp16, {2, 0, 32}, device()), global);
    check_quantize(Format::nvfp4, TestTensor(DType::fp16, {2, 3, 0}, device()), global);
  }
}

TEST_P(ToMicroscaled, RefusesOneGlobalScaleForRowsThatAreNotEvenlySpaced) {
  const TestTensor x = awkward(DType::bf16, {3, 5, 64});
  const Destination out(Format::nvfp4, x.shape(), GlobalScale::one, device(), {swapped});
  EXPECT_TRUE(fails_with(ErrorKind::bad_value, "do not fold", [&] { quantize(x.view(), out.view()); }));
}

class FromMicroscaled : public Microscaled {};

TEST_P(FromMicroscaled, RoundsTheProductOfValuesAndScales) {
  struct Case {
    DType dtype;
    Sizes shape;
    Placement placement;
  };
  std::mt19937 random(7);
  for (const Format format : kFormats) {
    for (const auto& [dtype, shape, placement] : {Case{DType::bf16, {2, 37, 96}},
                                                  {DType::fp32, {2, 9, 40}, {padded, 1}},
                                                  {DType::fp16, {3, 5, 64}, {column_major}},
                                                  {DType::fp16, {1, 9, 74}}}) {
      const FormatCase spec{format, placement, placement};
      const FormatOperand x(spec, dtype, shape, device(), random, {false, true});
      const TestTensor out(dtype, shape, device());
      reset_report();
      dequantize(std::get<Quantized>(x.view()), out.view());
      EXPECT_TRUE(matches(out.values(), rounded(rounded(exactly(shape, x.values()), DType::fp32), dtype))) << spec;
      EXPECT_EQ(report().back().decision.chosen->family, is_compiled() && shape.back() % 8 != 0 ? "simt" : family());
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Family, ToMicroscaled, ::testing::Values("cpu", "simt"), family_name);
INSTANTIATE_TEST_SUITE_P(Family, FromMicroscaled, ::testing::Values("cpu", "simt", "wgmma", "mma"), family_name);

TEST(Conversions, E2m1AgreesWithItsTableOnEveryCodeAndTie) {
  for (unsigned code = 0; code < 16; ++code) EXPECT_EQ(kernels::from_e2m1(code), from_fp4(code));
  for (int quarters = -32; quarters <= 32; ++quarters) {
    const float tie = static_cast<float>(quarters) / 4;
    for (const float probe : {tie, std::nextafter(tie, -9.0F), std::nextafter(tie, 9.0F), tie * 1e30F}) {
      EXPECT_EQ(from_fp4(kernels::to_e2m1(probe)), nearest_fp4(probe)) << probe;
    }
  }
}

}  // namespace
}  // namespace warpfit::testing
