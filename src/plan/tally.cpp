#include "plan/tally.hpp"

#include <utility>

namespace warpfit::planning {
namespace {

thread_local Tally* tally_of_thread = nullptr;

}  // namespace

Tally::Tally(const std::function<void()>& work, bool is_dry) : is_dry_(is_dry) {
  Tally* const outer = std::exchange(tally_of_thread, this);
  try {
    work();
  } catch (...) {
    tally_of_thread = outer;
    throw;
  }
  tally_of_thread = outer;
}

Tally Tally::of(const std::function<void()>& work) { return {work, false}; }

Tally Tally::of_dry_run(const std::function<void()>& work) { return {work, true}; }

Tally* Tally::current() { return tally_of_thread; }

void Tally::count_again() const {
  for (const auto& record : calls_) count_call(record);
}

}  // namespace warpfit::planning
