#include "ops/model/config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "jit/files.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops::model {
namespace {

using Json = nlohmann::json;

constexpr int kDeepestConfig = 32;
constexpr std::size_t kLongestList = std::size_t{1} << 17;  // One may name each matrix of each expert.

bool is_size(const Json& value, std::int64_t least, std::int64_t most) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= static_cast<double>(least) && number <= static_cast<double>(most) && number == std::floor(number);
}

}  // namespace

Config::Config(std::shared_ptr<const Json> json, std::string prefix)
    : json_(std::move(json)), prefix_(std::move(prefix)) {}

Config Config::parse(std::string_view json) {
  jit::check_json_depth(json, kDeepestConfig);
  try {
    auto parsed = std::make_shared<const Json>(Json::parse(json));
    if (!parsed->is_object()) throw Error(ErrorKind::bad_value, "not a model's config: expected a JSON object");
    return {std::move(parsed), ""};
  } catch (const Json::exception& error) {
    // Its message goes on to quote the file, which need not be text.
    const std::string_view what = error.what();
    const std::string_view cause = what.substr(0, what.find("; last read")).substr(what.find(' ') + 1);
    throw Error(ErrorKind::bad_value, fmt::format("not a model's config in JSON: {:.200}", cause));
  }
}

Config Config::with_defaults(std::string_view json) const {
  Json merged = Json::parse(json);
  merged.update(*json_);
  return {std::make_shared<const Json>(std::move(merged)), prefix_};
}

Config Config::with_alias(const std::string& name, const std::string& other) const {
  if (!has(other)) return *this;
  Json renamed = *json_;
  renamed[name] = at(other);
  return {std::make_shared<const Json>(std::move(renamed)), prefix_};
}

const Json& Config::at(const std::string& name) const {
  static const Json absent;
  const auto found = json_->find(name);
  return found == json_->end() ? absent : *found;
}

void Config::refuse(const std::string& name, std::string_view expected) const {
  const std::string value = json_->contains(name) ? at(name).dump(-1, ' ', true) : "missing";
  throw Error(ErrorKind::bad_value, fmt::format("{}{} is {:.60}; expected {}", prefix_, name, value, expected));
}

bool Config::has(const std::string& name) const { return !at(name).is_null(); }

std::optional<Config> Config::inside(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  if (!at(name).is_object()) refuse(name, "an object");
  return Config({json_, &at(name)}, prefix_ + name + ".");
}

std::int64_t Config::size(const std::string& name, std::int64_t least, std::int64_t most) const {
  if (!is_size(at(name), least, most)) refuse(name, fmt::format("a whole number from {} to {}", least, most));
  return at(name).get<std::int64_t>();
}

std::optional<std::int64_t> Config::optional_size(const std::string& name, std::int64_t least,
                                                  std::int64_t most) const {
  return has(name) ? std::optional{size(name, least, most)} : std::nullopt;
}

std::vector<std::int64_t> Config::sizes(const std::string& name, std::int64_t least) const {
  if (!has(name)) return {};
  if (!at(name).is_array()) return {size(name, least)};
  if (!std::ranges::all_of(at(name), [&](const Json& each) { return is_size(each, least, kLargestWidth); })) {
    refuse(name, fmt::format("whole numbers from {} to {}", least, kLargestWidth));
  }
  return at(name).get<std::vector<std::int64_t>>();
}

bool Config::flag(const std::string& name) const {
  if (has(name) && !at(name).is_boolean()) refuse(name, "true or false");
  return has(name) && at(name).get<bool>();
}

bool Config::is_positive(const std::string& name) const {
  if (has(name) && !at(name).is_number()) refuse(name, "a number");
  return has(name) && at(name).get<double>() > 0;
}

std::optional<std::string> Config::text(const std::string& name) const {
  if (!has(name)) return std::nullopt;
  if (!at(name).is_string()) refuse(name, "a string");
  return at(name).get<std::string>();
}

std::vector<std::string> Config::texts(const std::string& name) const {
  if (!has(name)) return {};
  const Json& list = at(name);
  if (!list.is_array() || list.size() > kLongestList || !std::ranges::all_of(list, &Json::is_string)) {
    refuse(name, fmt::format("a list of at most {} strings", kLongestList));
  }
  return list.get<std::vector<std::string>>();
}

std::int64_t Config::field_count() const { return static_cast<std::int64_t>(json_->size()); }

}  // namespace warpfit::ops::model
