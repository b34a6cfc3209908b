#include "plan/tuning_scope.hpp"

#include <atomic>
#include <utility>

namespace warpfit {
namespace {

thread_local const Tuning::Callback* scope_of_thread = nullptr;
std::atomic<bool> deterministic = false;

}  // namespace

const Tuning::Callback* planning::active_tuning() { return deterministic ? nullptr : scope_of_thread; }

Tuning::Tuning(Callback on_progress)
    : on_progress_(std::move(on_progress)), previous_(std::exchange(scope_of_thread, &on_progress_)) {}

Tuning::~Tuning() { scope_of_thread = previous_; }

void set_deterministic(bool on) { deterministic = on; }

bool is_deterministic() { return deterministic; }

}  // namespace warpfit
