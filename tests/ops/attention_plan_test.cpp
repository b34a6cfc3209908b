#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "cli/commands.hpp"
#include "hardware/process.hpp"
#include "ops/attention/cudnn/patterns.hpp"
#include "ops/attention/describe.hpp"
#include "ops/attention/families.hpp"
#include "plan/plan.hpp"
#include "support/tensors.hpp"
#include "warpfit/warpfit.hpp"

#if __has_include(<cudnn_graph.h>)
#include <cudnn_graph.h>
#endif

namespace warpfit::ops {
namespace {

using ::testing::HasSubstr;

TEST(AttentionPlan, RunsOtherLengthsButNotOtherOptions) {
  std::vector<float> ones(4096, 1);
  std::vector<float> out(4096);
  std::vector<float> lse(512);
  const auto args_for = [&](std::int64_t length) {
    const Tensor input = Tensor::contiguous(ones.data(), DType::fp32, {1, 2, length, 8});
    return AttentionArgs{input, input, input, Tensor::contiguous(out.data(), DType::fp32, {1, 2, length, 8}),
                         Tensor::contiguous(lse.data(), DType::fp32, {1, 2, length})};
  };
  const AttentionPlan made = plan(args_for(5), Device::at(kHost));
  AttentionArgs args = args_for(200);
  ASSERT_TRUE(made.accepts(args));
  made.run(args, nullptr);
  EXPECT_FLOAT_EQ(out[3199], 1);

  const AttentionGradArgs gradients{.forward = args, .grad_out = args.q};
  EXPECT_FALSE(made.accepts(gradients));
  EXPECT_TRUE(all_plans(gradients, Device::at(kHost)).at(0).accepts(gradients));
  args.options.softcap = 30;
  EXPECT_FALSE(made.accepts(args));
  EXPECT_THAT([&] { made.run(args, nullptr); },
              ::testing::ThrowsMessage<Error>(HasSubstr("softcap; the plan expects")));
  EXPECT_THROW(plan(args, Device::named("t4")).run(args, nullptr), Error);
}

AttentionProblem usual(bool backward = false) {
  return problem_of(AttentionShape{
      .batch = 4, .heads = 32, .kv_heads = 8, .seq = 4096, .head_dim = 128, .causal = true, .backward = backward});
}

planning::Request request_for(const AttentionProblem& problem, const char* gpu) {
  return attention_request(problem, Device::named(gpu), {.nvrtc = Version{13, 0}});
}

Decision decision_for(const AttentionProblem& problem, const char* gpu) {
  return planning::Plan::best(request_for(problem, gpu))->decision();
}

TEST(AttentionRanking, OnHopperOurFamiliesCompeteByEstimateAheadOfCudnn) {
  AttentionProblem decoding = usual();
  decoding.q_length = 1;
  for (const AttentionProblem& problem : {usual(), usual(true), decoding}) {
    std::vector<planning::Option> options = planning::rank(request_for(problem, "h100")).options;
    const auto is_compiled = [](const planning::Option& it) { return it.choice.image == ImageKind::compiled; };
    EXPECT_TRUE(std::ranges::is_partitioned(options, is_compiled));
    std::erase_if(options, std::not_fn(is_compiled));
    EXPECT_TRUE(std::ranges::is_sorted(options, {}, [](const planning::Option& it) { return it.choice.estimated_us; }));
    EXPECT_GT(std::ranges::count(options, "mma", [](const planning::Option& it) { return it.choice.family; }), 0);
  }
  EXPECT_EQ(decision_for(decoding, "h100").chosen->family, "mma");
}

TEST(AttentionRanking, TuningCanPutCudnnFirst) {
  planning::Request request = request_for(usual(), "h100");
  for (const planning::Option& option : planning::rank(request).options) {
    request.measured.push_back(
        {option.choice.family, option.choice.config, option.choice.family == "cudnn" ? 1.0 : 2.0});
  }
  EXPECT_EQ(planning::Plan::best(request)->decision().chosen->family, "cudnn");
}

TEST(AttentionRanking, ElsewhereCudnnGoesFirstIfItCoversTheCall) {
  for (const char* gpu : {"a100", "l4", "b200", "rtx5090"}) {
    for (const bool backward : {false, true}) {
      EXPECT_THAT(decision_for(usual(backward), gpu).explanation(),
                  ::testing::AllOf(HasSubstr("runs on cudnn"), HasSubstr("our runner-up is mma")));
    }
  }
}

TEST(AttentionRanking, CudnnLeavesUsWhatItWouldDoDifferentlyOrSlowly) {
  const auto expect_refusal = [](const auto& change, const char* reason) {
    AttentionProblem problem = usual(true);
    change(problem);
    const Decision decision = decision_for(problem, "a100");
    EXPECT_THAT(std::ranges::find(decision.rejected, "cudnn", &Rejection::family)->reason, HasSubstr(reason));
    EXPECT_TRUE(decision.chosen) << reason;
  };
  expect_refusal([](AttentionProblem& it) { it.dropout = true; }, "other pairs");
  expect_refusal([](AttentionProblem& it) { it.softcap = true; }, "soft cap");
  expect_refusal([](AttentionProblem& it) { it.gradients->deterministic = true; }, "deterministic");
  expect_refusal([](AttentionProblem& it) { it.q_length = 1; }, "decoding");
  expect_refusal([](AttentionProblem& it) { it.kv_length = 64; }, "more queries than keys");
  expect_refusal([](AttentionProblem& it) { it.v.alignment = 2; }, "2-byte aligned");
  expect_refusal([](AttentionProblem& it) { it.head_size = 256; }, "up to 128");
}

class GpuCudnn : public ::testing::Test {
 protected:
  void SetUp() override {
    const Only only({"cudnn"});
    if (!planning::Plan::best(attention_request(usual(), Device::current(), {}))->decision().chosen) {
      GTEST_SKIP() << "no GPU that runs cuDNN's attention";
    }
    try {
      std::ignore = cudnn::loaded_version();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }
};

TEST_F(GpuCudnn, AgreesWithTheReferenceInBothDirections) {
  const Only only({"cudnn"});
  for (AttentionShape shape : {AttentionShape{2, 6, 2, 201, 384, 64, DType::fp16, true},
                               AttentionShape{1, 2, 2, 256, 256, 120, DType::bf16, false, {70, 9}}}) {
    for (const bool backward : {false, true}) {
      shape.backward = backward;
      const cli::Answer answer = cli::run(shape, {});
      EXPECT_TRUE(answer.fine) << answer.text;
    }
  }
}

TEST_F(GpuCudnn, GivesWayWhenLengthsKeepChanging) {
  testing::in_fresh_process([] {
    const Only only({"cudnn", "simt"});
    constexpr std::int64_t kLongest = 128;
    const testing::Memory memory(std::size_t{4} << 20, 0);
    reset_report();
    for (std::int64_t length = kLongest; length > kLongest - 20; --length) {
      const auto tensor = [&](int place) {
        return Tensor::contiguous(memory.data() + (place << 20), DType::fp16, {1, 2, length, 64}, 0);
      };
      attention({tensor(0), tensor(1), tensor(2), tensor(3)});
    }
    const std::vector<ReportEntry> entries = report();
    ASSERT_EQ(entries.size(), 2);
    EXPECT_EQ(entries[0].decision.chosen->family, "cudnn");
    EXPECT_EQ(entries[0].calls, 9);
    EXPECT_THAT(entries[1].decision.explanation(), HasSubstr("sizes that keep changing"));
  });
}

TEST(Cudnn, AcceptsEachOperationOfOurGraphs) {
  try {
    std::ignore = cudnn::loaded_version();
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
  cudnn::Signature signature{.type = cudnn::CUDNN_DATA_HALF, .left = 20, .right = 3};
  for (std::size_t index = 0; index < signature.shapes.size(); ++index) {
    using namespace cudnn::slot;
    const bool of_keys = index == k || index == v || index == grad_k || index == grad_v;
    signature.shapes.at(index) = {2, of_keys ? 2 : 8, of_keys ? 300 : 200, 64};
    signature.strides.at(index) = cudnn::Form::dense(signature.shapes.at(index)).strides;
  }
  for (const bool backward : {false, true}) {
    signature.backward = backward;
    EXPECT_NO_THROW(std::ignore = cudnn::attention_graph(signature));
  }
  signature.shapes[cudnn::slot::k][3] = 32;
  EXPECT_THROW(std::ignore = cudnn::attention_graph(signature), Error);
}

TEST(Cudnn, OurConstantsAreThoseOfItsHeader) {
#if CUDNN_MAJOR == 9
#define WARPFIT_COMPARE(name, value) EXPECT_EQ(cudnn::name, ::name);
  WARPFIT_CUDNN_CONSTANTS(WARPFIT_COMPARE)
#undef WARPFIT_COMPARE
#else
  GTEST_SKIP() << "the CUDA headers do not include cuDNN 9's";
#endif
}

}  // namespace
}  // namespace warpfit::ops
