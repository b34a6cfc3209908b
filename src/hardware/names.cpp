// Turns what people type into a device.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>

#include "hardware/architecture.hpp"
#include "hardware/catalogue.hpp"
#include "hardware/driver.hpp"
#include "hardware/table.hpp"
#include "warpfit/error.hpp"

namespace warpfit {
namespace hardware {
namespace {

constexpr std::size_t kLongestName = 100;
constexpr std::string_view kBrandWords = "nvidia tesla geforce gpu tensorcore";
constexpr std::string_view kExpected = "a product such as t4 or rtx-4090, or a capability such as 10.3 or sm_103";

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Lower-case letters and digits, and the characters in `kept`.
std::string squash(std::string_view text, std::string_view kept = "") {
  std::string squashed;
  for (char c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
    if (is_digit(c) || (c >= 'a' && c <= 'z') || kept.find(c) != std::string_view::npos) squashed += c;
  }
  return squashed;
}

std::vector<std::string_view> words_of(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(text.size(), words.back().size() + 1));
  }
  return words;
}

/// Removes the first of `words` that `text` starts with.
bool take_prefix(std::string_view& text, std::string_view words) {
  for (const std::string_view word : words_of(words)) {
    if (!text.starts_with(word)) continue;
    text.remove_prefix(word.size());
    return true;
  }
  return false;
}

std::optional<int> take_number(std::string_view& text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{}) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return number;
}

/// Whether `text` is made of the product's words, in any order, with a model among them.
// NOLINTNEXTLINE(misc-no-recursion): each level takes a word from a short text.
bool spells(std::string_view text, const Product& product, bool has_model) {
  if (text.empty()) return has_model;
  for (const std::string_view words : {product.models, product.qualifiers, kBrandWords}) {
    for (const std::string_view word : words_of(words)) {
      if (text.starts_with(word) && spells(text.substr(word.size()), product, has_model || words == product.models)) {
        return true;
      }
    }
  }
  return false;
}

/// Reads "10.3", "sm_103", "compute_90a", "cc 8.6", "8.6+PTX" and the like.
std::optional<Version> read_capability(std::string_view name) {
  constexpr int kBase = 10;
  constexpr int kLargestMajor = 99;
  const std::string squashed = squash(name, ".,");
  std::string_view text = squashed;
  const bool labelled = take_prefix(text, "computecapability capability compute sm cc");
  const std::optional<int> number = take_number(text);
  if (!number || name.starts_with('-')) return std::nullopt;
  Version capability{*number / kBase, *number % kBase};
  if (take_prefix(text, ". ,")) {
    capability = {*number, take_number(text).value_or(kBase)};
  } else if (!labelled && find_architecture(capability) == nullptr) {
    return std::nullopt;  // A bare number is more likely a product than an invented capability.
  }
  take_prefix(text, "a f");
  take_prefix(text, "ptx");
  const bool in_range = capability.major >= 1 && capability.major <= kLargestMajor && capability.minor < kBase;
  return text.empty() && in_range ? std::optional(capability) : std::nullopt;
}

/// A capability says nothing of size, so that is borrowed from the nearest product.
Device describe_capability(Version capability) {
  Product nearest = nearest_product(capability);
  const std::string name = fmt::format("{} (sized like {})", to_string(capability), nearest.name);
  nearest.name = name;
  nearest.capability = capability;
  nearest.tensor_flops_per_clock =
      std::min(nearest.tensor_flops_per_clock, architecture_of(capability).tensor_flops_per_clock);
  return describe(nearest);
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (c == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

/// Products of which `text` is a part, or names the architecture.
std::vector<std::string_view> partial_matches(std::string_view text) {
  std::vector<std::string_view> names;
  for (const Product& product : products()) {
    if (squash(product.name).find(text) != std::string::npos ||
        squash(architecture_of(product.capability).name).starts_with(text)) {
      names.push_back(product.name);
    }
  }
  return names;
}

/// Products whose model is in `text`, or else a slip away from it.
std::vector<std::string_view> near_matches(std::string_view text) {
  std::vector<std::string_view> held;
  std::vector<std::string_view> close;
  for (const Product& product : products()) {
    const std::string_view model = words_of(product.models).front();
    if (text.find(model) != std::string_view::npos) held.push_back(product.name);
    if (std::min(edit_distance(text, model), edit_distance(text, squash(product.name))) <= 1) {
      close.push_back(product.name);
    }
  }
  return held.empty() ? close : held;
}

std::string complaint_about(std::string_view name) {
  const std::string squashed = squash(name);
  std::string_view text = squashed;
  while (take_prefix(text, kBrandWords)) {
  }
  std::vector<std::string_view> matches;
  if (text.size() > 2) matches = partial_matches(text);
  if (matches.size() > 1) return fmt::format("GPU '{}' is ambiguous: it could be {}", name, fmt::join(matches, ", "));
  if (matches.empty()) matches = near_matches(text);
  const std::string hint = matches.empty() ? "" : fmt::format(" (nearest: {})", fmt::join(matches, ", "));
  return fmt::format("unknown GPU '{}'{}; expected {}. `warpfit gpus` lists the products", name, hint, kExpected);
}

}  // namespace

const Product* find_product(std::string_view name) {
  const std::string text = squash(name);
  for (const Product& product : products()) {
    if (spells(text, product, false)) return &product;
  }
  return nullptr;
}

}  // namespace hardware

Device Device::named(std::string_view name) {
  using namespace hardware;
  if (name.size() > kLongestName) {
    throw Error(ErrorKind::bad_value, fmt::format("the GPU's name has {} characters, over the limit of {}; expected {}",
                                                  name.size(), kLongestName, kExpected));
  }
  if (const Product* product = find_product(name)) return describe(*product);
  if (const std::optional<Version> capability = read_capability(name)) return describe_capability(*capability);

  const std::string squashed = squash(name, ":-");
  if (squashed == "cpu") return host_device();
  if (squashed == "cuda") return at(current_ordinal());
  if (std::string_view text = squashed; take_prefix(text, "cuda:")) {
    if (const std::optional<int> ordinal = take_number(text); ordinal >= 0 && text.empty()) return at(*ordinal);
  }
  throw Error(ErrorKind::bad_value, complaint_about(name));
}

}  // namespace warpfit
