#include "expr.hpp"

#include <nanobind/stl/string.h>

#include <bit>
#include <map>
#include <sstream>
#include <string>
#include <unordered_map>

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

/// In each function of a program, a tensor's address and a scalar's value are its place in the lists of `Mods`.
struct Program {
  std::optional<Function> score_mod;
  std::optional<Function> mask_mod;
};

/// A line is an operation and its operands' line numbers. One that reads a number or a tensor first says which.
Program parse(const std::string& program, std::span<const Array> arrays) {
  std::vector<Captured> captured;
  for (Array array : arrays) {
    array.data = std::bit_cast<const void*>(captured.size());
    captured.emplace_back(array);
  }
  Program parsed;
  std::vector<Expr> lines;
  std::istringstream text(program);
  for (std::string name; text >> name; text.clear()) {
    std::size_t slot = 0;
    if (name == "boolean" || name == "integer" || name == "real" || name == "load") text >> slot;
    std::vector<Expr> operands;
    for (std::size_t line = 0; text >> line;) operands.push_back(lines.at(line));
    if (name == "score_mod" || name == "mask_mod") {
      (name == "score_mod" ? parsed.score_mod : parsed.mask_mod) = operands.at(0);
      lines.push_back(operands.at(0));
    } else if (name == "real") {
      lines.push_back(scalar(static_cast<double>(slot)));
    } else if (name == "boolean" || name == "integer") {
      lines.push_back(cast(scalar(slot), name == "integer" ? Type::integer : Type::boolean));
    } else {
      lines.push_back(name == "load" ? captured.at(slot).at(operands) : kOperations.at(name)(operands));
    }
  }
  return parsed;
}

/// Parsing costs more than all the rest of a call, so it is done once. The GIL guards the results.
Program program_of(const std::string& program, std::span<const Array> arrays) {
  constexpr std::size_t kMostPrograms = 1024;
  static auto& programs = *new std::unordered_map<std::string, Program>;
  std::string key = program;
  for (const Array& array : arrays) key += {'\0', static_cast<char>(array.element), static_cast<char>(array.rank)};
  if (const auto found = programs.find(key); found != programs.end()) return found->second;
  if (programs.size() == kMostPrograms) programs.clear();
  return programs.emplace(std::move(key), parse(program, arrays)).first->second;
}

Function bound(const Function& function, const nb::tuple& mods, std::span<const Array> arrays) {
  std::vector<Array> tensors;
  for (const Array& place : function.tensors()) tensors.push_back(arrays[std::bit_cast<std::size_t>(place.data)]);
  std::vector<Scalar> scalars(function.scalars().begin(), function.scalars().end());
  for (Scalar& value : scalars) {
    if (const auto* place = std::get_if<double>(&value)) {
      value = nb::cast<double>(mods[kReals][static_cast<std::int64_t>(*place)]);
    } else {
      value = nb::cast<std::int64_t>(mods[kIntegers][std::get<std::int64_t>(value)]);
    }
  }
  return function.rebind(std::move(tensors), std::move(scalars));
}

/// The table is the last of the tensors, and its blocks' sizes are the last two integers. A compiled graph has it as
/// uint8, since a boolean of 2 would not survive there.
Blocks blocks_of(const nb::tuple& mods) {
  const auto from_end = [&](int field, std::size_t place) -> nb::object {
    const nb::object list = mods[field];
    return list[nb::len(list) - place];
  };
  nb::object table = from_end(kCaptured, 1);
  if (Torch::get().dtype_of(table.attr("dtype")) != DType::boolean) {
    table = table.attr("view")(nb::module_::import_("torch").attr("bool"));
  }
  return {view_of(table, "block_mask", Kinds::all), nb::cast<std::int64_t>(from_end(kIntegers, 2)),
          nb::cast<std::int64_t>(from_end(kIntegers, 1))};
}

}  // namespace

Functions functions_of(Inputs& inputs, const nb::tuple& mods, nb::handle gradients) {
  constexpr std::string_view kBlocks = "\nblocks";
  auto text = nb::cast<std::string>(mods[kProgram]);
  Functions functions;
  if (text.empty()) return functions;
  if (text.ends_with(kBlocks)) {
    functions.blocks = blocks_of(mods);
    text.resize(text.size() - kBlocks.size());
  }
  const nb::object captured = mods[kCaptured];
  std::vector<Array> arrays(nb::len(captured) - (functions.blocks ? 1 : 0));
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    arrays[i] = Array::of(inputs.read_strided(captured[i], "a captured tensor", Kinds::all));
    if (gradients.is_none()) continue;
    const std::optional<Tensor> gradient = optional_view_of(gradients[i], "a gradient");
    arrays[i].gradient = gradient ? static_cast<float*>(gradient->data) : nullptr;
  }
  const Program program = program_of(text, arrays);
  if (program.score_mod) functions.score_mod = bound(*program.score_mod, mods, arrays);
  if (program.mask_mod) functions.mask_mod = bound(*program.mask_mod, mods, arrays);
  return functions;
}

}  // namespace warpfit::python
