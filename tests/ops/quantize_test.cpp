#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "kernels/built_in/numbers.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ops::Scaling;

bool same(double first, double second) { return first == second || (std::isnan(first) && std::isnan(second)); }

/// Checks each code, the floats halfway to the next code, and those floats' neighbours.
void check_conversions(DType dtype, float (*widen)(unsigned), unsigned (*narrow)(float)) {
  for (unsigned code = 0; code < 1U << (8 * size_of(dtype)); ++code) {
    const double value = decode(dtype, code);
    ASSERT_TRUE(same(widen(code), value)) << code;
    const auto tie = static_cast<float>(value + (value - decode(dtype, code == 0 ? 1 : code - 1)) / 2);
    for (const float probe : {static_cast<float>(value), tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie),
                              static_cast<float>(value * 1.7)}) {
      ASSERT_EQ(narrow(probe), encode(dtype, probe)) << probe;
    }
  }
}

TEST(Conversions, AgreeWithTheDefinitionsOnEveryCodeAndTie) {
  check_conversions(DType::fp16, kernels::from_fp16, kernels::to_fp16);
  check_conversions(DType::bf16, kernels::from_bf16, kernels::to_bf16);
  check_conversions(DType::e4m3, kernels::from_e4m3, kernels::to_e4m3);
  for (unsigned code = 0; code < 256; ++code) ASSERT_TRUE(same(kernels::from_e8m0(code), decode(DType::e8m0, code)));
  EXPECT_EQ(kernels::to_e8m0(1.0F), 127);
  EXPECT_EQ(kernels::to_e8m0(std::nextafter(1.0F, 2.0F)), 128);
}

TEST(Conversions, TheReferenceKnowsPublishedValues) {
  EXPECT_EQ(decode(DType::e4m3, 0x7e), 448);
  EXPECT_EQ(decode(DType::e4m3, 0x01), 0x1p-9);
  EXPECT_EQ(decode(DType::fp16, 0x7bff), 65504);
  EXPECT_EQ(decode(DType::bf16, 0xc049), -3.140625);
  EXPECT_EQ(encode(DType::fp32, 0.1), 0x3dcccccdU);
}

class Quantize : public FamilyTest {};

TEST_P(Quantize, FollowsTheRecipeForEachScaling) {
  std::mt19937 random(5);
  const TestTensor x(DType::bf16, {2, 130, 320}, device());
  Values values = x.fill_uniform(random, -3, 3).values();
  std::fill_n(values.begin(), 2 * 320, 0.0);
  values[1000] = 1e4;
  values[2000] = std::numeric_limits<double>::quiet_NaN();
  values = x.fill(values).values();
  for (const Scaling scaling : {Scaling::block_128x128, Scaling::block_1x128, Scaling::per_row, Scaling::per_tensor}) {
    for (const DType scale_dtype : {DType::fp32, DType::e8m0}) {
      const TestQuantized out(x.shape(), scaling, scale_dtype, device());
      quantize(x.view(), out.view());
      const QuantizedValues expected = quantized(x.shape(), values, scaling, scale_dtype);
      EXPECT_TRUE(matches(out.scales.values(), exactly({std::ssize(expected.scales)}, expected.scales)));
      EXPECT_TRUE(matches(out.data.values(), exactly(x.shape(), expected.data)));
    }
  }
  EXPECT_GE(calls_of("quantize"), 8);
}

TEST_P(Quantize, TakesScalesWithoutTheirLastAxisOrOneForEachMatrix) {
  const TestTensor x = TestTensor(DType::fp32, {2, 129, 1}, device()).fill([] {
    Values values(2 * 129, 448);
    values[200] = -896;
    return values;
  }());
  const TestTensor data(DType::e4m3, x.shape(), device());
  const TestTensor by_row(DType::fp32, {2, 129}, device());
  quantize(x.view(), {data.view(), by_row.view()});
  EXPECT_EQ(by_row.values()[199], 1);
  EXPECT_EQ(by_row.values()[200], 2);

  const TestTensor by_matrix(DType::fp32, {2, 1, 1}, device());
  quantize(x.view(), {data.view(), by_matrix.view()});
  EXPECT_EQ(by_matrix.values(), (Values{1, 2}));
  const TestTensor restored(DType::fp16, x.shape(), device());
  dequantize({data.view(), by_matrix.view()}, restored.view());
  EXPECT_EQ(restored.values(), x.values());
}

TEST_P(Quantize, AnEmptyTensorStillGetsItsScales) {
  for (const Sizes& shape : {Sizes{0, 5}, Sizes{3, 0}}) {
    for (const Scaling scaling : {Scaling::block_128x128, Scaling::per_row, Scaling::per_tensor}) {
      const TestTensor x(DType::fp16, shape, device());
      const TestQuantized out(shape, scaling, DType::fp32, device());
      quantize(x.view(), out.view());
      dequantize(out.view(), x.view());
      EXPECT_EQ(out.scales.values(), quantized(shape, {}, scaling, DType::fp32).scales);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Family, Quantize, ::testing::Values("cpu", "simt", "wgmma", "mma"), family_name);

}  // namespace
}  // namespace warpfit::testing
