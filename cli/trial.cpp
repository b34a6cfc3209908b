#include "cli/trial.hpp"

#include <fmt/format.h>

#include <chrono>
#include <functional>
#include <vector>

#include "cli/table.hpp"
#include "ops/linear/arguments.hpp"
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

void refuse_too_much_memory(const ops::LinearShape& shape, const LinearArgs& args) {
  const auto bytes_of = [](const Operand& operand) {
    const Tensor& matrix = operand.index() == 0 ? std::get<Tensor>(operand) : std::get<Quantized>(operand).data;
    return static_cast<double>(matrix.shape[0] * matrix.shape[1]) * size_of(matrix.dtype);
  };
  const double bytes = bytes_of(args.x) + bytes_of(args.weight) + bytes_of(args.out) * (args.residual ? 2 : 1);
  if (bytes <= kMostBytes) return;
  throw Error(ErrorKind::bad_value,
              fmt::format("the tensors of {} take {}; run allows at most {}, explain any size", ops::in_words(shape),
                          bytes_in_words(bytes), bytes_in_words(kMostBytes)));
}

void refuse_too_much_time(const ops::LinearShape& shape, const Decision& decision) {
  if (decision.chosen->estimated_us <= kLongestCallUs) return;
  throw Error(ErrorKind::bad_value, fmt::format("{} would take about {} on {}; run allows at most {} a call",
                                                ops::in_words(shape), time_in_words(decision.chosen->estimated_us),
                                                decision.device.name, time_in_words(kLongestCallUs)));
}

/// The last plan to be used for the first time is the one that the others gave way to.
Decision what_ran() {
  std::vector<ReportEntry> entries = report();
  std::erase_if(entries, [](const ReportEntry& entry) { return entry.decision.op != "linear"; });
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

}  // namespace

Trial try_out(const ops::LinearShape& shape, const Venue& venue) {
  const LinearArgs args = ops::args_for(shape);
  refuse_too_much_memory(shape, args);
  const ops::LinearCalls calls(args, ops::Purpose::plan);
  ops::LinearProblem problem = problem_of(calls.product(0, calls.quantizes_input(venue.planned)));
  problem.m = shape.m;
  const LinearPlan chosen = plan(args, venue.planned);
  if (!chosen.decision().chosen) throw Error(ErrorKind::unsupported, chosen.explanation());
  refuse_too_much_time(shape, chosen.decision());

  const planning::PrivateStream stream(venue.ordinal, venue.planned.sms);
  ops::SampleMemory memory(venue.ordinal, stream.get());
  const ops::LinearSample sample(memory, problem, {.products = kMostProducts, .rotates_weight = true});
  const std::span<std::byte> workspace = memory.allocate(chosen.workspace_bytes());
  const auto launch = [&](int turn) { chosen.run(args_on(sample.call(turn), args), workspace.data(), stream.get()); };
  memory.fill_with_nan(workspace);
  sample.clear_outputs();
  reset_report();
  launch(0);
  Trial trial{.decision = what_ran(), .accuracy = sample.accuracy()};
  trial.time_us = warm_call_us(launch, sample.turns(), trial.decision, stream.get());
  return trial;
}

}  // namespace warpfit::cli
