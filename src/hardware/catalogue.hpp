#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "warpfit/device.hpp"

namespace warpfit::hardware {

struct Product {
  std::string_view name;
  std::string_view models;      ///< Words of which a spelling holds at least one.
  std::string_view qualifiers;  ///< Words that a spelling may add.
  Version capability;
  int sms = 0;
  std::int64_t memory_bytes = 0;
  double bandwidth_gbs = 0;
  double clock_ghz = 0;
  int tensor_flops_per_clock = 0;
};

/// In order of capability. The first of a capability stands for it, and the first of a model is what its bare name
/// means.
[[nodiscard]] std::span<const Product> products();

/// Null unless `name` is a spelling of a product.
[[nodiscard]] const Product* find_product(std::string_view name);

/// The product that stands for the capability, or for the closest older one.
[[nodiscard]] const Product& nearest_product(Version capability);

/// The product with its architecture's features and limits.
[[nodiscard]] Device describe(const Product& product);

[[nodiscard]] const Device& host_device();

}  // namespace warpfit::hardware
