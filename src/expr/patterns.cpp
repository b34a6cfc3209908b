#include "expr/patterns.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "expr/interval.hpp"

namespace warpfit::expr {
namespace {

/// A function's nodes, and which of them are the same for every pair of every call.
class Terms {
 public:
  explicit Terms(const Function& function) : nodes_(function.structure().graph().value_nodes()) {
    constexpr math::Integers kAnyIndex{0, std::numeric_limits<int>::max()};
    intervals_ = analyse(function, {kAnyIndex, kAnyIndex, kAnyIndex, kAnyIndex}, 0);
  }

  [[nodiscard]] const Node& operator[](NodeId id) const { return nodes_[id]; }
  [[nodiscard]] NodeId result() const { return static_cast<NodeId>(nodes_.size() - 1); }

  [[nodiscard]] std::optional<double> constant(NodeId id) const {
    const auto& [integer, real] = intervals_[id];
    if (nodes_[id].type == Type::real) return real.is_point() ? std::optional<double>(real.low) : std::nullopt;
    return integer.is_point() ? std::optional(static_cast<double>(integer.low)) : std::nullopt;
  }

  /// The constant operand of a node that has two, and the other.
  [[nodiscard]] std::optional<std::pair<double, NodeId>> split(const Node& node) const {
    if (const auto first = constant(node.operands[0])) return std::pair(*first, node.operands[1]);
    if (const auto second = constant(node.operands[1])) return std::pair(*second, node.operands[0]);
    return std::nullopt;
  }

 private:
  std::span<const Node> nodes_;
  std::vector<Interval> intervals_;
};

/// query * `by_query` + key * `by_key` + `offset`. One that is not of this form, or might wrap, has a NaN offset.
struct Linear {
  double by_query = 0;
  double by_key = 0;
  double offset = std::numeric_limits<double>::quiet_NaN();

  [[nodiscard]] Linear plus(double factor, const Linear& other) const {
    const Linear sum{by_query + factor * other.by_query, by_key + factor * other.by_key,
                     offset + factor * other.offset};
    return std::abs(sum.by_query) + std::abs(sum.by_key) < 0x1p20 && std::abs(sum.offset) < 0x1p50 ? sum : Linear{};
  }
};
constexpr Linear kZero{0, 0, 0};

class BandFinder {
 public:
  explicit BandFinder(const Function& mask) : terms_(mask) {
    for (NodeId id = 0; id <= terms_.result(); ++id) linears_.push_back(linear(id));
    // Nodes follow their operands, so each hears all that is required of it before its turn.
    required_.resize(linears_.size());
    required_.back()[1] = true;
    for (std::size_t id = required_.size(); id-- > 0;) {
      for (const bool value : {false, true}) {
        if (required_[id][value ? 1 : 0] && !require(static_cast<NodeId>(id), value)) band_.is_all = false;
      }
    }
  }

  [[nodiscard]] const Band& band() const { return band_; }

 private:
  [[nodiscard]] Linear linear(NodeId id) const {
    const Node& node = terms_[id];
    if (node.type != Type::integer) return {};
    if (const auto value = terms_.constant(id)) return kZero.plus(1, {0, 0, *value});
    if (node.op == Op::query || node.op == Op::key) return node.op == Op::query ? Linear{1, 0, 0} : Linear{0, 1, 0};
    if (node.op == Op::negate) return kZero.plus(-1, linears_[node.operands[0]]);
    if (node.op == Op::add || node.op == Op::subtract) {
      return linears_[node.operands[0]].plus(node.op == Op::add ? 1 : -1, linears_[node.operands[1]]);
    }
    const auto scaled = node.op == Op::multiply ? terms_.split(node) : std::nullopt;
    return scaled ? kZero.plus(scaled->first, linears_[scaled->second]) : Linear{};
  }

  /// Narrows the band to the pairs where a boolean has this value. False if a band cannot say which those are.
  bool require(NodeId id, bool value) {
    const Node& node = terms_[id];
    const auto pass_on = [&](NodeId operand, bool wanted) { return required_[operand][wanted ? 1 : 0] = true; };
    if (const auto constant = terms_.constant(id)) return (*constant != 0) == value;
    if (node.op == (value ? Op::bit_and : Op::bit_or)) {
      return pass_on(node.operands[0], value) && pass_on(node.operands[1], value);
    }
    if (node.op == Op::bit_and || node.op == Op::bit_or || node.op == Op::bit_xor) {
      const auto parts = terms_.split(node);
      return parts && pass_on(parts->second, value != (node.op == Op::bit_xor && parts->first != 0));
    }
    if (!is_comparison(node.op)) return false;
    const NodeId a = node.operands[0];
    const NodeId b = node.operands[1];
    if (node.op == Op::equal) return value && order(a, b, false) && order(b, a, false);
    const bool rises = node.op == Op::less || node.op == Op::less_equal;
    const bool strict = (node.op == Op::less || node.op == Op::greater) == value;
    return rises == value ? order(a, b, strict) : order(b, a, strict);
  }

  /// Requires that a <= b, or a < b.
  bool order(NodeId a, NodeId b, bool strict) {
    Linear above = linears_[b];
    Linear below = linears_[a];
    if (terms_[a].type == Type::real) {
      // An integer compares with a small real as it would without rounding.
      const auto parts = terms_.split({.operands = {a, b}});
      if (!parts || terms_[parts->second].op != Op::to_real || !(std::abs(parts->first) < 0x1p23)) return false;
      const bool is_upper_bound = parts->second == a;
      (is_upper_bound ? a : b) = terms_[parts->second].operands[0];
      (is_upper_bound ? above : below) = {0, 0, parts->first};
      (is_upper_bound ? below : above) = linears_[is_upper_bound ? a : b];
    }
    if (terms_[a].op != Op::absolute) return at_most_zero(below.plus(-1, above), strict);
    const Linear& inside = linears_[terms_[a].operands[0]];
    return at_most_zero(inside.plus(-1, above), strict) && at_most_zero(kZero.plus(-1, inside).plus(-1, above), strict);
  }

  bool at_most_zero(const Linear& x, bool strict) {
    if (std::isnan(x.offset) || std::abs(x.by_key) != 1 || x.by_query != -x.by_key) return false;
    const auto most = static_cast<std::int64_t>(strict ? std::ceil(-x.offset) - 1 : std::floor(-x.offset));
    if (x.by_key > 0) {
      band_.highest = std::min(band_.highest.value_or(most), most);
    } else {
      band_.lowest = std::max(band_.lowest.value_or(-most), -most);
    }
    return true;
  }

  Terms terms_;
  std::vector<Linear> linears_;
  std::vector<std::array<bool, 2>> required_;  ///< Whether a kept pair needs the node to be false, and to be true.
  Band band_;
};

}  // namespace

Band band_of(const Function& mask) { return BandFinder(mask).band(); }

std::optional<double> soft_cap_of(const Function& score_mod) {
  const Graph& graph = score_mod.structure().graph();
  if (graph.nodes[graph.result].op != Op::multiply || !score_mod.tensors().empty()) return std::nullopt;
  const Terms terms(score_mod);
  const auto outer = terms.split(terms[terms.result()]);
  if (!outer || terms[outer->second].op != Op::tanh) return std::nullopt;
  const double cap = outer->first;
  const Node& scaled = terms[terms[outer->second].operands[0]];
  const bool divides = scaled.op == Op::quotient && terms[scaled.operands[0]].op == Op::score;
  const auto inner = divides || scaled.op == Op::multiply ? terms.split(scaled) : std::nullopt;
  if (!inner || terms[inner->second].op != Op::score || cap <= 0 || !std::isfinite(cap)) return std::nullopt;
  const bool undoes = divides ? inner->first == cap : std::abs(inner->first * cap - 1) < 0x1p-23;
  return undoes ? std::optional(cap) : std::nullopt;
}

}  // namespace warpfit::expr
