#include "inspect/inspect.hpp"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "bindings.hpp"
#include "hardware/architecture.hpp"

namespace warpfit::python {
namespace {

std::string inspect_as_json(const std::vector<std::filesystem::path>& paths, const std::vector<std::string>& gpus,
                            const std::optional<std::string>& driver, std::size_t most_kernels, nb::handle progress) {
  using Clock = std::chrono::steady_clock;
  InspectOptions options{.gpus = inspecting::gpus_named(gpus), .most_kernels = most_kernels};
  if (driver) options.driver = hardware::parse_version(*driver, "driver");
  // Python code that runs now and then also lets Ctrl-C through.
  options.progress = [progress, last = Clock::time_point()](std::string_view what) mutable {
    if (Clock::now() - last < std::chrono::milliseconds(100)) return;
    last = Clock::now();
    const nb::gil_scoped_acquire held;
    progress(nb::bytes(what.data(), what.size()));
  };
  return inspect(paths, options).json();
}

}  // namespace

void bind_inspect(nb::module_& module) {
  module.def("inspect", inspect_as_json, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), WithoutGil());
}

}  // namespace warpfit::python
