#include "cli/trial.hpp"

#include <fmt/format.h>

#include <vector>

#include "cli/operands.hpp"
#include "cli/table.hpp"
#include "cli/timing.hpp"
#include "ops/linear/arguments.hpp"
#include "warpfit/error.hpp"
#include "warpfit/report.hpp"

namespace warpfit::cli {
namespace {

constexpr double kMostBytes = 4 * 0x1p30;
constexpr double kLongestCallUs = 10e6;

void refuse_too_much_memory(const ops::LinearShape& shape, LinearArgs& args) {
  double bytes = 0;
  for (const Tensor* tensor : tensors_of(args)) bytes += static_cast<double>(bytes_of(*tensor));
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

}  // namespace

Trial try_out(const ops::LinearShape& shape) {
  LinearArgs args = ops::args_for(shape);
  refuse_too_much_memory(shape, args);
  const int ordinal = gpu_count() > 0 ? 0 : kHost;
  const Device& device = Device::at(ordinal);
  const LinearPlan chosen = plan(args, device);
  if (!chosen.decision().chosen) throw Error(ErrorKind::unsupported, chosen.explanation());
  refuse_too_much_time(shape, chosen.decision());

  const bool quantizes_input = ops::LinearCalls(args, ops::Purpose::plan).quantizes_input(device);
  const Storage storage = fill_at_random(args, quantizes_input);
  reset_report();
  const double time_us = ordinal == kHost ? time_on_cpu(chosen, args) : time_on_gpu(chosen, args, ordinal);
  return {.decision = what_ran(), .accuracy = accuracy_of(args, quantizes_input), .time_us = time_us};
}

}  // namespace warpfit::cli
