#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "ops/checks.hpp"
#include "ops/matrix.hpp"

namespace warpfit::ops {

/// A problem as JSON. An operation lists its fields once, and the same calls write them or read them. Reading throws
/// `Error`, naming the field, for a value that no call could have had. Users store this, so names never change.
class WorkFields {
 public:
  /// The JSON that `list_fields(fields, problem)` writes. The problem is a copy, since that function also reads.
  // NOLINTBEGIN(performance-unnecessary-value-param, misc-const-correctness): `list_fields` may change both.
  template <class Problem, class List>
  [[nodiscard]] static std::string written(std::string_view op, Problem problem, const List& list_fields) {
    WorkFields fields = writing(op);
    list_fields(fields, problem);
    return fields.json();
  }
  // NOLINTEND(performance-unnecessary-value-param, misc-const-correctness)
  [[nodiscard]] static WorkFields reading(std::string_view json);

  void size(const std::string& name, std::int64_t& value, std::int64_t least, std::int64_t most = kLargestSize);
  /// A row count, rounded up to its bucket.
  void rows(const std::string& name, std::int64_t& value);
  void flag(const std::string& name, bool& value);
  void text(const std::string& name, std::string& value);
  /// Whether to list a field that earlier releases lacked: in writing, if it is `needed`; in reading, if it is there.
  [[nodiscard]] bool lists(const std::string& name, bool needed) const;
  /// Such a field, which is false if it is absent.
  void added_flag(const std::string& name, bool& value);
  /// `names` are in the enumeration's order.
  template <class Enum>
  void choice(const std::string& name, Enum& value, std::span<const std::string_view> names) {
    value = static_cast<Enum>(index(name, static_cast<std::size_t>(value), names));
  }
  /// Of fp16, bf16 or fp32 values.
  void layout(const std::string& name, Layout& value);
  void layout(const std::string& name, std::optional<Layout>& value);
  /// Of such values, or of quantised ones.
  void layout(const std::string& name, OperandLayout& value);

 private:
  WorkFields(std::shared_ptr<nlohmann::ordered_json> json, bool reads, std::string prefix);
  [[nodiscard]] static WorkFields writing(std::string_view op);
  [[nodiscard]] std::string json() const;
  [[nodiscard]] WorkFields inside(const std::string& name);
  [[nodiscard]] std::size_t index(const std::string& name, std::size_t value, std::span<const std::string_view> names);
  void values(Layout& layout, bool quantized);
  /// Null if it is absent.
  [[nodiscard]] nlohmann::ordered_json& at(const std::string& name) const;
  [[noreturn]] void refuse(const std::string& name, std::string_view expected) const;

  std::shared_ptr<nlohmann::ordered_json> json_;
  bool reads_;
  std::string prefix_;
};

}  // namespace warpfit::ops
