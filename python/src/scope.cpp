// The calling thread's `with` blocks.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "bindings.hpp"
#include "hardware/venue.hpp"
#include "warpfit/report.hpp"
#include "warpfit/tuning.hpp"

namespace warpfit::python {
namespace {

using namespace nb::literals;

/// Python keeps the nesting and replaces this whole, so that a backward pass can also take a block away.
struct Scope {
  std::optional<Only> only;
  std::optional<Rehearsal> rehearsal;
  std::optional<Tuning> tuning;
};

thread_local Scope scope;
nb::handle progress_display;

/// Running Python here also lets Ctrl-C stop the tuning.
void show(const TuningProgress& progress) {
  constexpr std::array kStages{"compiling", "timing", "finished"};
  const nb::gil_scoped_acquire held;
  progress_display(progress.op, progress.problem, kStages.at(static_cast<int>(progress.stage)), progress.done,
                   progress.total);
}

void set_scope(const std::optional<std::vector<std::string>>& families, const std::optional<std::string>& gpu,
               std::optional<int> sms, bool tune) {
  scope.only.reset();
  scope.rehearsal.reset();
  scope.tuning.reset();
  if (families) scope.only.emplace(*families);
  if (gpu) scope.rehearsal.emplace(*gpu, sms);
  if (tune) scope.tuning.emplace(show);
}

}  // namespace

void follow_deterministic_mode() {
  if (scope.tuning) set_deterministic(Torch::get().deterministic());
}

const Device& device_for_call(int ordinal) {
  {
    // This names a missing GPU better than torch would.
    const nb::gil_scoped_release released;
    static_cast<void>(Device::at(ordinal));
  }
  const Device* device = nullptr;
  launch(ordinal, [&](Stream stream) { device = &hardware::device_for(ordinal, stream); });
  return *device;
}

void bind_scope(nb::module_& module) {
  module.def("set_scope", set_scope, "families"_a = nb::none(), "gpu"_a = nb::none(), "sms"_a = nb::none(),
             "tune"_a = false, WithoutGil());
  module.def("set_progress_display", [](nb::callable display) { progress_display = display.release(); });
}

}  // namespace warpfit::python
