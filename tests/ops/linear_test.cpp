// Each distinct case may compile a kernel, so the cases vary several things at once.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <utility>

#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using ops::Scaling;
using enum Arrangement;

constexpr OperandCase kBlocks{Scaling::block_128x128};

class Linear : public FamilyTest {};

TEST_P(Linear, TakesDenseCallsWithBiasOrResidual) {
  for (const DType dtype : {DType::fp16, DType::bf16, DType::fp32}) {
    const LinearTensors with_bias({{130}, 136, 72, dtype, {}, {}, false, {}, TensorCase{}}, device());
    EXPECT_TRUE(runs_right(with_bias));
    if (dtype == DType::fp16 && takes_plain_weights()) {
      EXPECT_TRUE(takes(with_bias));
    }
  }
  EXPECT_TRUE(runs_right({.leading = {2, 3}, .n = 64, .k = 264, .bias = TensorCase{}, .residual = TensorCase{}}));
  EXPECT_TRUE(runs_right({.leading = {2, 3}, .n = 64, .k = 264, .bias = TensorCase{}, .residual_is_out = true}));
}

TEST_P(Linear, AppliesEachActivationAndGate) {
  for (const auto& [activation, gated] : {std::pair{Activation::gelu, false},
                                          {Activation::gelu_tanh, true},
                                          {Activation::silu, true},
                                          {Activation::relu, false},
                                          {Activation::none, true}}) {
    EXPECT_TRUE(runs_right({.leading = {37},
                            .n = 200,
                            .k = 64,
                            .out = {DType::fp32},
                            .bias = TensorCase{DType::fp32},
                            .activation = activation,
                            .gated = gated}));
  }
}

TEST_P(Linear, CoversManyTiles) {
  EXPECT_TRUE(runs_right({.leading = {1200}, .n = 520, .k = 16, .dtype = DType::fp16}));
  EXPECT_TRUE(runs_right({.leading = {390}, .n = 2 * 201, .k = 8, .gated = true, .residual = TensorCase{DType::fp32}}));
}

TEST_P(Linear, TakesTensorsThatStartInsideABuffer) {
  for (const int offset : {1, 2, 3}) {
    const Placement inside{dense, offset};
    EXPECT_TRUE(runs_right({.leading = {19},
                            .n = 40,
                            .k = 64,
                            .dtype = DType::fp16,
                            .x = {.placement = inside},
                            .weight = {.placement = inside},
                            .out = {.placement = inside},
                            .bias = TensorCase{.placement = inside},
                            .residual = TensorCase{.placement = inside}}));
    EXPECT_TRUE(runs_right(
        {.leading = {3}, .n = 40, .k = 256, .weight = {Scaling::block_128x128, inside, DType::fp32, inside}}));
  }
}

TEST_P(Linear, TakesStrideZeroColumnMajorAndUnfoldableAxes) {
  for (const Arrangement arrangement : {repeated, column_major, swapped}) {
    const Placement placement{arrangement};
    EXPECT_TRUE(runs_right({.leading = {3, 8},
                            .n = 48,
                            .k = 40,
                            .x = {.placement = placement},
                            .weight = {.placement = placement},
                            .residual = TensorCase{.placement = {arrangement == column_major ? dense : arrangement}}}));
  }
}

TEST_P(Linear, TakesEveryRankOfX) {
  EXPECT_TRUE(runs_right({.leading = {}, .n = 48, .k = 40}));
  EXPECT_TRUE(runs_right({.leading = {2, 1, 2, 1, 1, 1, 2}, .n = 48, .k = 40}));
  EXPECT_EQ(calls_of("linear"), family() == "simt" ? 3 : (family() == "cutlass" ? 2 : 1));
  EXPECT_TRUE(runs_right({.leading = {2, 1, 2, 3, 1, 2, 2}, .n = 48, .k = 40, .x = {.placement = {swapped}}}));
}

TEST_P(Linear, IndexesRowsPastTwoToThe31) {
  if (!takes_plain_weights()) GTEST_SKIP() << "it takes no plain weights";
  // x, the weight and out are column slices of one buffer, of which only these few bytes are ever touched.
  constexpr std::int64_t kPitch = (std::int64_t{1} << 30) + 64;
  constexpr std::int64_t kSlice = 16;
  const LinearTensors small({.leading = {3}, .n = 3, .k = kSlice, .dtype = DType::fp16}, kHost);
  LinearArgs args = small.args();
  const Memory buffer(2 * (2 * kPitch + 3 * kSlice), device());
  const std::array tensors{&std::get<Tensor>(args.x), &std::get<Tensor>(args.weight), &args.out};
  for (int slice = 0; slice < 3; ++slice) {
    Tensor& tensor = *tensors.at(slice);
    const auto* rows = static_cast<const std::uint8_t*>(tensor.data);
    const std::size_t length = 2 * tensor.shape[1];
    for (int row = 0; row < 3; ++row) buffer.write(2 * (row * kPitch + slice * kSlice), {rows + row * length, length});
    tensor = {buffer.data() + 2 * slice * kSlice, DType::fp16, device(), 2, tensor.shape, {kPitch, 1}};
  }
  linear(args);
  for (int row = 0; row < 3; ++row) {
    std::ranges::copy(buffer.read(2 * (row * kPitch + 2 * kSlice), 6),
                      static_cast<std::uint8_t*>(small.out.view().data) + row * 6);
  }
  EXPECT_TRUE(is_right(small));
  EXPECT_TRUE(family_ran());
}

TEST_P(Linear, TakesMoreRowsThanAGridAxisHolds) {
  EXPECT_TRUE(runs_right({.leading = {65536, 9}, .n = 1, .k = 8, .x = {.placement = {repeated}}}));
}

TEST_P(Linear, ScalesPartialBlocks) {
  // The scales are random, so none is a power of two.
  for (const auto& [n, k] : {std::pair{80, 64}, {192, 192}, {80, 320}, {192, 576}}) {
    for (const int m : {1, 2, 3, 6}) {
      for (const bool quantize_input : {false, true}) {
        EXPECT_TRUE(runs_right({.leading = {m},
                                .n = n,
                                .k = k,
                                .weight = kBlocks,
                                .quantize_input = quantize_input,
                                .out = {DType::fp32}}));
      }
    }
  }
}

TEST_P(Linear, TakesEveryScaling) {
  const OperandCase column_major_scales{Scaling::block_1x128, {}, DType::fp32, {column_major}};
  for (const auto& [x, weight] : {std::pair<OperandCase, OperandCase>{column_major_scales, kBlocks},
                                  {{Scaling::per_row}, {Scaling::per_row}},
                                  {{Scaling::block_128x128, {}, DType::e8m0}, {Scaling::block_1x128, {}, DType::e8m0}},
                                  {{}, {Scaling::per_tensor}}}) {
    EXPECT_TRUE(runs_right({.leading = {150}, .n = 144, .k = 272, .x = x, .weight = weight}));
  }
}

TEST_P(Linear, QuantisesAZeroBlockAndAnOutlier) {
  for (const int m : {4, 140}) {
    const LinearTensors tensors(
        {.leading = {m}, .n = 80, .k = 320, .weight = kBlocks, .quantize_input = true, .out = {DType::fp32}}, device());
    const auto& x = std::get<TestTensor>(tensors.x);
    Values values = x.values();
    std::fill_n(values.begin() + 128, 192 + 320, 0.0);
    values[2 * 320 + 5] = 1e4;
    x.fill(values);
    EXPECT_TRUE(runs_right(tensors));
  }
}

TEST_P(Linear, KeepsBf16BeyondTheRangeOfFp16) {
  const LinearTensors tensors(
      {.leading = {3}, .n = 80, .k = 320, .dtype = DType::bf16, .weight = kBlocks, .out = {DType::fp32}}, device());
  std::mt19937 random(2);
  std::get<TestTensor>(tensors.x).fill_uniform(random, -1e20, 1e20);
  EXPECT_TRUE(runs_right(tensors));
}

TEST_P(Linear, DecodesEveryFp8CodeInEveryByteOfAWord) {
  constexpr int kCodes = 256;
  constexpr int kDepth = 16;
  Values codes(std::size_t{kCodes} * kDepth * kDepth, 0.0);
  for (int row = 0; row < kCodes * kDepth; ++row)
    codes[(row * kDepth) + (row % kDepth)] = decode(DType::e4m3, row / kDepth);
  for (const DType dtype : {DType::fp16, DType::bf16}) {
    const LinearTensors tensors({{2}, std::int64_t{kCodes} * kDepth, kDepth, dtype, {}, kBlocks, false, {DType::fp32}},
                                device());
    std::get<TestQuantized>(tensors.weight).data.fill(codes);
    EXPECT_TRUE(runs_right(tensors));
  }
}

TEST_P(Linear, LongPositiveSumsStayAccurate) {
  LinearCase spec{.leading = {2}, .n = 16, .k = 16384, .out = {DType::fp32}, .positive = true};
  EXPECT_TRUE(runs_right(spec));
  spec.weight = kBlocks;
  spec.quantize_input = true;
  EXPECT_TRUE(runs_right(spec));
  spec.leading = {130};
  spec.n = 4;
  EXPECT_TRUE(runs_right(spec));
}

TEST_P(Linear, ReluKeepsNanInItsOwnRow) {
  const LinearTensors tensors({.leading = {37}, .n = 200, .k = 64, .activation = Activation::relu}, device());
  const auto& x = std::get<TestTensor>(tensors.x);
  Values values = x.values();
  values[70] = std::numeric_limits<double>::quiet_NaN();
  x.fill(values);
  EXPECT_TRUE(runs_right(tensors));
}

TEST_P(Linear, KeepsThePreActivation) {
  for (const std::int64_t n : {104, 528}) {
    EXPECT_TRUE(runs_right({.leading = {2, 9},
                            .n = n,
                            .k = 64,
                            .bias = TensorCase{},
                            .activation = Activation::silu,
                            .gated = true,
                            .residual_is_out = true,
                            .pre_activation = TensorCase{}}));
  }
}

TEST_P(Linear, WithKZeroWritesTheEpilogueOfZeros) {
  EXPECT_TRUE(runs_right({.leading = {5}, .n = 6, .k = 0, .bias = TensorCase{}, .activation = Activation::gelu}));
  EXPECT_TRUE(runs_right({.leading = {5}, .n = 6, .k = 0, .weight = kBlocks, .quantize_input = true}));
}

TEST_P(Linear, AnEmptyOutputRunsNothing) {
  for (const LinearCase& spec : {LinearCase{{0}, 8, 8}, LinearCase{{3, 0, 2}, 8, 8}, LinearCase{{4}, 0, 8}}) {
    const LinearTensors tensors(spec, device());
    linear(tensors.args());
    plan(tensors.args(), gpu()).run(tensors.args(), nullptr);
    EXPECT_TRUE(is_right(tensors));
  }
  EXPECT_TRUE(report().empty());
}

TEST_P(Linear, ReadsWeightsThatThePreviousCallWrote) {
  if (!takes_plain_weights()) GTEST_SKIP() << "it takes no plain weights";
  const LinearTensors writer({.leading = {256}, .n = 256, .k = 256, .dtype = DType::fp16}, device());
  LinearTensors reader({.leading = {8}, .n = 256, .k = 256, .dtype = DType::fp16}, device());
  reader.weight = writer.out;
  // The second time nothing is compiled between the two launches.
  for (int round = 0; round < 2; ++round) {
    writer.reset_outputs();
    linear(writer.args());
    linear(reader.args());
    ASSERT_FALSE(std::isnan(writer.out.values().back()));
    EXPECT_TRUE(is_right(reader));
  }
  EXPECT_TRUE(family_ran());
}

TEST_P(Linear, GivesTheSameBitsWhateverTheWorkspaceHolds) {
  const LinearCase long_k{.leading = {2}, .n = 16, .k = 16384, .out = {DType::fp32}};
  const LinearCase rounded{
      .leading = {140}, .n = 80, .k = 320, .weight = kBlocks, .quantize_input = true, .out = {DType::fp32}};
  const LinearCase unaligned{.leading = {19}, .n = 41, .k = 67};
  for (const LinearCase& spec : {long_k, rounded, unaligned}) {
    const LinearTensors tensors(spec, device());
    if (!takes(tensors)) continue;
    linear(tensors.args());
    const Bytes first = tensors.out.bytes();
    const LinearPlan planned = plan(tensors.args(), gpu());
    const Memory workspace(planned.workspace_bytes(), device());
    for (const std::uint8_t byte : {kNanByte, std::uint8_t{0x3c}}) {
      workspace.write(0, Bytes(planned.workspace_bytes(), byte));
      tensors.reset_outputs();
      planned.run(tensors.args(), workspace.data());
      EXPECT_TRUE(tensors.out.bytes() == first) << spec;
    }
    EXPECT_TRUE(is_right(tensors));
  }
  EXPECT_TRUE(family_ran());
}

INSTANTIATE_TEST_SUITE_P(Family, Linear, ::testing::Values("cpu", "simt", "cublaslt", "wgmma", "mma", "cutlass"),
                         family_name);

}  // namespace
}  // namespace warpfit::testing
