#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ops/attention/compiled/params.hpp"
#include "ops/attention/simt/candidate.hpp"
#include "plan/cost.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace simt {

Programs::Programs(const AttentionProblem& problem) {
  if (problem.mask_mod) mask_.emplace(*problem.mask_mod, Goal::mask);
  if (!problem.score_mod) return;
  score_.emplace(*problem.score_mod, problem.gradients ? Goal::score_and_slope : Goal::score);
  if (problem.gradients && problem.gradients->captured) trainer_.emplace(*problem.score_mod, Goal::captured_gradients);
}

int Programs::registers() const {
  const auto of = [](const std::optional<Program>& program) { return program ? program->registers() : 0; };
  return std::max({of(score_), of(mask_), of(trainer_)});
}

std::int64_t Programs::size() const {
  const auto of = [](const std::optional<Program>& program) { return program ? program->size() : 0; };
  return static_cast<std::int64_t>(of(score_) + of(mask_) + of(trainer_));
}

kernels::Instruction* Programs::take_room(Arena& arena) const {
  return static_cast<kernels::Instruction*>(arena.take_bytes(size() * std::int64_t{sizeof(kernels::Instruction)}));
}

void Programs::upload(const AttentionCall& call, std::span<const std::int64_t> first_sums, kernels::Instruction* room,
                      Params& params, const jit::Kernel& kernel, Stream stream) const {
  std::vector<kernels::Instruction> all;
  const auto append = [&](const std::optional<Program>& program, const expr::Function* function) {
    const kernels::Instruction* start = program ? room + all.size() : nullptr;
    if (program) program->append_to(all, *function, first_sums);
    return start;
  };
  params.score_mod = append(score_, call.score_mod);
  params.mask_mod = append(mask_, call.mask_mod);
  params.trainer = append(trainer_, call.score_mod);
  for (std::int64_t done = 0; done < std::ssize(all); done += kThreads) {
    kernels::simt::UploadParams piece{
        .to = room + done, .count = static_cast<int>(std::min<std::int64_t>(kThreads, std::ssize(all) - done))};
    std::copy_n(all.begin() + done, piece.count, piece.instructions);
    kernel.launch({.threads = kThreads}, &piece, stream);
  }
}

double estimate_us(const AttentionProblem& problem, const Programs& programs, const Device& device, PairWork work,
                   double fill, int launches) {
  // In multiply-adds' time.
  constexpr double kSoftmax = 20;
  constexpr double kOption = 60;
  constexpr double kInstruction = 40;
  const kernels::Variant variant = variant_of(problem);
  const double options = (variant.modifies() ? kOption : 0) + (problem.mask == MaskKind::boolean ? kOption : 0) +
                         (variant.dropout ? 2 * kOption : 0) + (kInstruction * static_cast<double>(programs.size()));
  const std::int64_t least =
      problem.gradients ? (3 * problem.head_size) + (2 * problem.value_size) : problem.head_size + problem.value_size;
  const double excess = (work.products + (work.scorings * (kSoftmax + options))) / static_cast<double>(least);
  const double slowing = is_packed(problem) ? 1 : 2;
  return planning::roofline_us(device, {.bytes = bytes_of(problem),
                                        .flops = problem.empty ? 0 : flops_of(problem) * excess,
                                        .bandwidth_share = 0.5 / slowing,
                                        .compute_share = 0.6 * fill / slowing,
                                        .launches = launches + (programs.size() > 0 ? 1 : 0)});
}

planning::Summary summary_of(const AttentionProblem& problem, std::string config, double estimated_us,
                             int thread_rows) {
  if (is_packed(problem)) config += ", vector loads";
  planning::Summary summary{std::move(config), estimated_us, kernels::simt::shared_bytes(thread_rows), kThreads};
  summary.notes.emplace_back(problem.k.dtype == DType::e4m3
                                 ? "FP8 is emulated: decoded in software, multiplied in fp32 on CUDA cores"
                                 : "multiplied in fp32 on CUDA cores");
  if (problem.score_mod || problem.mask_mod) summary.notes.emplace_back("score and mask functions are interpreted");
  return summary;
}

std::vector<jit::Kernel> load_entries(std::initializer_list<std::string_view> entries, int ordinal) {
  std::vector<jit::Kernel> kernels;
  for (const std::string_view entry : entries) kernels.push_back(jit::Kernel::built_in("attention", entry, ordinal));
  return kernels;
}

bool is_packed(const AttentionProblem& problem) {
  constexpr int kQuad = 4;
  const auto fits = [&](const Layout& layout) {
    return layout.dtype == problem.q.dtype && layout.order == Order::row_major &&
           layout.alignment >= kQuad * size_of(layout.dtype);
  };
  return problem.q.dtype != DType::e4m3 && problem.head_size % kQuad == 0 && problem.value_size % kQuad == 0 &&
         fits(problem.q) && fits(problem.k) && fits(problem.v) && (!problem.gradients || fits(problem.gradients->out));
}

Params common_params(const AttentionCall& call, bool packed) {
  return {.call = params_of(call), .boolean_mask = call.mask && call.mask->dtype == DType::boolean, .packed = packed};
}

unsigned blocks_of(std::initializer_list<std::int64_t> counts) {
  double blocks = 1;
  for (const std::int64_t count : counts) blocks *= static_cast<double>(count);
  if (blocks > kLargestSize) {
    throw Error(ErrorKind::unsupported,
                fmt::format("it needs {} thread blocks; a grid holds {}", blocks, kLargestSize));
  }
  return static_cast<unsigned>(blocks);
}

}  // namespace simt

namespace {

AttentionOffer offer(const AttentionProblem& problem, const Device& device) {
  const simt::Programs programs(problem);
  if (programs.registers() > kernels::kRegisters) {
    return hardware::Refusal{fmt::format("a function keeps {} values at once, and its interpreter holds {}",
                                         programs.registers(), kernels::kRegisters),
                             "use fp16 or bf16, for which functions are compiled, or a shorter function"};
  }
  using Candidates = planning::Candidates<AttentionCall>;
  if (problem.gradients) return Candidates{simt::backward_candidate(problem, programs, device)};
  return Candidates{simt::forward_candidate(problem, programs, device, kernels::simt::kManyRows),
                    simt::forward_candidate(problem, programs, device, kernels::simt::kFewRows)};
}

}  // namespace

AttentionFamily simt_attention() { return {"simt", planning::Origin::built_in, {}, offer}; }

}  // namespace warpfit::ops
