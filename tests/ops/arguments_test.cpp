#include <gtest/gtest.h>

#include <array>
#include <set>

#include "ops/row_slices.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ops::Layout;
using ops::Order;
using enum ErrorKind;

/// A valid call of 4 x 6 x 256, for each test to spoil.
struct Arguments : ::testing::Test {
  /// Tensors in different slots are far apart.
  Tensor in_slot(int slot, std::initializer_list<std::int64_t> shape, DType dtype = DType::fp32) {
    return Tensor::contiguous(&memory.at(slot * 2048), dtype, shape);
  }
  Quantized quantized_weight(std::initializer_list<std::int64_t> scales, DType scale_dtype = DType::fp32) {
    return {in_slot(1, {6, 256}, DType::e4m3), in_slot(3, scales, scale_dtype)};
  }
  Tensor& x() { return std::get<Tensor>(args.x); }

  ::testing::AssertionResult is_refused(ErrorKind kind, std::string_view text) {
    const auto result = fails_with(kind, text, [&] { linear(args); });
    args = valid;
    return result;
  }

  std::vector<float> memory = std::vector<float>(6 * 2048);
  LinearArgs valid{.x = in_slot(0, {4, 256}), .weight = in_slot(1, {6, 256}), .out = in_slot(2, {4, 6})};
  LinearArgs args = valid;
};

TEST_F(Arguments, ShapesAreNamedWithWhatWasExpected) {
  args.weight = in_slot(1, {256, 6});
  EXPECT_TRUE(is_refused(bad_value, "weight has shape [256, 6]; expected [N, 256] for x of shape [4, 256]"));
  args.gated = true;
  EXPECT_TRUE(is_refused(bad_value, "out has shape [4, 6]; expected [4, 3]"));
  args.gated = true;
  args.weight = in_slot(1, {5, 256});
  EXPECT_TRUE(is_refused(bad_value, "weight has 5 rows; expected an even number"));
  args.bias = in_slot(3, {1, 6});
  EXPECT_TRUE(is_refused(bad_value, "bias has shape [1, 6]; expected [6]"));
  args.residual = in_slot(3, {6});
  EXPECT_TRUE(is_refused(bad_value, "residual has shape [6]; expected [4, 6]"));
  args.pre_activation = in_slot(3, {4, 3});
  EXPECT_TRUE(is_refused(bad_value, "pre_activation has shape [4, 3]; expected [4, 6]"));
  args.weight = quantized_weight({2, 2});
  EXPECT_TRUE(
      is_refused(bad_value, "weight.scales has shape [2, 2]; for data of shape [6, 256] expected [1, 2] (128x128"));
}

TEST_F(Arguments, DtypesAreChecked) {
  x().dtype = DType::fp16;
  EXPECT_TRUE(is_refused(bad_type, "weight has dtype fp32; expected that of x, fp16"));
  x().dtype = DType::e4m3;
  EXPECT_TRUE(is_refused(bad_type, "x has dtype e4m3 and no scales"));
  args.out.dtype = DType::e8m0;
  EXPECT_TRUE(is_refused(bad_type, "out has dtype e8m0; expected fp16, bf16 or fp32"));
  args.weight = quantized_weight({1, 2}, DType::bf16);
  EXPECT_TRUE(is_refused(bad_type, "weight.scales has dtype bf16; expected fp32 or e8m0"));
  args.x = Quantized{in_slot(0, {4, 256}, DType::e4m3), in_slot(3, {4, 2})};
  EXPECT_TRUE(is_refused(bad_type, "x is quantised, but weight is plain"));
  args.quantize_input = true;
  EXPECT_TRUE(is_refused(bad_value, "quantize_input is true, but weight is plain"));
}

TEST_F(Arguments, LimitsAreStated) {
  for (const int rank : {0, 9, -1}) {
    x().rank = rank;
    EXPECT_TRUE(is_refused(bad_value, "; expected 1 to 8"));
  }
  for (const Tensor& wrong : {in_slot(0, {-1, 256}), in_slot(0, {1LL << 31, 256}), in_slot(0, {65536, 65536, 256})}) {
    x() = wrong;
    EXPECT_TRUE(is_refused(bad_value, "to be from 0 to 2147483647"));
  }
  x().strides[0] = -256;
  EXPECT_TRUE(is_refused(bad_value, "x has strides [-256, 1]; expected none to be negative"));
  x().strides[0] = 1LL << 62;
  EXPECT_TRUE(is_refused(bad_value, "under 2^56 elements"));
  args.activation = static_cast<Activation>(9);
  EXPECT_TRUE(is_refused(bad_value, "activation is 9"));
  EXPECT_TRUE(fails_with(bad_value, "rank 9", [&] { in_slot(0, {1, 1, 1, 1, 1, 1, 1, 1, 1}); }));
}

TEST_F(Arguments, AddressesAndDevicesAreChecked) {
  x().data = nullptr;
  EXPECT_TRUE(is_refused(bad_value, "x has null data"));
  x().data = static_cast<char*>(x().data) + 2;
  EXPECT_TRUE(is_refused(bad_value, "a multiple of its 4-byte elements"));
  args.out.device = 1;
  EXPECT_TRUE(is_refused(bad_value, "out is on GPU 1; expected the device of x, the CPU"));
}

TEST_F(Arguments, AnOutputMayNotOverlap) {
  for (const std::int64_t row_stride : {0, 1, 5}) {
    args.out.strides[0] = row_stride;
    EXPECT_TRUE(is_refused(bad_value, "overlaps itself"));
  }
  args.out.data = &memory[4 * 256 - 1];
  EXPECT_TRUE(is_refused(bad_value, "out overlaps x"));
  args.residual = args.out;
  args.residual->strides = {1, 4};
  EXPECT_TRUE(is_refused(bad_value, "out overlaps residual"));
  args.pre_activation = args.out;
  EXPECT_TRUE(is_refused(bad_value, "out overlaps pre_activation"));
}

TEST_F(Arguments, ColumnSlicesOfOneBufferAreSeparate) {
  const auto place_out_at = [&](int column) {
    x().strides[0] = args.out.strides[0] = 262;
    args.out.data = &memory[column];
  };
  for (const int column : {255, 257}) {
    place_out_at(column);
    EXPECT_TRUE(is_refused(bad_value, "out overlaps x"));
  }
  place_out_at(256);
  EXPECT_NO_THROW(linear(args));
}

TEST_F(Arguments, BackwardIsChecked) {
  const auto refuses = [&](const LinearGradArgs& grads, std::string_view text) {
    return fails_with(bad_value, text, [&] { linear_backward(grads); });
  };
  EXPECT_TRUE(refuses({args.out, args.x, args.weight, Activation::relu}, "pre_activation is missing"));
  EXPECT_TRUE(refuses({.grad_out = args.out, .x = args.x, .weight = args.weight, .grad_x = x()}, "grad_x overlaps x"));
  EXPECT_TRUE(refuses({.grad_out = x(), .x = args.x, .weight = args.weight}, "grad_out has shape [4, 256]"));
  EXPECT_TRUE(
      refuses({.grad_out = args.out, .x = args.x, .weight = quantized_weight({6}), .grad_weight = in_slot(4, {6, 256})},
              "grad_weight is given, but a quantised operand has no gradient"));
}

TEST_F(Arguments, QuantizeIsChecked) {
  EXPECT_TRUE(fails_with(bad_value, "x has shape [4, 256]; expected [6, 256]",
                         [&] { quantize(x(), quantized_weight({1, 2})); }));
  Quantized shared_scales = quantized_weight({6, 2});
  shared_scales.scales.strides[0] = 0;
  EXPECT_TRUE(fails_with(bad_value, "out.scales has shape [6, 2] and strides [0, 1], so it overlaps itself",
                         [&] { quantize(in_slot(0, {6, 256}), shared_scales); }));
}

TEST(Layouts, TellOrderAndAlignment) {
  const auto layout = [](std::uintptr_t address, std::array<std::int64_t, 4> sizes) {
    return ops::layout_of(
        ops::Matrix{reinterpret_cast<void*>(address), DType::fp16, sizes[0], sizes[1], sizes[2], sizes[3]});
  };
  EXPECT_EQ(layout(256, {4, 64, 64, 1}), (Layout{DType::fp16, Order::row_major, 16}));
  EXPECT_EQ(layout(260, {4, 64, 64, 1}), (Layout{DType::fp16, Order::row_major, 4}));
  EXPECT_EQ(layout(256, {4, 64, 67, 1}), (Layout{DType::fp16, Order::row_major, 2}));
  EXPECT_EQ(layout(256, {1, 67, 67, 1}), (Layout{DType::fp16, Order::row_major, 16}));
  EXPECT_EQ(layout(256, {4, 64, 1, 4}), (Layout{DType::fp16, Order::column_major, 8}));
  for (const std::int64_t row_stride : {0, 32}) EXPECT_EQ(layout(256, {4, 64, row_stride, 1}).order, Order::strided);
  EXPECT_EQ(layout(256, {4, 64, 128, 2}).order, Order::strided);
}

TEST(RowBuckets, AreFewAndClose) {
  std::set<std::int64_t> buckets;
  for (std::int64_t rows = 0; rows <= 2048; ++rows) buckets.insert(ops::row_bucket(rows));
  std::set<std::int64_t> expected{8, 16, 32};
  for (std::int64_t rows = 64; rows <= 2048; rows += rows < 1024 ? 64 : 128) expected.insert(rows);
  EXPECT_EQ(buckets, expected);
  EXPECT_EQ(ops::row_bucket(4097), 4608);
  EXPECT_EQ(ops::row_bucket(ops::kLargestSize), std::int64_t{1} << 31);
}

TEST(RowSlices, TakeTheLongestRunOfAxesThatFolds) {
  Tensor tensor = Tensor::contiguous(nullptr, DType::fp32, {10, 20, 3, 8});
  tensor.shape[2] = 2;
  const ops::RowSlices slices({tensor}, {});
  EXPECT_EQ(slices.count(), 2);
  EXPECT_EQ(slices.matrix(tensor, 1).rows, 200);
  EXPECT_EQ(slices.matrix(tensor, 1).row_stride, 24);
}

}  // namespace
}  // namespace warpfit::testing
