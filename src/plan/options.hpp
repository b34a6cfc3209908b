#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "plan/ranking.hpp"

// What one family can run for a request, and where the code would come from.
namespace warpfit::planning {

struct Stock {
  /// What the family would run if all were well. Empty if it does not take the problem on this GPU.
  std::vector<Option> wanted;
  /// What it has code for: the compiler's images, or else those of the bundles.
  std::vector<Option> available;
  /// Why `available` is empty, or else which of its images have failed.
  std::optional<hardware::Refusal> trouble;
};

/// Loads and compiles nothing.
[[nodiscard]] Stock stock_of(const Contender& family, const Request& request);

/// For each bundle that has not failed the family, the configurations that it holds for the best target that has any.
[[nodiscard]] std::vector<Option> bundled_options(const Contender& family, const Request& request);

/// Spares a compiled option its compile, if a bundle holds the very images that the compiler would write.
void take_from_bundle(const Request& request, Option& option);

}  // namespace warpfit::planning
