#include "expr/cuda.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "expr/graph.hpp"

namespace warpfit::expr {
namespace {

enum class Stage : std::uint8_t { head, query, key, pair };

constexpr std::array kTypes{"bool", "Int", "float"};
constexpr std::array kInputs{"score", "batch", "head", "query", "key"};
#define WARPFIT_EXPR_NAME(name) #name,
constexpr std::array kCalls{WARPFIT_EXPR_CALLS(WARPFIT_EXPR_NAME)};

/// In `Element`'s order: what is in memory, and what turns that into a value.
constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kElements{{{"unsigned char", "bool"},
                                                                                   {"unsigned char", "Int"},
                                                                                   {"signed char", "Int"},
                                                                                   {"short", "Int"},
                                                                                   {"int", "Int"},
                                                                                   {"Int", "Int"},
                                                                                   {"unsigned short", "from_fp16"},
                                                                                   {"unsigned short", "from_bf16"},
                                                                                   {"float", "float"},
                                                                                   {"double", "float"}}};

/// The arguments are each tensor's address, gradient's address, and size and stride by axis, and then the scalars.
class Layout {
 public:
  explicit Layout(const Graph& graph) : starts_(graph.elements.size() + 1) {
    for (const Node& node : graph.value_nodes()) {
      if (node.op == Op::load) starts_[node.slot + 1] = 2 + 2 * node.arity;
      if (node.op == Op::scalar) ++scalars_;
    }
    for (std::size_t slot = 1; slot < starts_.size(); ++slot) starts_[slot] += starts_[slot - 1];
  }

  [[nodiscard]] int data(int slot) const { return starts_[slot]; }
  [[nodiscard]] int gradient(int slot) const { return starts_[slot] + 1; }
  [[nodiscard]] int size(int slot, int axis) const { return starts_[slot] + 2 + 2 * axis; }
  [[nodiscard]] int stride(int slot, int axis) const { return size(slot, axis) + 1; }
  [[nodiscard]] int scalar(int slot) const { return starts_.back() + slot; }
  [[nodiscard]] int words() const { return std::max(scalar(scalars_), 1); }

 private:
  std::vector<int> starts_;
  int scalars_ = 0;
};

/// A real travels as an fp32's bits.
std::int64_t word_of(Type type, std::int64_t bits) {
  return type == Type::real ? std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(bits))) : bits;
}

std::string from_word(Type type, std::string_view word) {
  if (type == Type::real) return fmt::format("float_from_bits(unsigned({}))", word);
  return fmt::format("{}({})", kTypes[static_cast<int>(type)], word);
}

Stage stage_of(const Node& node) {
  const bool by_query = (node.inputs & bit_of(Op::query)) != 0;
  const bool by_key = (node.inputs & bit_of(Op::key)) != 0;
  if ((node.inputs & bit_of(Op::score)) != 0 || (by_query && by_key)) return Stage::pair;
  return by_query ? Stage::query : by_key ? Stage::key : Stage::head;
}

class Writer {
 public:
  explicit Writer(const Graph& graph)
      : graph_(graph), layout_(graph), is_mask_(graph.nodes[graph.result].type == Type::boolean) {
    outputs_ = {graph.result, graph.slope};
    for (const auto [load, slope] : graph.load_slopes) {
      outputs_.push_back(slope);
      outputs_.insert(outputs_.end(), graph.nodes[load].used().begin(), graph.nodes[load].used().end());
    }
    live_ = needed_by(outputs_);
    carried_.resize(live_.size());
    for (const NodeId id : outputs_) carried_[id] = true;
    for (std::size_t id = 0; id < live_.size(); ++id) {
      for (const NodeId operand : graph.nodes[id].used()) {
        if (live_[id] && stage_of(graph.nodes[operand]) != stage_of(graph.nodes[id])) carried_[operand] = true;
      }
    }
  }

  [[nodiscard]] std::string members() const {
    std::string text = fmt::format("  struct Arguments {{ Int words[{}]; }};\n", layout_.words());
    text += hoisted(Stage::head, "PerHead", "per_head", "Int batch, Int head");
    text += hoisted(Stage::query, "PerQuery", "per_query", "const PerHead& h, Int query");
    text += hoisted(Stage::key, "PerKey", "per_key", "const PerHead& h, Int key");
    const auto returning = [&](NodeId id, std::string_view type, std::string_view name) {
      return at_pair(type, name, "", {id}, fmt::format("    return {}({});\n", type, reference(id, Stage::pair)));
    };
    if (is_mask_) return text + returning(graph_.result, "bool", "value");
    return text + returning(graph_.result, "float", "value") + returning(graph_.slope, "float", "slope") +
           at_pair("void", "add_gradients", ", float gradient", {outputs_.begin() + 2, outputs_.end()}, additions());
  }

 private:
  [[nodiscard]] std::vector<bool> needed_by(const std::vector<NodeId>& roots) const {
    std::vector<bool> needed(graph_.nodes.size());
    for (const NodeId id : roots) needed[id] = true;
    for (std::size_t id = needed.size(); id-- > 0;) {
      for (const NodeId operand : graph_.nodes[id].used()) needed[operand] = needed[operand] || needed[id];
    }
    return needed;
  }

  /// Constants and scalars cost nothing, so no stage holds them in a register.
  [[nodiscard]] bool belongs_to(std::size_t id, Stage stage) const {
    const Node& node = graph_.nodes[id];
    return node.op != Op::constant && node.op != Op::scalar && stage_of(node) == stage;
  }

  [[nodiscard]] std::string reference(NodeId id, Stage from) const {
    const Node& node = graph_.nodes[id];
    if (node.op == Op::scalar) return from_word(node.type, fmt::format("a.words[{}]", layout_.scalar(node.slot)));
    if (node.op == Op::constant) {
      return from_word(node.type, fmt::format("{:#x}ULL", static_cast<std::uint64_t>(word_of(node.type, node.bits))));
    }
    if (stage_of(node) == from) return fmt::format("v{}", id);
    return fmt::format("{}.v{}", "hqk"[static_cast<int>(stage_of(node))], id);
  }

  [[nodiscard]] std::string formula(const Node& node) const {
    if (node.op <= Op::key) return kInputs[static_cast<int>(node.op)];
    std::vector<std::string> operands;
    for (const NodeId id : node.used()) operands.push_back(reference(id, stage_of(node)));
    if (node.op == Op::index) {
      return fmt::format("clamp_index({}, a.words[{}])", operands[0],
                         layout_.size(node.slot, static_cast<int>(node.bits)));
    }
    if (node.op == Op::load) {
      std::string offset = "0";
      for (int axis = 0; axis < node.arity; ++axis) {
        offset += fmt::format(" + {} * a.words[{}]", operands[axis], layout_.stride(node.slot, axis));
      }
      const auto [stored, widen] = kElements[static_cast<int>(graph_.elements[node.slot])];
      return fmt::format("{}(((const {}*)a.words[{}])[{}])", widen, stored, layout_.data(node.slot), offset);
    }
    // A fused multiply-add could put a pair on the other side of a bound than the analysis of its tile does.
    const bool unfused = is_mask_ && node.op == Op::multiply && node.type == Type::real;
    const char* call = kCalls[static_cast<int>(node.op) - static_cast<int>(Op::load) - 1];
    return fmt::format("{}({})", unfused ? "__fmul_rn" : call, fmt::join(operands, ", "));
  }

  [[nodiscard]] std::string declaration(std::size_t id) const {
    return fmt::format("{} v{}", kTypes[static_cast<int>(graph_.nodes[id].type)], id);
  }

  [[nodiscard]] std::string statements(Stage stage, const std::vector<bool>& needed) const {
    std::string text;
    for (std::size_t id = 0; id < needed.size(); ++id) {
      if (needed[id] && belongs_to(id, stage)) {
        text += fmt::format("    const {} = {};\n", declaration(id), formula(graph_.nodes[id]));
      }
    }
    return text;
  }

  [[nodiscard]] std::string hoisted(Stage stage, std::string_view type, std::string_view name,
                                    std::string_view parameters) const {
    std::string fields;
    std::vector<std::string> values;
    for (std::size_t id = 0; id < carried_.size(); ++id) {
      if (!carried_[id] || !belongs_to(id, stage)) continue;
      fields += fmt::format(" {};", declaration(id));
      values.push_back(fmt::format("v{}", id));
    }
    return fmt::format(
        "  struct {0} {{{1} }};\n  static {0} {2}(const Arguments& a, {3}) {{\n{4}    return {{{5}}};\n  }}\n", type,
        fields, name, parameters, statements(stage, live_), fmt::join(values, ", "));
  }

  [[nodiscard]] std::string at_pair(std::string_view type, std::string_view name, std::string_view more,
                                    const std::vector<NodeId>& roots, std::string_view ending) const {
    return fmt::format(
        "  static {} {}(const Arguments& a, const PerHead& h, const PerQuery& q, const PerKey& k, float score{}) {{\n"
        "{}{}  }}\n",
        type, name, more, statements(Stage::pair, needed_by(roots)), ending);
  }

  [[nodiscard]] std::string additions() const {
    std::string text;
    for (const auto [id, slope] : graph_.load_slopes) {
      const Node& load = graph_.nodes[id];
      std::string offset = "0";
      for (int axis = 0; axis < load.arity; ++axis) {
        offset = fmt::format("({}) * a.words[{}] + {}", offset, layout_.size(load.slot, axis),
                             reference(load.operands[axis], Stage::pair));
      }
      text += fmt::format(
          "    if (gradient != 0 && a.words[{0}] != 0) atomicAdd((float*)a.words[{0}] + {1}, gradient * {2});\n",
          layout_.gradient(load.slot), offset, reference(slope, Stage::pair));
    }
    return text;
  }

  const Graph& graph_;
  Layout layout_;
  bool is_mask_;
  std::vector<NodeId> outputs_;
  std::vector<bool> live_;
  std::vector<bool> carried_;  ///< Read outside its own stage.
};

}  // namespace

std::string cuda_prelude() { return "#include \"kernels/expr/arithmetic.hpp\"\n"; }

std::string cuda_source(const Structure& structure, std::string_view name) {
  return fmt::format("namespace warpfit::expr::math {{\nstruct {0} {{\n{1}}};\n}}\nusing warpfit::expr::math::{0};\n",
                     name, Writer(structure.graph()).members());
}

std::vector<std::int64_t> cuda_arguments(const Function& function) {
  const Layout layout(function.structure().graph());
  std::vector<std::int64_t> words(layout.words());
  int slot = 0;
  for (const Array& array : function.tensors()) {
    words[layout.data(slot)] = std::bit_cast<std::int64_t>(array.data);
    words[layout.gradient(slot)] = std::bit_cast<std::int64_t>(array.gradient);
    for (int axis = 0; axis < array.rank; ++axis) {
      words[layout.size(slot, axis)] = array.shape[axis];
      words[layout.stride(slot, axis)] = array.strides[axis];
    }
    ++slot;
  }
  slot = 0;
  for (const Scalar& value : function.scalars()) words[layout.scalar(slot++)] = word_of(type_of(value), bits_of(value));
  return words;
}

}  // namespace warpfit::expr
