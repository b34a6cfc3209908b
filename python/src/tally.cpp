// What a whole model needs of the planner: to count a graph's calls again, and to compile before the calls come.
#include "plan/tally.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "bindings.hpp"
#include "ops/work.hpp"
#include "plan/ahead.hpp"

namespace warpfit::python {
namespace {

using planning::Tally;

std::size_t compile_ahead(const std::vector<std::string>& works, int ordinal) {
  const Device& device = device_for_call(ordinal);
  const nb::gil_scoped_release released;
  std::vector<ops::Job> jobs;
  std::ranges::transform(works, std::back_inserter(jobs), ops::job_in_work);
  return planning::compile_ahead(ops::requests_for(jobs, device, Toolchain::installed()));
}

}  // namespace

void bind_tally(nb::module_& module) {
  nb::class_<Tally>(module, "Tally").def("count_again", &Tally::count_again);
  module.def("tally", [](const nb::callable& work) { return Tally::of([&] { work(); }); });
  module.def("dry_run", [](const nb::callable& work) { return Tally::of_dry_run([&] { work(); }).planned(); });
  module.def("compile_ahead", compile_ahead);
}

}  // namespace warpfit::python
