#include "ops/work_fields.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>
#include <bit>
#include <nlohmann/json.hpp>
#include <utility>

#include "ops/tensor.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

using Json = nlohmann::ordered_json;

constexpr auto kDTypes =
    std::to_array<std::string_view>({"fp32", "fp16", "bf16", "e4m3", "e8m0", "int32", "int64", "bool", "e2m1x2"});
constexpr auto kOrders = std::to_array<std::string_view>({"row_major", "column_major", "strided"});
constexpr auto kScalings =
    std::to_array<std::string_view>({"none", "128x128", "1x128", "row", "tensor", "1x32", "1x16"});

}  // namespace

WorkFields::WorkFields(std::shared_ptr<Json> json, bool reads, std::string prefix)
    : json_(std::move(json)), reads_(reads), prefix_(std::move(prefix)) {}

WorkFields WorkFields::writing(std::string_view op) { return {std::make_shared<Json>(Json{{"op", op}}), false, ""}; }

WorkFields WorkFields::reading(std::string_view json) { return {std::make_shared<Json>(Json::parse(json)), true, ""}; }

std::string WorkFields::json() const { return json_->dump(); }

Json& WorkFields::at(const std::string& name) const { return (*json_)[name]; }

void WorkFields::refuse(const std::string& name, std::string_view expected) const {
  const std::string value = at(name).is_null() ? "missing" : at(name).dump(-1, ' ', true);
  throw Error(ErrorKind::bad_value, fmt::format("{}{} is {:.40}; expected {}", prefix_, name, value, expected));
}

WorkFields WorkFields::inside(const std::string& name) {
  if (reads_ && !at(name).is_object()) refuse(name, "an object");
  return {{json_, &at(name)}, reads_, prefix_ + name + "."};
}

void WorkFields::size(const std::string& name, std::int64_t& value, std::int64_t least, std::int64_t most) {
  Json& field = at(name);
  if (!reads_) field = value;
  if (reads_ && (!field.is_number_integer() || field.get<std::int64_t>() < least || field.get<std::int64_t>() > most)) {
    refuse(name, fmt::format("{} to {}", least, most));
  }
  value = field.get<std::int64_t>();
}

void WorkFields::rows(const std::string& name, std::int64_t& value) {
  size(name, value, 1, row_bucket(kLargestSize));
  if (reads_) value = row_bucket(value);
}

void WorkFields::flag(const std::string& name, bool& value) {
  if (!reads_) at(name) = value;
  if (!at(name).is_boolean()) refuse(name, "true or false");
  value = at(name).get<bool>();
}

void WorkFields::text(const std::string& name, std::string& value) {
  if (!reads_) at(name) = value;
  if (!at(name).is_string()) refuse(name, "a string");
  value = at(name).get<std::string>();
}

bool WorkFields::lists(const std::string& name, bool needed) const { return reads_ ? json_->contains(name) : needed; }

void WorkFields::added_flag(const std::string& name, bool& value) {
  if (lists(name, value)) flag(name, value);
}

std::size_t WorkFields::index(const std::string& name, std::size_t value, std::span<const std::string_view> names) {
  if (!reads_) at(name) = names[value];
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (at(name).is_string() && at(name).get<std::string_view>() == names[i]) return i;
  }
  refuse(name, fmt::format("one of {}", fmt::join(names, ", ")));
}

void WorkFields::values(Layout& layout, bool quantized) {
  choice("dtype", layout.dtype, kDTypes);
  choice("order", layout.order, kOrders);
  std::int64_t alignment = layout.alignment;
  size("alignment", alignment, 1);
  if (!reads_) return;
  if (quantized ? layout.dtype != DType::e4m3 && layout.dtype != DType::e2m1x2 : !is_float(layout.dtype)) {
    refuse("dtype", quantized ? "e4m3 or e2m1x2" : "fp16, bf16 or fp32");
  }
  if (alignment < size_of(layout.dtype) || alignment > 16 || !std::has_single_bit(static_cast<unsigned>(alignment))) {
    refuse("alignment", "a power of two from the element's size to 16");
  }
  layout.alignment = static_cast<std::uint8_t>(alignment);
}

void WorkFields::layout(const std::string& name, Layout& value) { inside(name).values(value, false); }

void WorkFields::layout(const std::string& name, std::optional<Layout>& value) {
  if (reads_ && !at(name).is_null()) value.emplace();
  if (value) layout(name, *value);
}

void WorkFields::layout(const std::string& name, OperandLayout& value) {
  WorkFields operand = inside(name);
  operand.choice("scaling", value.scaling, kScalings);
  operand.values(value.values, value.quantized());
  if (!value.quantized()) return;
  operand.choice("scale_dtype", value.scale_dtype, kDTypes);
  operand.flag("scales_side_by_side", value.scales_side_by_side);
  if (value.microscaled()) {
    std::int64_t alignment = value.scale_alignment;
    operand.size("scale_alignment", alignment, 0, 16);
    if (std::popcount(static_cast<unsigned>(alignment)) > 1) operand.refuse("scale_alignment", "0 or a power of two");
    value.scale_alignment = static_cast<std::uint8_t>(alignment);
  }
  if (!reads_) return;
  const FormatParts parts = parts_of(value.format());
  if (value.values.dtype != parts.values) operand.refuse("dtype", name_of(parts.values));
  if (value.scale_dtype != parts.scales && (value.microscaled() || value.scale_dtype != DType::e8m0)) {
    operand.refuse("scale_dtype", value.microscaled() ? name_of(parts.scales) : "fp32 or e8m0");
  }
  if (value.scales_side_by_side && (value.scaling != Scaling::block_1x128 || value.scale_dtype != DType::fp32)) {
    operand.refuse("scales_side_by_side", "false, except for 1x128 fp32 scales");
  }
}

}  // namespace warpfit::ops
