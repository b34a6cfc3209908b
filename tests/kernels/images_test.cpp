#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <string>

#include "kernels/kernel_set.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/linear/families.hpp"
#include "ops/norm/problem.hpp"
#include "ops/sample/placement.hpp"

namespace warpfit::testing {
namespace {

using ops::Layout;
using ops::LinearProblem;
using ops::OperandLayout;
using ops::Order;
using ops::Scaling;

constexpr Layout kBf16{DType::bf16, Order::row_major, 16};
constexpr Layout kFp16{DType::fp16, Order::row_major, 16};
constexpr Layout kFp32{DType::fp32, Order::row_major, 16};
constexpr Layout kFp8{DType::e4m3, Order::row_major, 16};
constexpr Layout kTransposed{DType::bf16, Order::column_major, 16};
constexpr Layout kUnaligned{DType::bf16, Order::row_major, 2};
constexpr OperandLayout kBlocks{kFp8, Scaling::block_128x128};

using Kernels = KernelSet<LinearProblem, ops::LinearCall>;

std::string faults_of(const jit::Source& source) { return faults_in(source, target_of(ops::wgmma_linear(), hopper())); }

LinearProblem product(std::int64_t m, const OperandLayout& x, const OperandLayout& weight, bool rounds = false) {
  return {.m = m, .n = 4096, .k = 4096, .x = x, .weight = weight, .out = kBf16, .quantize_input = rounds};
}

std::vector<LinearProblem> products(std::int64_t m) {
  return {product(m, {kBf16}, {kBf16}), product(m, {kBf16}, kBlocks), product(m, {kBf16}, kBlocks, true)};
}

std::vector<LinearProblem> rare_products(std::int64_t m) {
  return {product(m, {kTransposed}, {kTransposed}), product(m, {kUnaligned}, {kTransposed}),
          product(m, {kFp16}, {kFp8, Scaling::block_1x128, DType::e8m0}),
          product(m, {kFp8, Scaling::block_1x128, DType::e8m0}, {kFp8, Scaling::per_row}),
          product(m, {kFp32}, kBlocks, true)};
}

std::vector<LinearProblem> with_each_epilogue(const LinearProblem& plain) {
  const auto with = [&](Layout out, Activation activation, bool gated, std::optional<Layout> residual) {
    LinearProblem problem = plain;
    problem.out = out;
    problem.bias = kBf16;
    problem.activation = activation;
    problem.gated = gated;
    problem.residual = residual;
    return problem;
  };
  return {with(kBf16, Activation::gelu, true, {}),       with(kBf16, Activation::gelu, false, {}),
          with(kBf16, Activation::none, false, kBf16),   with(kFp32, Activation::gelu_tanh, false, kFp32),
          with(kUnaligned, Activation::silu, false, {}), with(kTransposed, Activation::relu, true, kUnaligned)};
}

TEST_F(Images, EveryTileCompilesCleanly) {
  Kernels kernels(ops::wgmma_linear(), hopper());
  for (const std::int64_t m : {8, 16, 64, 4096}) {
    for (const LinearProblem& problem : products(m))
      kernels.add(problem, m == 4096 ? "cluster 2x2|split 128" : "split");
  }
  kernels.expect_clean();
}

TEST_F(Images, TheTilesForAwkwardRowCountsCompileCleanly) {
  Kernels kernels(ops::wgmma_linear(), hopper());
  const LinearProblem plain = product(192, {kBf16}, {kBf16});
  kernels.add(plain, "ping-pong, cluster 1x2");
  for (const LinearProblem& problem : with_each_epilogue(plain))
    kernels.add(problem, "(192x96|64x256) ping-pong, cluster 1x2");
  kernels.expect_clean();
}

TEST_F(Images, TheTilesThatHoldAResidualCompileCleanly) {
  Kernels kernels(ops::wgmma_linear(), hopper());
  LinearProblem problem = product(4096, {kBf16}, {kBf16});
  problem.bias = problem.residual = kBf16;
  kernels.add(problem, "(128x128 ping-pong|192x128|64x128), cluster 2x1");
  problem.m = 192;
  kernels.add(problem, "(64x256|192x80) ping-pong, cluster 1x2");
  kernels.expect_clean();
}

TEST_F(Images, TheTilesWithTheFewestSpareRegistersTakeEveryEpilogueAndLayout) {
  const std::string tightest = "(128x256|128x192 ping-pong|256x144|192x192), cluster 2x1|split (16x192|128x128),";
  Kernels kernels(ops::wgmma_linear(), hopper());
  for (const LinearProblem& plain : {product(4096, {kBf16}, {kBf16}), product(16, {kBf16}, kBlocks)}) {
    for (const LinearProblem& problem : with_each_epilogue(plain)) kernels.add(problem, tightest);
  }
  for (const LinearProblem& problem : with_each_epilogue(product(4096, {kBf16}, kBlocks, true))) {
    kernels.add(problem, "128x256, cluster 2x1");
  }
  for (const LinearProblem& problem : rare_products(4096)) kernels.add(problem, tightest);
  kernels.expect_clean();
}

// Too slow for CI. Run it after changing a kernel, with --gtest_also_run_disabled_tests.
TEST_F(Images, DISABLED_EveryTileTakesEveryEpilogueAndLayout) {
  Kernels kernels(ops::wgmma_linear(), hopper());
  for (const std::int64_t m : {8, 16, 64, 4096}) {
    const std::string tiles = m == 4096 ? "cluster 2x1|split 128" : "split";
    for (const LinearProblem& problem : rare_products(m)) kernels.add(problem, tiles);
    for (const LinearProblem& plain : products(m)) {
      for (const LinearProblem& problem : with_each_epilogue(plain)) kernels.add(problem, tiles);
    }
  }
  kernels.expect_clean();
}

/// In fp16, which every chip has.
std::vector<LinearProblem> portable_products(std::int64_t m) {
  std::vector problems{product(m, {kFp16}, {kFp16}), product(m, {kFp16}, kBlocks), product(m, {kFp16}, kBlocks, true)};
  for (LinearProblem& problem : problems) problem.out = kFp16;
  return problems;
}

TEST_F(Images, ThePortableTilesWithTheFewestSpareRegistersCompileCleanly) {
  for (const char* gpu : {"v100", "t4", "a100", "l4"}) {
    Kernels kernels(ops::mma_linear(), Device::named(gpu));
    for (const LinearProblem& problem : portable_products(16))
      kernels.add(problem, "tiled 128x(256|128x64)|general|streaming 16x32");
    kernels.expect_clean();
  }
}

/// Eight groups of about `rows` rows, with a weight in each format.
std::vector<LinearProblem> portable_experts(std::int64_t rows, const Layout& x) {
  constexpr Layout kFp4{DType::e2m1x2, Order::row_major, 16};
  std::vector problems{product(8 * rows, {x}, {x}),
                       product(8 * rows, {x}, kBlocks),
                       product(8 * rows, {x}, kBlocks, true),
                       product(8 * rows, {x}, ops::usual_layout(Format::mxfp8)),
                       product(8 * rows, {x}, {kFp4, Scaling::block_1x32, DType::e8m0, false, 2}),
                       product(8 * rows, {x}, ops::usual_layout(Format::nvfp4))};
  for (LinearProblem& problem : problems) {
    problem.out = x;
    problem.grouping = ops::Grouping::offsets;
    problem.groups = 8;
    problem.group_rows = rows;
  }
  return problems;
}

TEST_F(Images, ThePortableTilesForGroupsCompileCleanly) {
  for (const char* gpu : {"t4", "a100"}) {
    const Device device = Device::named(gpu);
    Kernels kernels(ops::mma_linear(), device);
    const bool has_bf16 = device.features.has(Feature::bf16_tensor_cores);
    for (const LinearProblem& problem : portable_experts(32, has_bf16 ? kBf16 : kFp16))
      kernels.add(problem, "sliced 64");
    kernels.expect_clean();
  }
}

// Too slow for CI, as above.
TEST_F(Images, DISABLED_EveryPortableTileForGroupsCompilesCleanly) {
  for (const char* gpu : {"v100", "t4", "a100", "l4"}) {
    const Device device = Device::named(gpu);
    Kernels kernels(ops::mma_linear(), device);
    for (const Layout& x : {kFp16, kBf16}) {
      if (x == kBf16 && !device.features.has(Feature::bf16_tensor_cores)) continue;
      for (const std::int64_t rows : {8, 64}) {
        for (const LinearProblem& problem : portable_experts(rows, x))
          kernels.add(problem, "sliced|tiled 128|streaming .*x32, K in 4");
      }
    }
    kernels.expect_clean();
  }
}

// Too slow for CI, as above.
TEST_F(Images, DISABLED_EveryPortableTileCompilesCleanly) {
  for (const char* gpu : {"v100", "t4", "a100", "l4", "h100", "rtx5090"}) {
    Kernels kernels(ops::mma_linear(), Device::named(gpu));
    for (const std::int64_t m : {8, 16, 32}) {
      for (LinearProblem problem : portable_products(m)) {
        kernels.add(problem, "");
        problem.bias = problem.residual = kFp16;
        problem.activation = Activation::gelu;
        kernels.add(problem, "tiled");
        problem.out = kFp32;
        kernels.add(problem, "tiled");
      }
    }
    if (Device::named(gpu).features.has(Feature::bf16_tensor_cores)) {
      for (const std::int64_t m : {8, 16, 32}) kernels.add(product(m, {kBf16}, kBlocks), "");
      kernels.add(product(4096, {kTransposed}, {kTransposed}), "");
    }
    kernels.expect_clean();
  }
}

/// Many rows of each group, whose tiles have the fewest spare registers.
std::vector<LinearProblem> grouped_products() {
  std::vector problems{product(8192, {kBf16}, kBlocks, true), product(8192, {kBf16}, ops::usual_layout(Format::mxfp4)),
                       product(8192, {kBf16}, {kBf16})};
  for (LinearProblem& problem : problems) {
    problem.grouping = ops::Grouping::offsets;
    problem.groups = 8;
    problem.group_rows = 1024;
    problem.gated = true;
    problem.activation = Activation::silu;
  }
  return problems;
}

TEST_F(Images, TheBestGroupedTilesCompileCleanly) {
  for (const auto& [family, gpu] : {std::pair{ops::wgmma_linear(), "h100"}, {ops::mma_linear(), "l4"}}) {
    Kernels kernels(family, Device::named(gpu));
    for (const LinearProblem& problem : grouped_products()) EXPECT_TRUE(kernels.add_best(problem));
    kernels.expect_clean();
  }
}

TEST_F(Images, TheTilesForAGroupedWeightsGradientCompileCleanly) {
  LinearProblem problem = product(4096, {kTransposed}, {kTransposed});
  problem.grouping = ops::Grouping::depth;
  problem.groups = 8;
  problem.group_rows = 512;
  Kernels kernels(ops::wgmma_linear(), hopper());
  kernels.add(problem, "(128x256|256x128|128x192 ping-pong|192x192|64x64), cluster 2x1");
  kernels.expect_clean();
}

TEST_F(Images, TheWidestHeldNormsSpillLittle) {
  using namespace ops::norm_slot;
  const auto families = ops::norm_families();
  KernelSet<ops::NormProblem, ops::NormCall> kernels(families.front(), hopper());
  for (const ops::NormKind kind : {ops::NormKind::rms_backward, ops::NormKind::layer_backward}) {
    for (const std::int64_t columns : {12288, 16384}) {
      ops::NormProblem problem{kind, 4096, columns};
      for (const int slot : {kX, kWeight, kGradOut, kGradSum, kOut}) problem.at[slot] = kBf16;
      problem.at[kWeightTotals] = kFp32;
      EXPECT_TRUE(kernels.add_best(problem));
    }
  }
  kernels.expect_clean(160);  // That stays in L1, and costs less than reading each row several times.
}

TEST_F(Images, TheCheckSeesASpillAndASerialisedWgmma) {
  const auto kernel_doing = [](int threads, const std::string& body) {
    return ops::source_of({.entry = "planted",
                           .header = "kernels/ptx/wgmma.cuh",
                           .definitions = ops::define_wgmma({kernels::Type::bf16, 64}) +
                                          "struct Planted { static void run(float* p) {" + body +
                                          "} }; using P = float*;",
                           .kernel = "Planted",
                           .params = "P",
                           .threads = threads});
  };
  const std::string loop = R"(const u64 tile = MatrixDescriptor(blockIdx.x).at(0);
                              float d[32]{};
                              pin(d);
                              #pragma unroll 1
                              for (int i = 0; i < gridDim.x; ++i) {
                                begin_mma(); Mma::run(d, tile, tile, true); commit_mma();)";
  const std::string finish = "} wait_for_mma<0>(); pin(d); *p = d[0];";
  EXPECT_EQ(faults_of(kernel_doing(128, loop + finish)), "");
  EXPECT_THAT(faults_of(kernel_doing(128, loop + "d[0] *= p[i];" + finish)), ::testing::HasSubstr("C75"));
  const std::string hoard = R"(volatile float* q = p; float v[100];
                               #pragma unroll
                               for (int i = 0; i < 100; ++i) v[i] = q[i];
                               #pragma unroll
                               for (int i = 0; i < 100; ++i) q[i] = v[i];)";
  EXPECT_THAT(faults_of(kernel_doing(1024, hoard)), ::testing::ContainsRegex("[1-9][0-9]* bytes spill"));
}

std::size_t kernels_for_ten_thousand_row_counts(const ops::LinearFamily& family, const Device& device, bool fp8) {
  std::set<std::string> texts;
  for (std::int64_t rows = 1; rows <= 10000; rows = ops::row_bucket(rows) + 1) {
    const bool rounds = fp8 && rows > 64 && device.features.has(Feature::fp8_tensor_cores);
    LinearProblem problem = product(ops::row_bucket(rows), {kFp16}, fp8 ? kBlocks : OperandLayout{kFp16}, rounds);
    problem.out = kFp16;
    const auto candidates = std::get<0>(family.offer(problem, device));
    const auto best = std::ranges::min(candidates, {}, [](const auto& each) { return each->summary().estimated_us; });
    for (const jit::Source& source : best->sources()) texts.insert(source.text);
  }
  return texts.size();
}

TEST(ImageCount, TenThousandRowCountsNeedFewKernels) {
  for (const bool fp8 : {false, true}) {
    EXPECT_LT(kernels_for_ten_thousand_row_counts(ops::wgmma_linear(), hopper(), fp8), 20);
    for (const char* gpu : {"t4", "a100", "l4"}) {
      EXPECT_LE(kernels_for_ten_thousand_row_counts(ops::mma_linear(), Device::named(gpu), fp8), 10) << gpu;
    }
  }
}

}  // namespace
}  // namespace warpfit::testing
