#include <gtest/gtest.h>

#include <limits>
#include <vector>

#include "kernels/kernel_set.hpp"
#include "ops/attention/describe.hpp"
#include "ops/attention/families.hpp"

namespace warpfit::testing {
namespace {

using ops::AttentionProblem;
using AttentionKernels = KernelSet<AttentionProblem, ops::AttentionCall>;

/// The quickest tiles use every register, and a few spilled ones cost less than a smaller tile.
constexpr int kMostStackBytes = 64;

AttentionProblem causal(DType dtype, std::int64_t head_size, bool backward = false) {
  return ops::problem_of(ops::AttentionShape{.batch = 2,
                                             .heads = 32,
                                             .kv_heads = 8,
                                             .seq = 4096,
                                             .head_dim = head_size,
                                             .dtype = dtype,
                                             .causal = true,
                                             .backward = backward});
}

AttentionProblem decoding(AttentionProblem problem, std::int64_t page_size) {
  problem.q_length = 1;
  problem.kv_lengths = true;
  problem.page_size = page_size;
  return problem;
}

/// Documents and ALiBi.
AttentionProblem flex(bool backward, DType dtype) {
  using namespace expr;
  static const std::array<std::int32_t, 1> ids{};
  const Captured document(Array::contiguous(ids.data(), Element::int32, {1}));
  return ops::problem_of(ops::AttentionShape{.batch = 2,
                                             .heads = 32,
                                             .seq = 4096,
                                             .head_dim = 128,
                                             .dtype = dtype,
                                             .backward = backward,
                                             .score_mod = score() + (key() - query()) * exp2(-(head() + 1) / 4),
                                             .mask_mod = key() <= query() && document(key()) == document(query())});
}

/// Those whose speed is measured.
std::vector<AttentionProblem> usual_problems(DType dtype) {
  std::vector problems{causal(DType::e4m3, 128), decoding(causal(dtype, 128), 0), decoding(causal(dtype, 128), 16)};
  for (const bool backward : {false, true}) {
    for (const std::int64_t head_size : {64, 128}) problems.push_back(causal(dtype, head_size, backward));
    problems.emplace_back(causal(dtype, 256, backward)).softcap = true;
    problems.push_back(flex(backward, dtype));
  }
  return problems;
}

/// Every width with no option, and each option at a usual width.
std::vector<AttentionProblem> many_problems(DType dtype) {
  std::vector problems = usual_problems(dtype);
  for (const std::int64_t head_size : {8, 32, 64, 72, 96, 100, 128, 136, 192, 224, 256, 320, 512}) {
    for (const DType stored : {dtype, DType::e4m3}) {
      problems.insert(problems.end(), {causal(stored, head_size), decoding(causal(stored, head_size), 16)});
    }
    problems.push_back(causal(dtype, head_size, true));
  }
  for (const bool backward : {false, true}) {
    const auto add = [&]() -> AttentionProblem& { return problems.emplace_back(causal(dtype, 128, backward)); };
    for (const auto option : {&AttentionProblem::packed, &AttentionProblem::alibi, &AttentionProblem::sinks,
                              &AttentionProblem::dropout, &AttentionProblem::blocks}) {
      add().*option = true;
    }
    add().mask = ops::MaskKind::boolean;
    add().head_size = 192;
  }
  problems.emplace_back(causal(dtype, 128, true)).gradients->deterministic = true;
  return problems;
}

DType dtype_for(const Device& gpu) { return gpu.features.has(Feature::bf16_tensor_cores) ? DType::bf16 : DType::fp16; }

void compile(const ops::AttentionFamily& family, const Device& gpu, const std::vector<AttentionProblem>& problems,
             std::size_t best, int most_stack_bytes = kMostStackBytes) {
  AttentionKernels kernels(family, gpu);
  for (const AttentionProblem& problem : problems) kernels.add_best(problem, best);
  kernels.expect_clean(most_stack_bytes);
}

TEST_F(Images, TheUsualAttentionCompilesCleanly) {
  std::vector plain = usual_problems(DType::bf16);
  std::erase_if(plain, [](const AttentionProblem& it) { return it.score_mod || it.kv_lengths; });
  compile(ops::wgmma_attention(), hopper(), plain, 1, 0);
  compile(ops::wgmma_attention(), hopper(), {flex(false, DType::bf16), flex(true, DType::bf16)}, 1);
  for (const Device& gpu : {Device::named("t4"), Device::named("a100")}) {
    compile(ops::mma_attention(), gpu, usual_problems(dtype_for(gpu)), 1);
  }
  compile(ops::mma_attention(), Device::named("l4"), {causal(DType::e4m3, 128)}, 1);
  compile(ops::mma_attention(), Device::named("v100"), {flex(false, DType::fp16), flex(true, DType::fp16)}, 1);
}

TEST_F(Images, AttentionWithoutATileMapCompilesCleanly) {
  AttentionKernels on_hopper(ops::wgmma_attention(), hopper());
  AttentionKernels on_turing(ops::mma_attention(), Device::named("t4"));
  for (const bool backward : {false, true}) {
    AttentionProblem problem = causal(DType::fp16, 64, backward);
    problem.q_length = problem.kv_length = 128;
    problem.mask = ops::MaskKind::boolean;
    on_hopper.add(problem, "^(128x|dQKV).*no tile map");
    on_turing.add(problem, "no tile map");
  }
  on_hopper.expect_clean(kMostStackBytes);
  on_turing.expect_clean(kMostStackBytes);
}

// The time that ptxas takes grows with the square of the branches, and a function is repeated for every pair.
TEST_F(Images, AScoreFunctionAddsFewBranches) {
  using namespace expr;
  const auto branches_with = [](const Expr& score_mod) {
    const AttentionProblem problem = ops::problem_of(ops::AttentionShape{
        .heads = 4, .seq = 512, .head_dim = 64, .dtype = DType::fp16, .backward = true, .score_mod = score_mod});
    const ops::AttentionFamily family = ops::wgmma_attention();
    const ops::AttentionOffer offer = family.offer(problem, hopper());
    const std::regex branch(R"(\bbra\b)");
    std::ptrdiff_t count = 0;
    for (const jit::Source& source : std::get<0>(offer).front()->sources()) {
      const std::string ptx = jit::compile(source, target_of(family, hopper())).ptx;
      count += std::distance(std::sregex_iterator(ptx.begin(), ptx.end(), branch), {});
    }
    return count;
  };
  static const std::array<float, 32> values{};
  static std::array<float, 32> gradients{};
  Array table = Array::contiguous(values.data(), Element::fp32, {32});
  table.gradient = gradients.data();
  const Expr distance = query() - key();
  const Expr bucket = cast(log(abs(distance) / scalar(8)), Type::integer) + (distance % scalar(-3));
  EXPECT_LT(branches_with(fmod(score(), scalar(1.5)) + Captured(table)(bucket)), branches_with(score() * 2) + 64);
}

// Too slow for CI. Run it after changing a kernel, with --gtest_also_run_disabled_tests.
TEST_F(Images, DISABLED_EveryAttentionTileCompilesCleanly) {
  constexpr std::size_t kAll = std::numeric_limits<std::size_t>::max();
  compile(ops::wgmma_attention(), hopper(), many_problems(DType::bf16), kAll);
  for (const char* name : {"v100", "t4", "a100", "l4", "h100", "rtx5090"}) {
    const Device gpu = Device::named(name);
    compile(ops::mma_attention(), gpu, many_problems(dtype_for(gpu)), kAll);
  }
}

TEST(AttentionFit, EveryCandidateFitsItsGpuAndEachProblemHasOneOnTensorCores) {
  for (const Device& gpu : Device::catalogue()) {
    if (!gpu.features.has(Feature::fp16_tensor_cores)) continue;
    for (const AttentionProblem& problem : many_problems(dtype_for(gpu))) {
      SCOPED_TRACE(gpu.name + (problem.gradients ? ", backward, " : ", ") + in_words(problem));
      int offered = 0;
      for (const ops::AttentionFamily& family : {ops::wgmma_attention(), ops::mma_attention()}) {
        if (!family.needs.without(gpu.features).empty()) continue;
        const ops::AttentionOffer offer = family.offer(problem, gpu);
        if (offer.index() != 0) continue;
        for (const auto& candidate : std::get<0>(offer)) {
          const planning::Summary summary = candidate->summary();
          EXPECT_LE(summary.shared_bytes, gpu.shared_bytes_per_block) << summary.config;
          EXPECT_LE(summary.threads, std::min(1024, gpu.threads_per_sm)) << summary.config;
          EXPECT_GT(summary.estimated_us, 0) << summary.config;
          ++offered;
        }
      }
      EXPECT_GT(offered, 0);
    }
  }
}

TEST(ImageCount, TenThousandLengthsNeedFewAttentionKernels) {
  const auto count = [](const ops::AttentionFamily& family, const Device& gpu, bool backward) {
    AttentionKernels kernels(family, gpu);
    AttentionProblem problem = causal(DType::fp16, 128, backward);
    for (std::int64_t length = 1; length <= 10000; length = ops::size_bucket(length) + 1) {
      problem.q_length = problem.kv_length = ops::size_bucket(length);
      kernels.add_best(problem);
    }
    return kernels.size();
  };
  for (const bool backward : {false, true}) {
    EXPECT_LE(count(ops::wgmma_attention(), hopper(), backward), 12);
    for (const char* gpu : {"t4", "a100", "l4"}) {
      EXPECT_LE(count(ops::mma_attention(), Device::named(gpu), backward), 12) << gpu;
    }
  }
}

}  // namespace
}  // namespace warpfit::testing
