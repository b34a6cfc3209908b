#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "expr/cuda.hpp"
#include "expr/graph.hpp"
#include "expr/words.hpp"

namespace warpfit::expr {

/// The outermost loop in which a term can be computed.
enum class Stage : std::uint8_t { head, query, key, pair };

[[nodiscard]] Stage stage_of(const Node& node);

/// Each node of a function as CUDA text, in the members that src/expr/cuda.hpp lists. Node 7 is called `v7`, and its
/// range `r7`.
class Formulas {
 public:
  Formulas(const Structure& structure, Precision precision);

  [[nodiscard]] const WordLayout& layout() const { return layout_; }
  [[nodiscard]] std::string_view type(NodeId id) const;
  /// Constants and scalars cost nothing, so no stage holds them in a register.
  [[nodiscard]] bool belongs_to(NodeId id, Stage stage) const;
  [[nodiscard]] std::string reference(NodeId id, Stage from) const;
  [[nodiscard]] std::string value(NodeId id) const;

  [[nodiscard]] std::string_view range_type(NodeId id) const;
  /// The range of one value.
  [[nodiscard]] std::string point(NodeId id, std::string_view value) const;
  /// Of a node of the pair stage.
  [[nodiscard]] std::string range(NodeId id) const;
  [[nodiscard]] std::string range_reference(NodeId id) const;

 private:
  [[nodiscard]] std::string size(const Node& index, std::string_view type) const;
  [[nodiscard]] std::string load(const Node& node, std::span<const std::string> indices) const;
  [[nodiscard]] std::string exact_call(const Node& node) const;
  [[nodiscard]] std::string real_call(NodeId id) const;

  const Structure& structure_;
  std::span<const Node> nodes_;
  WordLayout layout_;
  Precision precision_;
  std::vector<bool> exact_;
};

}  // namespace warpfit::expr
