#include "cli/trial.hpp"

#include <fmt/format.h>

#include <chrono>
#include <functional>
#include <vector>

#include "cli/table.hpp"
#include "ops/attention/families.hpp"
#include "ops/attention/sample/sample.hpp"
#include "ops/linear/arguments.hpp"
#include "ops/linear/sample.hpp"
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

double bytes_in(const LinearArgs& args) {
  const auto bytes_of = [](const Operand& operand) {
    const Tensor& matrix = operand.index() == 0 ? std::get<Tensor>(operand) : std::get<Quantized>(operand).data;
    return static_cast<double>(matrix.shape[0] * matrix.shape[1]) * size_of(matrix.dtype);
  };
  return bytes_of(args.x) + bytes_of(args.weight) + bytes_of(args.out) * (args.residual ? 2 : 1);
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

/// Points the arguments at the sample's tensors.
LinearArgs args_on(const ops::LinearCall& call, LinearArgs args) {
  const auto point = [&](Tensor& tensor, const ops::Matrix& matrix) {
    tensor.data = matrix.data;
    tensor.device = call.device;
    tensor.strides[0] = matrix.row_stride;
    tensor.strides[tensor.rank - 1] = matrix.column_stride;
  };
  point(std::get<Tensor>(args.x), call.x.values);
  point(args.out, call.out);
  if (auto* weight = std::get_if<Quantized>(&args.weight)) {
    point(weight->data, call.weight.values);
    point(weight->scales, call.weight.scales);
  } else {
    point(std::get<Tensor>(args.weight), call.weight.values);
  }
  if (args.bias) point(*args.bias, *call.bias);
  if (args.residual) point(*args.residual, *call.residual);
  return args;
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

}  // namespace

Trial try_out(const ops::LinearShape& shape, const Venue& venue) {
  const LinearArgs args = ops::args_for(shape);
  refuse_too_much_memory(ops::in_words(shape), bytes_in(args));
  const ops::LinearCalls calls(args, ops::Purpose::plan);
  ops::LinearProblem problem = problem_of(calls.product(0, calls.quantizes_input(venue.planned)));
  problem.m = shape.m;
  const LinearPlan chosen = plan(args, venue.planned);
  require_timely(ops::in_words(shape), chosen.decision());

  const planning::PrivateStream stream(venue.ordinal, venue.planned.sms);
  ops::SampleMemory memory(venue.ordinal, stream.get());
  const ops::LinearSample sample(memory, problem, {.products = kMostProducts, .rotates_weight = true});
  return check_and_time(chosen.decision(), memory, sample, sample.call(0), chosen.workspace_bytes(),
                        [&](const ops::LinearCall& call, std::span<std::byte> workspace) {
                          chosen.run(args_on(call, args), workspace.data(), stream.get());
                        });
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
