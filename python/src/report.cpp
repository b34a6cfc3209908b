#include "warpfit/report.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.hpp"
#include "ops/work.hpp"

namespace warpfit::python {

void bind_report(nb::module_& module) {
  nb::class_<ReportEntry>(module, "ReportEntry")
      .def_prop_ro("op", [](const ReportEntry& entry) { return entry.decision.op; })
      .def_prop_ro("decision", [](const ReportEntry& entry) { return entry.decision.json(); })
      .def_prop_ro("fell_back_from", [](const ReportEntry& entry) { return entry.decision.fell_back_from; })
      .def_ro("work", &ReportEntry::work)
      .def_ro("ordinal", &ReportEntry::ordinal)
      .def_ro("problem", &ReportEntry::problem)
      .def_ro("calls", &ReportEntry::calls);
  module.attr("report_version") = ops::kReportVersion;
  module.def("report", report, WithoutGil());
  module.def("reset_report", reset_report, WithoutGil());
}

}  // namespace warpfit::python
