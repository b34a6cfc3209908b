// Products and expert layers that are told by their sizes, and models by their configs. Answers are JSON.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "bindings.hpp"
#include "ops/linear/describe.hpp"
#include "ops/model/estimate.hpp"
#include "ops/moe/describe.hpp"

namespace warpfit::python {
namespace {

using namespace nb::literals;

using Text = std::optional<std::string>;
/// The dtype, the format, the activation, whether there is a bias, and `quantize_input`.
using Options = std::tuple<std::string, Text, Text, bool, std::optional<bool>>;
/// The GPUs, the compiler and the driver.
using Machines = std::tuple<std::vector<std::string>, Text, Text>;
using ProductSizes = std::array<std::int64_t, 3>;

template <class Shape>
Shape with(Shape shape, const Options& options) {
  const auto& [dtype, format, activation, bias, quantize_input] = options;
  shape.dtype = ops::dtype_named(dtype);
  if (format) shape.format = ops::format_named(*format);
  shape.activation = activation_of(activation);
  shape.bias = bias;
  shape.quantize_input = quantize_input;
  return shape;
}

ops::LinearShape product_of(const ProductSizes& sizes, const Options& options, bool gated, bool residual = false) {
  return with(ops::LinearShape{.m = sizes[0], .n = sizes[1], .k = sizes[2], .gated = gated, .residual = residual},
              options);
}

template <class Shape>
std::string explain(const Shape& shape, const Machines& machines) {
  const auto& [gpus, nvrtc, driver] = machines;
  return ops::explain(shape, {.gpus = gpus, .nvrtc = nvrtc, .driver = driver}).json();
}

std::string explain_linear(const ProductSizes& sizes, const Options& options, bool gated, bool residual,
                           const Machines& machines) {
  return explain(product_of(sizes, options, gated, residual), machines);
}

std::string explain_grouped(const ProductSizes& sizes, const Options& options, bool gated, std::int64_t groups,
                            bool masked, std::optional<std::int64_t> expected_rows, bool interleaved,
                            const Machines& machines) {
  return explain(ops::GroupedShape{product_of(sizes, options, gated), groups, masked, expected_rows, interleaved},
                 machines);
}

std::string explain_moe(const std::array<std::int64_t, 5>& sizes, const Options& options, bool interleaved,
                        const Machines& machines) {
  const auto [tokens, experts, top_k, hidden, intermediate] = sizes;
  const ops::MoeShape shape{.tokens = tokens,
                            .experts = experts,
                            .top_k = top_k,
                            .hidden = hidden,
                            .intermediate = intermediate,
                            .interleaved = interleaved};
  return explain(with(shape, options), machines);
}

/// The batch, the length, the dtype, the step, the head and the format.
using ModelOptions = std::tuple<std::optional<std::int64_t>, std::optional<std::int64_t>, Text, Text, Text, Text>;

/// `source` is a path, or the config itself.
std::string explain_model(const nb::bytes& source, bool is_path, const ModelOptions& options,
                          const Machines& machines) {
  const std::string text(source.c_str(), source.size());
  const nb::gil_scoped_release released;
  const auto& [batch, seq, dtype, step, head, format] = options;
  const auto& [gpus, nvrtc, driver] = machines;
  const ops::model::Overrides overrides{head, format};
  const ops::model::Model model = is_path ? read_model(text, overrides) : parse_model(text, overrides);
  return ops::model::explain(model, {batch, seq, dtype, step}, {.gpus = gpus, .nvrtc = nvrtc, .driver = driver}).json();
}

std::string decide_linear(std::int64_t m, std::int64_t n, std::int64_t k, const std::string& dtype, const Text& format,
                          int device) {
  const Device& planned = device_for_call(device);
  const nb::gil_scoped_release released;
  const ops::LinearShape shape = product_of({m, n, k}, {dtype, format, std::nullopt, false, std::nullopt}, false);
  return plan(ops::args_for(shape, device), planned).decision().json();
}

}  // namespace

void bind_explain(nb::module_& module) {
  const nb::arg given;
  module.def("explain_linear", explain_linear, WithoutGil());
  module.def("explain_grouped", explain_grouped, given, given, given, given, given, nb::arg().none(), given, given,
             WithoutGil());
  module.def("explain_moe", explain_moe, WithoutGil());
  module.def("explain_model", explain_model);
  module.def("decide_linear", decide_linear, "m"_a, "n"_a, "k"_a, "dtype"_a, "format"_a.none(), "device"_a);
}

}  // namespace warpfit::python
