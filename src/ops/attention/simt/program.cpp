#include "ops/attention/simt/program.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>
#include <utility>

#include "expr/graph.hpp"

namespace warpfit::ops::simt {
namespace {

using expr::Node;
using expr::NodeId;
using expr::Op;
using expr::Type;
using kernels::kInputRegisters;
using kernels::Step;
using Source = Program::Source;

static_assert(static_cast<int>(kernels::Stored::fp64) == static_cast<int>(expr::Element::fp64));
static_assert(static_cast<int>(Op::key) + 1 == kInputRegisters);

kernels::Register register_of(Type type, std::int64_t bits) {
  return type == Type::real ? kernels::to_register(static_cast<float>(std::bit_cast<double>(bits))) : bits;
}

/// The inputs come first, and then the result of each line.
using Value = int;
using Operands = std::array<Value, 3>;

/// Writes the lines that a goal needs, with a new value for each.
class Writer {
 public:
  Writer(const expr::Graph& graph, Goal goal) : graph_(graph), values_(graph.nodes.size(), kUnwritten) {
    if (goal == Goal::captured_gradients) {
      for (const auto [load, slope] : graph.load_slopes) train(graph.nodes[load], value_of(slope));
    } else {
      Value result = value_of(graph.result);
      if (goal != Goal::mask && graph.nodes[graph.result].type != Type::real) {
        result = add({{.step = Step::integer_call, .op = Op::to_real}}, {result});
      }
      add({{.step = Step::give_value}}, {result});
      if (goal == Goal::score_and_slope) add({{.step = Step::give_slope}}, {value_of(graph.slope)});
    }
    add({{.step = Step::stop}}, {});
  }

  std::vector<Program::Line> lines;
  std::vector<Operands> operands;  ///< Those that a line does not use are value 0.

 private:
  static constexpr Value kUnwritten = -1;

  Value add(const Program::Line& line, const Operands& used) {
    lines.push_back(line);
    operands.push_back(used);
    return kInputRegisters + static_cast<int>(lines.size()) - 1;
  }

  /// Operands come earlier in a graph, so one sweep down finds what is missing, and one up writes it.
  Value value_of(int root) {
    std::vector<bool> missing(root + 1);
    missing[root] = values_[root] == kUnwritten;
    for (int id = root; id >= 0; --id) {
      if (!missing[id]) continue;
      for (const NodeId used : graph_.nodes[id].used()) missing[used] = values_[used] == kUnwritten;
    }
    for (int id = 0; id <= root; ++id) {
      if (missing[id] && !is_given(graph_.nodes[id])) values_[id] = write(graph_.nodes[id]);
    }
    return operand(root);
  }

  Value zero() { return add({{.step = Step::constant}}, {}); }

  static bool is_given(const Node& node) { return node.op == Op::constant || node.op == Op::scalar; }

  /// With the value of a constant or scalar as its `bits`.
  static Program::Line holding(kernels::Instruction instruction, const Node& given) {
    instruction.bits = register_of(given.type, given.bits);
    return {instruction, given.op == Op::scalar ? Source::scalar : Source::itself, given.slot};
  }

  /// A constant or scalar is written only once something needs it in a register.
  Value operand(int id) {
    if (values_[id] == kUnwritten) values_[id] = add(holding({.step = Step::constant}, graph_.nodes[id]), {});
    return values_[id];
  }

  Value write(const Node& node) {
    if (node.op <= Op::key) return static_cast<Value>(node.op);
    if (node.op == Op::load) return load(node);
    const Value a = operand(node.operands[0]);
    if (node.op == Op::index) {
      return add({{.step = Step::clamp}, Source::size, node.slot, static_cast<int>(node.bits)}, {a});
    }
    if (node.op == Op::where) {
      return add({{.step = Step::select}}, {a, operand(node.operands[1]), operand(node.operands[2])});
    }
    const Step step = graph_.nodes[node.operands[0]].type == Type::real ? Step::real_call : Step::integer_call;
    if (node.arity == 1) return add({{.step = step, .op = node.op}}, {a});
    const Node& second = graph_.nodes[node.operands[1]];
    if (is_given(second)) return add(holding({.step = step, .op = node.op, .immediate = true}, second), {a});
    return add({{.step = step, .op = node.op}}, {a, operand(node.operands[1])});
  }

  Value load(const Node& node) {
    constexpr kernels::Instruction kFirst{.step = Step::integer_call, .op = Op::multiply, .immediate = true};
    Value offset = node.arity == 0 ? zero() : add({kFirst, Source::stride, node.slot}, {operand(node.operands[0])});
    for (int axis = 1; axis < node.arity; ++axis) {
      offset = add({{.step = Step::offset}, Source::stride, node.slot, axis}, {operand(node.operands[axis]), offset});
    }
    const auto stored = static_cast<kernels::Stored>(graph_.elements[node.slot]);
    return add({{.step = Step::load, .stored = stored}, Source::address, node.slot}, {offset});
  }

  /// A gradient is dense and row-major.
  void train(const Node& load, Value slope) {
    Value offset = load.arity == 0 ? zero() : value_of(load.operands[0]);
    for (int axis = 1; axis < load.arity; ++axis) {
      offset = add({{.step = Step::offset}, Source::size, load.slot, axis}, {offset, value_of(load.operands[axis])});
    }
    add({{.step = Step::train}, Source::first_sum, load.slot}, {offset, slope});
  }

  const expr::Graph& graph_;
  std::vector<Value> values_;  ///< By node.
};

std::int64_t bits_for(const Program::Line& line, const expr::Function& function,
                      std::span<const std::int64_t> first_sums) {
  switch (line.source) {
    case Source::scalar: {
      const expr::Scalar& scalar = function.scalars()[line.slot];
      return register_of(expr::type_of(scalar), expr::bits_of(scalar));
    }
    case Source::size:
      return function.tensors()[line.slot].shape.at(line.axis);
    case Source::stride:
      return function.tensors()[line.slot].strides.at(line.axis);
    case Source::address:
      return reinterpret_cast<std::intptr_t>(function.tensors()[line.slot].data);
    case Source::first_sum:
      return first_sums[line.slot];
    default:
      return line.instruction.bits;
  }
}

}  // namespace

// Each result takes the lowest register whose value has had its last use.
Program::Program(const expr::Structure& structure, Goal goal) {
  Writer writer(structure.graph(), goal);
  lines_ = std::move(writer.lines);
  const auto count = static_cast<int>(lines_.size());
  std::vector<int> last_use(kInputRegisters + count, -1);
  for (int line = 0; line < count; ++line) {
    for (const Value value : writer.operands[line]) last_use[value] = line;
  }
  std::vector<Value> held(kInputRegisters);
  std::vector<kernels::u8> register_for(last_use.size());
  for (Value input = 0; input < kInputRegisters; ++input) held[input] = register_for[input] = input;
  for (int line = 0; line < count; ++line) {
    kernels::Instruction& instruction = lines_[line].instruction;
    const auto [a, b, c] = writer.operands[line];
    std::tie(instruction.a, instruction.b, instruction.c) = std::tie(register_for[a], register_for[b], register_for[c]);
    const auto free = std::ranges::find_if(held, [&](Value value) { return last_use[value] <= line; }) - held.begin();
    if (free == std::ssize(held)) held.emplace_back();
    held[free] = kInputRegisters + line;
    instruction.result = register_for[held[free]] = static_cast<kernels::u8>(free);
  }
  registers_ = static_cast<int>(held.size());
}

void Program::append_to(std::vector<kernels::Instruction>& instructions, const expr::Function& function,
                        std::span<const std::int64_t> first_sums) const {
  for (const Line& line : lines_) {
    instructions.emplace_back(line.instruction).bits = bits_for(line, function, first_sums);
  }
}

}  // namespace warpfit::ops::simt
