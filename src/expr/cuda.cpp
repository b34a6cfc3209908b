#include "expr/cuda.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "expr/formulas.hpp"

namespace warpfit::expr {
namespace {

class Writer {
 public:
  Writer(const Structure& structure, Precision precision)
      : graph_(structure.graph()), formulas_(structure, precision), is_fast_(precision != Precision::exact) {
    outputs_ = {graph_.result, graph_.slope};
    for (const auto [load, slope] : graph_.load_slopes) {
      outputs_.push_back(slope);
      outputs_.insert(outputs_.end(), graph_.nodes[load].used().begin(), graph_.nodes[load].used().end());
    }
    live_ = needed_by(outputs_);
    carried_.resize(live_.size());
    for (const NodeId id : outputs_) carried_[id] = true;
    for (std::size_t id = 0; id < live_.size(); ++id) {
      for (const NodeId operand : graph_.nodes[id].used()) {
        if (live_[id] && stage_of(graph_.nodes[operand]) != stage_of(graph_.nodes[id])) carried_[operand] = true;
      }
    }
  }

  [[nodiscard]] std::string members() const {
    std::string text = fmt::format("  struct Arguments {{ Int words[{}]; }};\n", formulas_.layout().words());
    text += hoisted(Stage::head, "PerHead", "per_head", "int batch, int head");
    text += hoisted(Stage::query, "PerQuery", "per_query", "const PerHead& h, int query");
    text += hoisted(Stage::key, "PerKey", "per_key", "const PerHead& h, int key");
    const auto returning = [&](NodeId id, std::string_view type, std::string_view name) {
      return at_pair(type, name, "", {id},
                     fmt::format("    return {}({});\n", type, formulas_.reference(id, Stage::pair)));
    };
    if (graph_.nodes[graph_.result].type == Type::boolean) return text + returning(graph_.result, "bool", "value");
    return text + returning(graph_.result, "float", "value") + returning(graph_.slope, "float", "slope") +
           at_pair("void", "add_gradients", ", float gradient", {outputs_.begin() + 2, outputs_.end()}, additions());
  }

  [[nodiscard]] std::string bounds() const {
    std::string body;
    for (const NodeId id : among(needed_by({graph_.result}), Stage::pair)) {
      body += fmt::format("    const {} r{} = {};\n", formulas_.range_type(id), id, formulas_.range(id));
    }
    return ranges(Stage::query, "Query") + ranges(Stage::key, "Key") +
           member("Integers bounds(const Arguments& a, const PerHead& h, const QueryRanges& q, const KeyRanges& k)",
                  fmt::format("{}    return {};\n", body, formulas_.range_reference(graph_.result)));
  }

 private:
  static std::string member(std::string_view signature, std::string_view body) {
    return fmt::format("  WARPFIT_PORTABLE static {} {{\n{}  }}\n", signature, body);
  }

  [[nodiscard]] std::vector<bool> needed_by(const std::vector<NodeId>& roots) const {
    std::vector<bool> needed(graph_.nodes.size());
    for (const NodeId id : roots) needed[id] = true;
    for (std::size_t id = needed.size(); id-- > 0;) {
      for (const NodeId operand : graph_.nodes[id].used()) needed[operand] = needed[operand] || needed[id];
    }
    return needed;
  }

  [[nodiscard]] std::vector<NodeId> among(const std::vector<bool>& chosen, Stage stage) const {
    std::vector<NodeId> ids;
    for (std::size_t id = 0; id < chosen.size(); ++id) {
      if (chosen[id] && formulas_.belongs_to(id, stage)) ids.push_back(id);
    }
    return ids;
  }

  [[nodiscard]] std::string statements(Stage stage, const std::vector<bool>& needed) const {
    std::string text;
    for (const NodeId id : among(needed, stage)) {
      text += fmt::format("    const {} v{} = {};\n", formulas_.type(id), id, formulas_.value(id));
    }
    return text;
  }

  [[nodiscard]] std::string hoisted(Stage stage, std::string_view type, std::string_view name,
                                    std::string_view parameters) const {
    std::string fields;
    std::string values;
    for (const NodeId id : among(carried_, stage)) {
      fields += fmt::format(" {} v{};", formulas_.type(id), id);
      values += fmt::format("v{}, ", id);
    }
    return fmt::format("  struct {} {{{} }};\n", type, fields) +
           member(fmt::format("{} {}(const Arguments& a, {})", type, name, parameters),
                  fmt::format("{}    return {{{}}};\n", statements(stage, live_), values));
  }

  [[nodiscard]] std::string ranges(Stage stage, std::string_view side) const {
    std::string fields;
    std::string points;
    std::string hulls;
    for (const NodeId id : among(carried_, stage)) {
      fields += fmt::format(" {} r{};", formulas_.range_type(id), id);
      points += fmt::format("{}, ", formulas_.point(id, fmt::format("x.v{}", id)));
      hulls += fmt::format("hull(x.r{0}, y.r{0}), ", id);
    }
    return fmt::format("  struct alignas(8) {}Ranges {{{} }};\n", side, fields) +
           member(fmt::format("{0}Ranges ranges_of(const Per{0}& x)", side),
                  fmt::format("    return {{{}}};\n", points)) +
           member(fmt::format("{0}Ranges hull_of(const {0}Ranges& x, const {0}Ranges& y)", side),
                  fmt::format("    return {{{}}};\n", hulls));
  }

  [[nodiscard]] std::string at_pair(std::string_view type, std::string_view name, std::string_view more,
                                    const std::vector<NodeId>& roots, std::string_view ending) const {
    return member(
        fmt::format("{} {}(const Arguments& a, const PerHead& h, const PerQuery& q, const PerKey& k, float score{})",
                    type, name, more),
        statements(Stage::pair, needed_by(roots)) + std::string(ending));
  }

  [[nodiscard]] std::string additions() const {
    const WordLayout& layout = formulas_.layout();
    std::string text;
    for (const auto [id, slope] : graph_.load_slopes) {
      const Node& load = graph_.nodes[id];
      std::string offset = "0";
      for (int axis = 0; axis < load.arity; ++axis) {
        offset = fmt::format("({}) * a.words[{}] + {}", offset, layout.size(load.slot, axis),
                             formulas_.reference(load.operands[axis], Stage::pair));
      }
      const std::string wanted = fmt::format("(gradient != 0) & (a.words[{}] != 0)", layout.gradient(load.slot));
      const std::string addition = fmt::format("(float*)a.words[{}] + {}, gradient * {}", layout.gradient(load.slot),
                                               offset, formulas_.reference(slope, Stage::pair));
      text += is_fast_ ? fmt::format("    fast::add_if({}, {});\n", wanted, addition)
                       : fmt::format("    if ({}) atomicAdd({});\n", wanted, addition);
    }
    return text;
  }

  const Graph& graph_;
  Formulas formulas_;
  bool is_fast_;
  std::vector<NodeId> outputs_;
  std::vector<bool> live_;
  std::vector<bool> carried_;  ///< Read outside its own stage.
};

std::string definition(std::string_view header, std::string_view name, std::string_view members) {
  return fmt::format(
      "\n#include \"kernels/expr/narrow.hpp\"\n#include \"kernels/expr/{0}\"\n"
      "namespace warpfit::expr::math {{\nstruct {1} {{\n{2}}};\n}}\nusing warpfit::expr::math::{1};\n",
      header, name, members);
}

}  // namespace

std::string cuda_source(const Structure& structure, std::string_view name, Precision precision) {
  return definition(precision == Precision::exact ? "arithmetic.hpp" : "fast.cuh", name,
                    Writer(structure, precision).members());
}

std::string cuda_source_with_bounds(const Structure& mask, std::string_view name) {
  const Writer writer(mask, Precision::exact);
  return definition("ranges.hpp", name, writer.members() + writer.bounds());
}

}  // namespace warpfit::expr
