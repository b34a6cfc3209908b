#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warpfit::ops::model {

/// Above any model's widths and vocabulary, and low enough that no count of parameters overflows.
inline constexpr std::int64_t kLargestWidth = std::int64_t{1} << 18;

/// An object in a config. Reading throws `Error`, naming the field, for a value of the wrong kind.
class Config {
 public:
  [[nodiscard]] static Config parse(std::string_view json);

  /// With the fields of that JSON object wherever it has none. A null stays, as it does in transformers.
  [[nodiscard]] Config with_defaults(std::string_view json) const;
  /// With the value of `other`, if there is one, as that of `name`.
  [[nodiscard]] Config with_alias(const std::string& name, const std::string& other) const;

  /// Whether it is there and not null. The optional results are empty otherwise, and so are the lists.
  [[nodiscard]] bool has(const std::string& name) const;
  [[nodiscard]] std::optional<Config> inside(const std::string& name) const;
  [[nodiscard]] std::int64_t size(const std::string& name, std::int64_t least = 1,
                                  std::int64_t most = kLargestWidth) const;
  [[nodiscard]] std::optional<std::int64_t> optional_size(const std::string& name, std::int64_t least = 1,
                                                          std::int64_t most = kLargestWidth) const;
  /// A list of them, or one alone.
  [[nodiscard]] std::vector<std::int64_t> sizes(const std::string& name, std::int64_t least = 1) const;
  [[nodiscard]] bool flag(const std::string& name) const;
  [[nodiscard]] bool is_positive(const std::string& name) const;
  [[nodiscard]] std::optional<std::string> text(const std::string& name) const;
  [[nodiscard]] std::vector<std::string> texts(const std::string& name) const;
  [[nodiscard]] std::int64_t field_count() const;

  [[noreturn]] void refuse(const std::string& name, std::string_view expected) const;

 private:
  Config(std::shared_ptr<const nlohmann::json> json, std::string prefix);
  [[nodiscard]] const nlohmann::json& at(const std::string& name) const;

  std::shared_ptr<const nlohmann::json> json_;
  std::string prefix_;
};

}  // namespace warpfit::ops::model
