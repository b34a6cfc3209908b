#include "warpfit/report.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <optional>
#include <string>
#include <vector>

#include "bindings.hpp"
#include "plan/switches.hpp"

namespace warpfit::python {
namespace {

/// An `Only` whose life ends when Python says so, not when it collects the object.
class Restriction {
 public:
  explicit Restriction(const std::vector<std::string>& families) { only_.emplace(families); }
  void lift() { only_.reset(); }

 private:
  std::optional<Only> only_;
};

}  // namespace

void bind_report(nb::module_& module) {
  nb::class_<ReportEntry>(module, "ReportEntry")
      .def_prop_ro("op", [](const ReportEntry& entry) { return entry.decision.op; })
      .def_prop_ro("decision", [](const ReportEntry& entry) { return entry.decision.json(); })
      .def_ro("ordinal", &ReportEntry::ordinal)
      .def_ro("problem", &ReportEntry::problem)
      .def_ro("calls", &ReportEntry::calls);
  module.def("report", report, WithoutGil());
  module.def("reset_report", reset_report, WithoutGil());

  module.def("family_names", planning::family_names);
  nb::class_<Restriction>(module, "Restriction")
      .def(nb::init<const std::vector<std::string>&>())
      .def("lift", &Restriction::lift);
}

}  // namespace warpfit::python
