#include "hardware/architecture.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <utility>

#include "hardware/table.hpp"
#include "warpfit/error.hpp"

namespace warpfit {

std::vector<std::string_view> FeatureSet::names() const {
  static constexpr auto kNames = std::to_array<std::pair<Feature, std::string_view>>({
      {Feature::fp16_tensor_cores, "fp16_tensor_cores"},
      {Feature::bf16_tensor_cores, "bf16_tensor_cores"},
      {Feature::fp8_tensor_cores, "fp8_tensor_cores"},
      {Feature::fp8_convert, "fp8_convert"},
      {Feature::async_copy, "async_copy"},
      {Feature::tma, "tma"},
      {Feature::clusters, "clusters"},
      {Feature::dependent_launch, "dependent_launch"},
      {Feature::wgmma, "wgmma"},
      {Feature::tcgen05, "tcgen05"},
      {Feature::load_matrix, "load_matrix"},
      {Feature::fp8_mma, "fp8_mma"},
      {Feature::block_scaled_mma, "block_scaled_mma"},
  });
  std::vector<std::string_view> names;
  for (const auto& [feature, name] : kNames) {
    if (has(feature)) names.push_back(name);
  }
  return names;
}

namespace hardware {

std::string_view architecture_name(const Device& device) { return architecture_of(device.capability).name; }

bool has_run_on(const Device& device) { return architecture_of(device.capability).proven; }

std::string to_string(Version version) { return fmt::format("{}.{}", version.major, version.minor); }

Version parse_version(std::string_view text, std::string_view what) {
  constexpr unsigned kLargestPart = 999;
  std::array<unsigned, 3> parts{};
  std::string_view rest = text;
  for (unsigned& part : parts) {
    const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), part);
    if (error != std::errc{} || part > kLargestPart) break;
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
    if (rest.empty()) return {static_cast<int>(parts[0]), static_cast<int>(parts[1])};
    if (!rest.starts_with('.')) break;
    rest.remove_prefix(1);
  }
  throw Error(ErrorKind::bad_value, fmt::format("{} is '{}'; expected a CUDA version such as 13.0", what, text));
}

}  // namespace hardware
}  // namespace warpfit
