#include "plan/tuning_scope.hpp"

#include <fmt/format.h>

#include <atomic>
#include <memory>
#include <utility>

#include "hardware/driver.hpp"
#include "plan/log.hpp"
#include "plan/tuning.hpp"
#include "plan/tuning_store.hpp"
#include "warpfit/tuning.hpp"

namespace warpfit {
namespace {

thread_local const Tuning::Callback* scope_of_thread = nullptr;
std::atomic<bool> deterministic = false;

}  // namespace

namespace planning {

bool is_tuning() { return scope_of_thread != nullptr && !deterministic; }

bool may_wait(int ordinal, Stream stream) {
  const hardware::ContextGuard context(ordinal);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  // The default stream answers with an error while a stream that it would wait for is being captured.
  return hardware::driver().cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
         status == CU_STREAM_CAPTURE_STATUS_NONE;
}

void tune_before_call(const Request& request, int ordinal, Stream stream) {
  // Calls that the callback makes are not tuned.
  const auto resume = [](const Tuning::Callback* scope) { scope_of_thread = scope; };
  const std::unique_ptr<const Tuning::Callback, decltype(resume)> on_progress(std::exchange(scope_of_thread, nullptr));
  const hardware::ContextGuard context(ordinal);
  const hardware::RelaxedCapture relaxed;
  hardware::check(hardware::driver().cuStreamSynchronize(stream), "waiting for earlier work before tuning");

  const TuningOutcome outcome = tune(request, ordinal, *on_progress);
  const std::string subject = fmt::format("{} ({})", request.op, request.problem);
  for (const Entrant& entrant : outcome.entrants) {
    if (entrant.failure.empty() || !(entrant.is_wrong || request.switches.log)) continue;
    log(fmt::format("tuning {} skipped {} ({}): {}\n", subject, entrant.choice.family, entrant.choice.config,
                    entrant.failure));
  }
  if (outcome.failure.empty()) {
    store_tuning_results(request, outcome.bests());
  } else {
    log_once(subject, fmt::format("{} was not tuned: {}\n", subject, outcome.failure));
  }
}

}  // namespace planning

Tuning::Tuning(Callback on_progress)
    : on_progress_(std::move(on_progress)), previous_(std::exchange(scope_of_thread, &on_progress_)) {}

Tuning::~Tuning() { scope_of_thread = previous_; }

void set_deterministic(bool on) { deterministic = on; }

bool is_deterministic() { return deterministic; }

}  // namespace warpfit
