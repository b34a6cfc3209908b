// What Python's tests of the norms and the rotation cannot reach: samples, saved work, images, and calls in place.
#include "warpfit/norm.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <tuple>

#include "hardware/driver.hpp"
#include "kernels/kernel_set.hpp"
#include "ops/altered.hpp"
#include "ops/linear/rotation.hpp"
#include "ops/linear/sample.hpp"
#include "ops/linear/work.hpp"
#include "ops/norm/problem.hpp"
#include "ops/rotary/problem.hpp"
#include "plan/plan.hpp"
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

using namespace ops;
using namespace norm_slot;
using planning::SampleSize;

constexpr Layout kBf16{DType::bf16, Order::row_major, 16};
constexpr Layout kFp32{DType::fp32, Order::row_major, 16};
constexpr Layout kScattered{DType::fp16, Order::strided, 2};
constexpr std::array kKinds{NormKind::rms, NormKind::layer, NormKind::rms_backward, NormKind::layer_backward};

NormProblem with_every_option(NormKind kind, std::int64_t columns, Layout x) {
  NormProblem problem{kind, 32, columns};
  problem.at[kX] = problem.at[kOut] = x;
  problem.at[kWeight] = kBf16;
  if (is_backward(kind)) {
    problem.at[kGradOut] = problem.at[kGradSum] = x;
    problem.at[kWeightTotals] = problem.at[kBiasTotals] = kFp32;
  } else {
    problem.at[kResidual] = problem.at[kSum] = x;
    problem.at[kBias] = kFp32;
  }
  return problem;
}

LinearProblem rotated(std::int64_t rows, std::int64_t head_size, std::optional<Layout> bias = {}) {
  return {.m = rows,
          .n = 2304,
          .k = 768,
          .x = {kBf16},
          .weight = {kBf16},
          .out = kBf16,
          .bias = bias,
          .rotation = RotationProblem{1536, head_size, kFp32}};
}

TEST(NormSample, PassesTheRightResultAndNoOther) {
  const auto cpu = norm_families().back();
  for (const NormKind kind : kKinds) {
    for (const auto& [columns, x] : {std::pair{768, kBf16}, {21, kScattered}, {20000, kFp32}}) {
      const NormProblem problem = with_every_option(kind, columns, x);
      const auto sample = norm_sample(problem, columns == 21 ? SampleSize::full : SampleSize::probe, kHost, nullptr);
      const auto fault_after = [&](const std::function<void(NormCall&)>& change) {
        return sample->fault_of(Altered<NormCall>(cpu, problem, change), {});
      };
      EXPECT_EQ(fault_after({}), std::nullopt);
      EXPECT_NE(fault_after([](NormCall& call) { call.eps = 0; }), std::nullopt);
      EXPECT_NE(fault_after([](NormCall& call) { call.weight_offset = 0; }), std::nullopt);
      EXPECT_NE(fault_after([](NormCall& call) { --call.teams; }), std::nullopt);
    }
  }
}

TEST(RotarySample, PassesTheRightResultAndNoOther) {
  const auto cpu = rotary_families().back();
  for (const RotaryProblem& problem : {RotaryProblem{16, 5, 96, 32, kBf16, kFp32, false, true},
                                       RotaryProblem{8, 1, 1001, 333, kScattered, kScattered, true, false}}) {
    for (const SampleSize size : {SampleSize::probe, SampleSize::full}) {
      const auto sample = rotary_sample(problem, size, kHost, nullptr);
      EXPECT_EQ(sample->fault_of(Altered<RotaryCall>(cpu, problem, {}), {}), std::nullopt);
      const auto turn_back = [](RotaryCall& call) { call.params.sine_sign = -1; };
      EXPECT_NE(sample->fault_of(Altered<RotaryCall>(cpu, problem, turn_back), {}), std::nullopt);
    }
  }
}

TEST(RotatedLinearSample, PassesTheRightResultAndNoOther) {
  const LinearFamily cpu = with_rotation<cpu_linear>();
  const LinearProblem problem = rotated(8, 48, kFp32);
  const auto sample = linear_sample(problem, SampleSize::probe, kHost, nullptr);
  EXPECT_EQ(sample->fault_of(Altered<LinearCall>(cpu, problem, {}), {}), std::nullopt);
  const auto stop_early = [](LinearCall& call) { call.rotation->columns -= 48; };
  EXPECT_NE(sample->fault_of(Altered<LinearCall>(cpu, problem, stop_early), {}), std::nullopt);
}

TEST(NormWork, IsReadBackAsTheSameProblem) {
  const Device& cpu = Device::at(kHost);
  const auto expect_same = [&](const planning::Request& request, decltype(&read_norm_job) read) {
    WorkFields fields = WorkFields::reading(request.work);
    const planning::Request again = read(fields, cpu)(cpu, {}, ops::Sizes::given).front();
    EXPECT_EQ(std::tie(again.op, again.problem, again.work), std::tie(request.op, request.problem, request.work));
  };
  for (const NormKind kind : kKinds) {
    expect_same(norm_request(with_every_option(kind, 21, kScattered), cpu, {}), read_norm_job);
  }
  expect_same(rotary_request({16, 5, 96, 32, kBf16, kScattered, true, true}, cpu, {}), read_rotary_job);
  expect_same(linear_request(rotated(8, 64), cpu, {}), read_linear_job);
}

TEST(Norm, WorksInPlaceOnRowsThatDoNotFold) {
  std::vector<float> x{1, 1, 2, 2, 3, 3, 4, 4};
  std::vector<float> residual{2, 3, 1, 2, 0, 1, -1, 0};
  Tensor swapped = Tensor::contiguous(x.data(), DType::fp32, {2, 2, 2});
  std::swap(swapped.strides[0], swapped.strides[1]);
  Tensor added = swapped;
  added.data = residual.data();
  layer_norm({.x = swapped, .out = swapped, .eps = 0, .residual = added, .sum = added});
  EXPECT_EQ(residual, (std::vector<float>{3, 4, 3, 4, 3, 4, 3, 4}));
  EXPECT_EQ(x, (std::vector<float>{-1, 1, -1, 1, -1, 1, -1, 1}));

  std::vector<float> grad_weight(2);
  layer_norm_backward({.grad_out = added,
                       .x = swapped,
                       .eps = 0,
                       .grad_weight = Tensor::contiguous(grad_weight.data(), DType::fp32, {2})});
  EXPECT_EQ(grad_weight, (std::vector<float>{-12, 16}));

  const auto refuses = [](const NormArgs& args, std::string_view text) {
    return fails_with(ErrorKind::bad_value, text, [&] { rms_norm(args); });
  };
  EXPECT_TRUE(refuses({.x = swapped, .out = swapped, .residual = added}, "both or neither"));
  EXPECT_TRUE(refuses({.x = swapped, .out = added, .residual = added, .sum = added}, "out overlaps sum"));
  EXPECT_TRUE(refuses({.x = swapped, .out = Tensor::contiguous(x.data(), DType::fp32, {2, 2, 2})}, "out overlaps x"));
}

TEST_F(Images, NormsAndRotationsSpillNothing) {
  for (const char* gpu : {"h100", "t4"}) {
    KernelSet norms(norm_families()[1], Device::named(gpu));
    EXPECT_TRUE(norms.add_best(with_every_option(NormKind::layer, 768, kBf16)));
    EXPECT_TRUE(norms.add_best(with_every_option(NormKind::rms_backward, 4096, kBf16)));
    norms.expect_clean();
    KernelSet rotations(rotary_families()[1], Device::named(gpu));
    EXPECT_TRUE(rotations.add_best({16, 5, 96, 32, kBf16, kFp32}));
    rotations.expect_clean();
  }
  KernelSet products(with_rotation<wgmma_linear>(), hopper());
  products.add(rotated(4096, 64, kBf16), "(128x192|64x64), cluster 1x1.*rotating");
  EXPECT_EQ(products.size(), 2);
  products.expect_clean();
}

class EveryRotation : public FamilyTest {};

TEST_P(EveryRotation, PassesItsSample) {
  // With few SMs a block walks several tiles.
  Device planned = gpu();
  planned.sms = 4;
  for (const LinearProblem& problem : {rotated(512, 64, kBf16), rotated(512, 128)}) {
    auto plans = planning::Plan::all(linear_request(problem, planned, Toolchain::installed()));
    std::erase_if(plans, [](const auto& it) { return !it->decision().chosen->config.ends_with("rotating"); });
    ASSERT_FALSE(plans.empty());
    in_parallel(plans, [](const auto& plan) { plan->prepare(); });
    const hardware::ContextGuard context(device());
    const auto sample = linear_sample(problem, SampleSize::full, device(), nullptr);
    for (const auto& plan : plans) {
      EXPECT_EQ(sample->fault_of(plan->configuration(), plan->kernels(device())), std::nullopt)
          << plan->decision().chosen->config;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Family, EveryRotation, ::testing::Values("wgmma"), family_name);

}  // namespace
}  // namespace warpfit::testing
