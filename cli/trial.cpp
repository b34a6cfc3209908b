#include "cli/trial.hpp"

#include <fmt/format.h>

#include <chrono>
#include <functional>
#include <vector>

#include "cli/table.hpp"
#include "ops/attention/families.hpp"
#include "ops/attention/sample/sample.hpp"
#include "ops/linear/grouped_arguments.hpp"
#include "ops/linear/sample.hpp"
#include "ops/linear/work.hpp"
#include "ops/moe/arguments.hpp"
#include "ops/moe/sample.hpp"
#include "plan/plan.hpp"
#include "plan/private_stream.hpp"
#include "plan/timing.hpp"
#include "warpfit/error.hpp"
#include "warpfit/report.hpp"

namespace warpfit::cli {
namespace {

constexpr double kMostBytes = 4 * 0x1p30;
constexpr double kLongestCallUs = 10e6;
/// Of the reference: a tenth of a second's work.
constexpr std::int64_t kMostProducts = std::int64_t{1} << 24;
constexpr std::int64_t kMostAttentionProducts = std::int64_t{1} << 29;

double bytes_in(const Operand& operand) {
  const Tensor& values = operand.index() == 0 ? std::get<Tensor>(operand) : std::get<Quantized>(operand).data;
  double bytes = size_of(values.dtype);
  for (const std::int64_t size : ops::shape_of(values)) bytes *= static_cast<double>(size);
  return bytes;
}

void refuse_too_much_memory(const std::string& call, double bytes) {
  if (bytes <= kMostBytes) return;
  throw Error(ErrorKind::bad_value, fmt::format("the tensors of {} take {}; run allows at most {}, explain any size",
                                                call, bytes_in_words(bytes), bytes_in_words(kMostBytes)));
}

void require_timely(const std::string& call, const Decision& decision) {
  if (!decision.chosen) throw Error(ErrorKind::unsupported, decision.explanation());
  if (decision.chosen->estimated_us <= kLongestCallUs) return;
  throw Error(ErrorKind::bad_value, fmt::format("{} would take about {} on {}; run allows at most {} a call", call,
                                                time_in_words(decision.chosen->estimated_us), decision.device.name,
                                                time_in_words(kLongestCallUs)));
}

/// The last plan to be used for the first time is the one that the others gave way to.
Decision what_ran(const std::string& op) {
  std::vector<ReportEntry> entries = report();
  std::erase_if(entries, [&](const ReportEntry& entry) { return entry.decision.op != op; });
  return entries.back().decision;
}

/// Slow calls are timed less often.
double median_us(const std::function<double()>& time_us) {
  constexpr std::size_t kMostTimes = 15;
  constexpr double kBudgetUs = 2e5;
  std::vector<double> times;
  for (double spent = 0; times.size() < kMostTimes && spent < kBudgetUs;) spent += times.emplace_back(time_us());
  return planning::median_of(times);
}

double warm_call_us(const std::function<void(int turn)>& launch, int turns, const Decision& decision, Stream stream) {
  if (!decision.device.is_cpu()) {
    const planning::Replay replay(stream, turns, decision.chosen->estimated_us, launch);
    return median_us([&] { return replay.time_us(); });
  }
  return median_us([&] {
    const auto start = std::chrono::steady_clock::now();
    launch(0);
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  });
}

template <class Sample, class Call, class Run>
Trial check_and_time(const Decision& planned, ops::SampleMemory& memory, const Sample& sample, const Call& checked,
                     std::size_t workspace_bytes, const Run& run) {
  const std::span<std::byte> workspace = memory.allocate(workspace_bytes);
  memory.fill_with_nan(workspace);
  sample.clear_outputs();
  reset_report();
  run(checked, workspace);
  Trial trial{.decision = what_ran(planned.op), .accuracy = sample.accuracy()};
  const auto launch = [&](int turn) { run(sample.call(turn), workspace); };
  trial.time_us = warm_call_us(launch, sample.turns(), trial.decision, memory.stream());
  return trial;
}

double output_bytes(const LinearArgs& args) { return bytes_in(args.out) * (args.residual ? 2 : 1); }
double output_bytes(const GroupedLinearArgs& args) { return bytes_in(args.out); }

template <class Calls, class ProductShape>
Trial try_product(const ProductShape& shape, const Venue& venue) {
  const auto args = ops::args_for(shape);
  refuse_too_much_memory(ops::in_words(shape), bytes_in(args.x) + bytes_in(args.weight) + output_bytes(args));
  const Calls calls(args, ops::Purpose::plan);
  const ops::LinearCall described = calls.product(0, calls.quantizes_input(venue.planned));
  ops::LinearProblem problem = problem_of(described);
  const auto chosen = planning::Plan::best(ops::linear_request(problem, venue.planned, Toolchain::installed()));
  require_timely(ops::in_words(shape), chosen->decision());
  problem.m = described.out.rows;
  problem.group_rows = described.expected_rows;

  const planning::PrivateStream stream(venue.ordinal, venue.planned.sms);
  ops::SampleMemory memory(venue.ordinal, stream.get());
  const ops::LinearSample sample(memory, problem, {.products = kMostProducts, .rotates_weight = true});
  const ops::LinearCall checked = sample.call(0);
  return check_and_time(chosen->decision(), memory, sample, checked, chosen->workspace_bytes(checked),
                        [&](const ops::LinearCall& call, std::span<std::byte> workspace) {
                          chosen->run(call, {workspace.data(), workspace.size()}, stream.get());
                        });
}

}  // namespace

Trial try_out(const ops::LinearShape& shape, const Venue& venue) { return try_product<ops::LinearCalls>(shape, venue); }

Trial try_out(const ops::GroupedShape& shape, const Venue& venue) {
  return try_product<ops::GroupedCalls>(shape, venue);
}

Trial try_out(const ops::MoeShape& shape, const Venue& venue) {
  const MoeArgs args = ops::args_for(shape);
  const double id_bytes = ops::MoeSample::turns() * bytes_in(args.expert_ids);
  refuse_too_much_memory(ops::in_words(shape),
                         (2 * bytes_in(args.x)) + id_bytes + bytes_in(args.gate_up) + bytes_in(args.down));
  const ops::LinearProblem gate_up = ops::problems_of(args, venue.planned).front();
  const auto first = planning::Plan::best(ops::linear_request(gate_up, venue.planned, Toolchain::installed()));
  require_timely(ops::in_words(shape), first->decision());

  const planning::PrivateStream stream(venue.ordinal, venue.planned.sms);
  ops::SampleMemory memory(venue.ordinal, stream.get());
  const ops::MoeSample sample(memory, shape, venue.planned, kMostProducts * 8);
  return check_and_time(first->decision(), memory, sample, sample.call(0), 0,
                        [&](const MoeArgs& call, std::span<std::byte> /*workspace*/) { moe(call, stream.get()); });
}

Trial try_out(const ops::AttentionShape& shape, const Venue& venue) {
  ops::AttentionProblem problem = ops::problem_of(shape);
  const auto chosen = planning::Plan::best(ops::attention_request(problem, venue.planned, Toolchain::installed()));
  problem.batch = shape.batch.value_or(1);
  problem.q_length = shape.seq.value_or(0);
  problem.kv_length = shape.kv_seq.value_or(problem.q_length);
  refuse_too_much_memory(ops::in_words(shape), ops::bytes_of(problem));
  require_timely(ops::in_words(shape), chosen->decision());

  const planning::PrivateStream stream(venue.ordinal, venue.planned.sms);
  ops::SampleMemory memory(venue.ordinal, stream.get());
  const Window window{shape.window.left, shape.causal ? 0 : shape.window.right};
  const ops::AttentionSample sample(memory, problem, {.products = kMostAttentionProducts, .rotates_keys = true},
                                    window);
  const ops::AttentionCall& checked = sample.checked_call();
  return check_and_time(chosen->decision(), memory, sample, checked, chosen->workspace_bytes(checked),
                        [&](const ops::AttentionCall& call, std::span<std::byte> workspace) {
                          chosen->run(call, {workspace.data(), workspace.size()}, stream.get());
                        });
}

}  // namespace warpfit::cli
