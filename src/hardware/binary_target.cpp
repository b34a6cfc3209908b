#include "hardware/binary_target.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "hardware/table.hpp"

namespace warpfit::hardware {
namespace {

Version capability_of(const BinaryTarget& target) {
  return {static_cast<int>(target.number / 10), static_cast<int>(target.number % 10)};
}

Fit fit_of_cubin(BinaryTarget target, const Device& device) {
  target.form = CodeForm::cubin;
  const Version built_for = capability_of(target);
  const std::vector<Target> known = targets_that_run(device);
  if (built_for == device.capability || std::ranges::find(known, Target{target.name()}) != known.end()) {
    return Fit::native;
  }
  if (built_for.major != device.capability.major || built_for > device.capability) return Fit::none;
  // NVIDIA's guides disagree on whether a Tegra chip runs the cubins of its desktop relatives.
  if (const Architecture* own = find_architecture(device.capability); own != nullptr && own->tegra) {
    return target.reach == Reach::plain ? Fit::uncertain : Fit::none;
  }
  return find_architecture(built_for) == nullptr && target.reach != Reach::specific ? Fit::native : Fit::none;
}

}  // namespace

std::string BinaryTarget::name() const {
  return fmt::format("{}_{}{}", form == CodeForm::cubin ? "sm" : (form == CodeForm::ptx ? "compute" : "lto"), number,
                     reach == Reach::specific ? "a" : (reach == Reach::family ? "f" : ""));
}

std::optional<BinaryTarget> parse_binary_target(std::string_view text, CodeForm form) {
  constexpr std::string_view kPrefix = "sm_";
  if (!text.starts_with(kPrefix)) return std::nullopt;
  BinaryTarget target{.form = form};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + kPrefix.size(), last, target.number);
  if (error != std::errc{}) return std::nullopt;
  if (end != last && *end == 'a') target.reach = Reach::specific;
  if (end != last && *end == 'f') target.reach = Reach::family;
  return target;
}

Fit fit_of(const BinaryTarget& target, const Device& device) {
  const Fit as_cubin = fit_of_cubin(target, device);
  if (target.form == CodeForm::cubin) return as_cubin;
  const bool is_portable = target.reach == Reach::plain && capability_of(target) <= device.capability;
  if (as_cubin != Fit::native && !is_portable) return Fit::none;
  return target.form == CodeForm::ptx ? Fit::jit : Fit::uncertain;
}

BinaryTarget target_to_build(const Device& device, bool every_instruction) {
  const BinaryTarget own{.number = static_cast<unsigned>(device.capability.major * 10 + device.capability.minor)};
  std::optional<BinaryTarget> family;
  BinaryTarget best = own;
  for (const Target& name : targets_that_run(device)) {
    const BinaryTarget target = parse_binary_target(name.name, CodeForm::cubin).value_or(own);
    if (capability_of(target).major != device.capability.major) continue;
    // A family's first target is the one that libraries know.
    if (target.reach == Reach::family) family = std::min(target, family.value_or(target));
    if (target.reach == Reach::specific && every_instruction) best = target;
  }
  return family.value_or(best);
}

Version toolkit_of_ptx(Version isa) {
  constexpr auto kOutOfStep = std::to_array<std::pair<Version, Version>>({
      {{6, 0}, {9, 0}},
      {{6, 1}, {9, 1}},
      {{6, 2}, {9, 2}},
      {{6, 3}, {10, 0}},
      {{6, 4}, {10, 1}},
      {{6, 5}, {10, 2}},
      {{8, 6}, {12, 7}},
      {{8, 7}, {12, 8}},
      {{8, 8}, {12, 9}},
  });
  const auto* found = std::ranges::find(kOutOfStep, isa, &std::pair<Version, Version>::first);
  if (found != kOutOfStep.end()) return found->second;
  return {isa.major + (isa.major < 6 ? 3 : 4), isa.minor};
}

bool has_suffixes(const BinaryTarget& target) { return capability_of(target) >= Version{9, 0}; }

bool has_wide_instructions(const BinaryTarget& target) { return capability_of(target) >= Version{7, 0}; }

}  // namespace warpfit::hardware
