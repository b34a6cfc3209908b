// `mods` is the named tuple of warpfit/_traced.py.
#include "warpfit/expr.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <map>
#include <sstream>
#include <string>

#include "bindings.hpp"
#include "expr/evaluate.hpp"
#include "expr/tiles.hpp"
#include "views.hpp"

namespace warpfit::python {
namespace {

using namespace expr;
using Operands = const std::vector<Expr>&;

// clang-format off
#define WARPFIT_INPUT(name) {#name, [](Operands) { return name(); }}
#define WARPFIT_ONE(name, call) {name, [](Operands x) { return call(x.at(0)); }}
#define WARPFIT_TWO(name, call) {name, [](Operands x) { return call(x.at(0), x.at(1)); }}
#define WARPFIT_CAST(name, type) {name, [](Operands x) { return cast(x.at(0), type); }}
const std::map<std::string_view, Expr (*)(Operands)> kOperations{
    WARPFIT_INPUT(score), WARPFIT_INPUT(batch), WARPFIT_INPUT(head), WARPFIT_INPUT(query), WARPFIT_INPUT(key),
    WARPFIT_ONE("neg", operator-), WARPFIT_ONE("bitwise_not", operator~), WARPFIT_ONE("logical_not", operator!),
    WARPFIT_ONE("abs", abs), WARPFIT_ONE("detach", detach), WARPFIT_ONE("floor", floor), WARPFIT_ONE("ceil", ceil),
    WARPFIT_ONE("trunc", trunc), WARPFIT_ONE("round", round), WARPFIT_ONE("exp", exp), WARPFIT_ONE("exp2", exp2),
    WARPFIT_ONE("expm1", expm1), WARPFIT_ONE("log", log), WARPFIT_ONE("log2", log2), WARPFIT_ONE("log1p", log1p),
    WARPFIT_ONE("sqrt", sqrt), WARPFIT_ONE("sin", sin), WARPFIT_ONE("cos", cos), WARPFIT_ONE("atan", atan),
    WARPFIT_ONE("tanh", tanh), WARPFIT_ONE("erf", erf), WARPFIT_ONE("sigmoid", sigmoid),
    WARPFIT_TWO("add", operator+), WARPFIT_TWO("sub", operator-), WARPFIT_TWO("mul", operator*),
    WARPFIT_TWO("true_divide", operator/), WARPFIT_TWO("remainder", operator%),
    WARPFIT_TWO("floor_divide", floor_divide), WARPFIT_TWO("trunc_divide", trunc_divide), WARPFIT_TWO("fmod", fmod),
    WARPFIT_TWO("pow", pow), WARPFIT_TWO("minimum", minimum), WARPFIT_TWO("maximum", maximum),
    WARPFIT_TWO("clamp_min", clamp_min), WARPFIT_TWO("clamp_max", clamp_max),
    WARPFIT_TWO("lt", operator<), WARPFIT_TWO("le", operator<=), WARPFIT_TWO("gt", operator>),
    WARPFIT_TWO("ge", operator>=), WARPFIT_TWO("eq", operator==), WARPFIT_TWO("ne", operator!=),
    WARPFIT_TWO("logical_and", operator&&), WARPFIT_TWO("logical_or", operator||),
    WARPFIT_TWO("bitwise_and", operator&), WARPFIT_TWO("bitwise_or", operator|), WARPFIT_TWO("bitwise_xor", operator^),
    WARPFIT_TWO("bitwise_left_shift", operator<<), WARPFIT_TWO("bitwise_right_shift", operator>>),
    WARPFIT_CAST("bool", Type::boolean), WARPFIT_CAST("long", Type::integer), WARPFIT_CAST("float", Type::real),
    {"where", [](Operands x) { return where(x.at(0), x.at(1), x.at(2)); }}};
// clang-format on

std::vector<Captured> captured_of(nb::handle tensors, nb::handle gradients) {
  std::vector<Captured> captured;
  for (const nb::handle tensor : tensors) {
    Array array = Array::of(view_of(tensor, "a captured tensor", Kinds::all));
    if (!gradients.is_none()) {
      const std::optional<Tensor> gradient = optional_view_of(gradients[captured.size()], "a gradient");
      array.gradient = gradient ? static_cast<float*>(gradient->data) : nullptr;
    }
    captured.emplace_back(array);
  }
  return captured;
}

/// The score function and the mask function.
using Functions = std::pair<std::optional<Function>, std::optional<Function>>;

/// A line is an operation and its operands' line numbers. One that reads a number or a tensor first says which.
Functions functions_of(nb::handle mods, nb::handle gradients = nb::none()) {
  const std::vector<Captured> captured = captured_of(mods.attr("captured"), gradients);
  Functions functions;
  std::vector<Expr> lines;
  std::istringstream text(nb::str(mods.attr("program")).c_str());
  for (std::string name; text >> name; text.clear()) {
    std::size_t slot = 0;
    if (name == "boolean" || name == "integer" || name == "real" || name == "load") text >> slot;
    std::vector<Expr> operands;
    for (std::size_t line = 0; text >> line;) operands.push_back(lines.at(line));
    if (name == "score_mod" || name == "mask_mod") {
      (name == "score_mod" ? functions.first : functions.second) = operands.at(0);
      lines.push_back(operands.at(0));
    } else if (name == "real") {
      lines.push_back(scalar(nb::cast<double>(mods.attr("reals")[slot])));
    } else if (name == "boolean" || name == "integer") {
      const auto value = nb::cast<std::int64_t>(mods.attr("integers")[slot]);
      lines.push_back(name == "integer" ? scalar(value) : scalar(value != 0));
    } else {
      lines.push_back(name == "load" ? captured.at(slot).at(operands) : kOperations.at(name)(operands));
    }
  }
  return functions;
}

using Coverages = nb::ndarray<std::uint8_t, nb::ndim<4>, nb::device::cpu>;

void classify_blocks(nb::handle mods, const Coverages& out, std::int64_t queries, std::int64_t keys,
                     std::int64_t query_block, std::int64_t key_block) {
  const Function mask = functions_of(mods).second.value();
  check_mask_mod(mask, kHost);
  const auto view = out.view();
  const nb::gil_scoped_release released;
  Evaluator evaluator(mask);
  const auto size = [&](int axis) { return out.shape_ptr()[axis]; };
  for (std::int64_t row = 0; row < size(0) * size(1) * size(2); ++row) {
    const std::int64_t q = row % size(2);
    Tile tile{row / size(2) / size(1), row / size(2) % size(1), q * query_block,
              std::min((q + 1) * query_block, queries)};
    for (std::int64_t k = 0; k < size(3); ++k) {
      tile.first_key = k * key_block;
      tile.end_key = std::min((k + 1) * key_block, keys);
      view(tile.batch, tile.head, q, k) = static_cast<std::uint8_t>(classify_exactly(evaluator, tile));
    }
  }
}

}  // namespace

void bind_expr(nb::module_& module) {
  const nb::class_<Function> function(module, "Function");
  module.def("expr_functions", functions_of);
  module.def("classify_blocks", classify_blocks);
}

}  // namespace warpfit::python
