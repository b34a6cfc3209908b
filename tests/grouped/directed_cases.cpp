#include <array>
#include <climits>
#include <functional>
#include <string>
#include <utility>

#include "grouped/grouped_case.hpp"

namespace warpfit::testing {
namespace {

using ops::Scaling;
using enum Arrangement;
using Change = std::function<void(GroupedCase&)>;

struct Weight {
  const char* name;
  std::optional<Format> format;
};

constexpr Weight kPlain{"Plain", {}};
constexpr Weight kFp8{"Fp8", Format::fp8};
constexpr Weight kMxfp8{"Mxfp8", Format::mxfp8};
constexpr Weight kMxfp4{"Mxfp4", Format::mxfp4};
constexpr Weight kNvfp4{"Nvfp4", Format::nvfp4};

void as_it_is(GroupedCase& /*spec*/) {}

Change sized(const std::vector<int>& sizes, std::int64_t n = 128, std::int64_t k = 256) {
  return [=](GroupedCase& c) { c.sizes = sizes, c.n = n, c.k = k; };
}

Change ragged(std::int64_t n, std::int64_t k) {
  return [=](GroupedCase& c) { c.n = n, c.k = k; };
}

Change both(const Change& first, const Change& second) {
  return [=](GroupedCase& c) { first(c), second(c); };
}

void quantize_input(GroupedCase& c) { c.quantize_input = true; }
void quantized_x(GroupedCase& c) { c.x = {.format = c.weight.format, .fp8_scaling = Scaling::block_1x128}; }
void transposed_weight(GroupedCase& c) { c.weight.placement = {column_major}; }
void in_fp16(GroupedCase& c) { c.dtype = DType::fp16; }
void with_bias(GroupedCase& c) { c.bias = TensorCase{}; }
void gated(GroupedCase& c) { c.gated = true, c.activation = Activation::silu, c.n = 2 * 136; }

void like_gpt_oss(GroupedCase& c) {
  gated(c), with_bias(c);
  c.activation = Activation::clamped_swiglu;
  c.interleaved = c.grouping != Grouping::none;
  c.k = 352;
}

void unaligned(GroupedCase& c) {
  c.x.placement = c.weight.placement = c.weight.scales_placement = c.out.placement = {padded, 1};
  c.bias = TensorCase{.placement = {spaced, 1}};
}

std::vector<int> scattered(int groups) {
  std::vector<int> sizes(groups);
  for (int i = 0; i < groups; ++i) sizes[i] = i * 7 % 5 == 2 || (i > 40 && i < 110) ? 0 : 1 + (i * 11 % 6);
  return sizes;
}

/// Names each case by its grouping, its weight and what it adds.
class Cases {
 public:
  explicit Cases(DType dtype) : dtype_(dtype) {}

  NamedGroupedCase& add(Grouping grouping, const Weight& weight, const std::string& name, const Change& change) {
    constexpr std::array kGroupings{"Dense", "Offsets", "Counts", "Segments", "Depth"};
    GroupedCase spec{.grouping = grouping, .dtype = dtype_, .weight = {weight.format}};
    if (grouping == Grouping::none) spec.sizes = {37};
    change(spec);
    return all.emplace_back(kGroupings.at(static_cast<int>(grouping)) + (weight.name + name), spec);
  }

  std::vector<NamedGroupedCase> all;

 private:
  DType dtype_;
};

void add_formats(Cases& cases, Grouping grouping) {
  const bool is_dense = grouping == Grouping::none;
  for (const Weight& weight : {kPlain, kFp8, kMxfp8, kMxfp4, kNvfp4}) {
    if (is_dense && weight.format.value_or(Format::fp8) == Format::fp8) continue;
    cases.add(grouping, weight, "Usual", as_it_is);
    if (weight.format) cases.add(grouping, weight, "QuantizedX", quantized_x);
    if (grouping == Grouping::segments) continue;
    if (weight.format) cases.add(grouping, weight, "QuantizeInput", quantize_input);
    cases.add(grouping, weight, "Ragged", ragged(75, 202));
    if (grouping == Grouping::counts) continue;
    cases.add(grouping, weight, "Fp16", in_fp16);
    cases.add(grouping, weight, "TransposedWeight", transposed_weight);
    cases.add(grouping, weight, "Unaligned", unaligned);
    cases.add(grouping, weight, "GptOss", like_gpt_oss);
    cases.add(grouping, weight, "Deep", sized(is_dense ? std::vector{1} : std::vector{1, 0, 2}, 40, 2880));
  }
}

void add_group_sizes(Cases& cases, Grouping grouping) {
  cases.add(grouping, kPlain, "OneExpert", sized({45}));
  cases.add(grouping, kPlain, "OneRow", sized({0, 1, 0})).spec.spare_rows = 0;
  cases.add(grouping, kPlain, "NoRows", sized({0, 0, 0}));
  cases.add(grouping, kPlain, "AllOnOne", sized({0, 0, 300, 0}, 64, 64)).spec.spare_rows = 0;
  cases.add(grouping, kPlain, "TileEdges", sized({8, 16, 17, 64, 65, 128, 129, 7}, 64, 64));
  cases.add(grouping, kPlain, "Experts33", sized(scattered(33), 32, 64));
  cases.add(grouping, kPlain, "Experts512", sized(scattered(512), 16, 32));
  GroupedCase& wild = cases.add(grouping, kPlain, "OutOfRange", sized({0, 9, 40, 0})).spec;
  wild.spare_rows = 0;
  wild.bounds = {-5, 9, INT_MAX, grouping == Grouping::counts ? INT_MIN : 1000};
  if (grouping == Grouping::depth) return;
  for (const Weight& weight : {kFp8, kNvfp4}) cases.add(grouping, weight, "Experts512", sized(scattered(512), 16, 32));
  cases.add(grouping, kPlain, "HintTooLow", sized({200, 3, 90}, 64, 64)).spec.expected_rows = 1;
  cases.add(grouping, kPlain, "HintTooHigh", sized({2, 1, 300, 3}, 64, 64)).spec.expected_rows = 300;
}

void add_options(Cases& cases) {
  using enum Grouping;
  cases.add(offsets, kPlain, "Fp32", [](GroupedCase& c) { c.dtype = DType::fp32; });
  cases.add(offsets, kMxfp4, "Fp32", [](GroupedCase& c) { c.dtype = DType::fp32; });
  cases.add(offsets, kPlain, "NoDepth", both(ragged(64, 0), with_bias));
  cases.add(offsets, kPlain, "Bias", with_bias);
  cases.add(offsets, kPlain, "Gated", gated);
  cases.add(offsets, kPlain, "Interleaved", gated).spec.interleaved = true;
  cases.add(offsets, kPlain, "InterleavedTransposed", both(like_gpt_oss, transposed_weight));
  cases.add(offsets, kPlain, "SharedWeightRows", [](GroupedCase& c) { c.weight.placement = {swapped}; });
  cases.add(offsets, kPlain, "TransposedX", [](GroupedCase& c) { c.x.placement = {column_major}; });
  cases.add(offsets, kFp8, "Gated", both(gated, quantize_input));
  cases.add(counts, kFp8, "GptOss", both(like_gpt_oss, quantize_input));
  cases.add(counts, kPlain, "GroupsInsideRows", [](GroupedCase& c) { c.x.placement = c.out.placement = {swapped}; });
  cases.add(counts, kPlain, "Unaligned", unaligned);
  cases.add(counts, kPlain, "Fp32Out", [](GroupedCase& c) { c.out = {DType::fp32}; });
  cases.add(counts, kFp8, "ScalesSideBySide", both(sized({20, 0, 61}), quantized_x)).spec.x.scales_placement = {
      column_major};
  cases.add(counts, kFp8, "E8m0Scales", quantize_input).spec.weight.fp8_scale_dtype = DType::e8m0;
  cases.add(counts, kFp8, "RowScales", as_it_is).spec.weight.fp8_scaling = Scaling::per_row;
  cases.add(offsets, kFp8, "TensorScale", quantize_input).spec.weight.fp8_scaling = Scaling::per_tensor;
  cases.add(offsets, kFp8, "RaggedQuantizeInput", both(ragged(200, 320), quantize_input));
  cases.add(offsets, kNvfp4, "RaggedQuantizeInput", both(ragged(72, 202), quantize_input));
  cases.add(offsets, kNvfp4, "OneGlobalScale", as_it_is).spec.weight.global_scale = GlobalScale::one;
  cases.add(offsets, kNvfp4, "NoGlobalScale", as_it_is).spec.weight.global_scale = GlobalScale::absent;
  cases.add(offsets, kMxfp4, "Mxfp8X", as_it_is).spec.x.format = Format::mxfp8;
  cases.add(offsets, kMxfp4, "TransposedScales", as_it_is).spec.weight.scales_placement = {column_major};
  cases.add(segments, kPlain, "OutOfRange", as_it_is).spec.bounds = {4};
  // The scales take the weight out of fp16's range.
  for (const auto& [name, exponent] : {std::pair{"HugeScalesFp16", 24}, {"TinyScalesFp16", -30}}) {
    GroupedCase& spec = cases.add(none, kMxfp4, name, in_fp16).spec;
    spec.weight.exponent = exponent;
    spec.out = {DType::fp32};
  }
  cases.add(depth, kPlain, "Usual", as_it_is);
  cases.add(depth, kPlain, "Ragged", ragged(75, 202));
  cases.add(depth, kPlain, "Fp16ToFp32", in_fp16).spec.out = {DType::fp32};
}

void add_every_plan(Cases& cases) {
  using enum Grouping;
  const Change few = sized({3, 0, 18, 9, 1}, 200, 640);
  const Change many = sized({270, 0, 5, 131}, 264, 256);
  const std::size_t first = cases.all.size();
  for (const auto& [name, size] : {std::pair{"FewRows", few}, {"ManyRows", many}}) {
    cases.add(offsets, kPlain, name, size);
    cases.add(counts, kFp8, name, size);
    cases.add(counts, kFp8, name + std::string("QuantizedX"), both(size, quantized_x));
    cases.add(offsets, kMxfp4, name + std::string("GptOss"), both(like_gpt_oss, size));
    cases.add(counts, kNvfp4, name, size);
  }
  // These have more tiles than the hint launches blocks for.
  const Change crowded = sized({1100, 0, 610, 41}, 1280, 40);
  cases.add(counts, kPlain, "Crowded", crowded).spec.expected_rows = 1;
  cases.add(counts, kNvfp4, "Crowded", crowded).spec.expected_rows = 20;
  cases.add(counts, kFp8, "Crowded", crowded).spec.expected_rows = 64;
  cases.add(offsets, kFp8, "ManyRowsGated", both(both(gated, many), quantize_input));
  cases.add(segments, kFp8, "ManyRows", both(many, quantized_x));
  cases.add(depth, kPlain, "ManyRows", many);
  cases.add(none, kMxfp8, "FewRows", sized({5}, 200, 1184));
  cases.add(none, kNvfp4, "ManyRows", sized({270}, 264, 256));
  for (std::size_t i = first; i < cases.all.size(); ++i) cases.all[i].for_every_plan = true;
}

void add_backward(Cases& cases) {
  const std::size_t first = cases.all.size();
  for (const Grouping grouping : {Grouping::offsets, Grouping::counts}) {
    for (const Weight& weight : {kPlain, kFp8, kMxfp8, kMxfp4, kNvfp4})
      cases.add(grouping, weight, "Usual", ragged(136, 160));
    cases.add(grouping, kPlain, "UnevenExperts", sized({162, 0, 2577, 446, 0, 83}, 16, 24));
    cases.add(grouping, kPlain, "NoRows", sized({0, 0}, 16, 24)).spec.spare_rows = 0;
    cases.add(grouping, kPlain, "Unaligned", both(unaligned, ragged(75, 202))).spec.out.dtype = DType::fp32;
  }
  for (std::size_t i = first; i < cases.all.size(); ++i) cases.all[i].backward = true;
}

}  // namespace

std::vector<NamedGroupedCase> grouped_cases(DType dtype) {
  using enum Grouping;
  Cases cases(dtype);
  for (const Grouping grouping : {none, offsets, counts, segments}) add_formats(cases, grouping);
  for (const Grouping grouping : {offsets, counts, depth}) add_group_sizes(cases, grouping);
  cases.add(offsets, kFp8, "UnevenExperts", both(sized({162, 0, 2577, 446, 0, 83}, 24, 64), quantize_input));
  add_options(cases);
  add_every_plan(cases);
  add_backward(cases);
  return cases.all;
}

}  // namespace warpfit::testing
