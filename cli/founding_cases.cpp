#include "cli/founding_cases.hpp"

#include <cstdint>

namespace warpfit::cli {
namespace {

using ops::AttentionShape;
using ops::LinearShape;

FoundingCase new_chip() {
  return {.name = "New chip",
          .summary = "FP8 block-scale linear on capability 10.7, which is newer than the compiler",
          .shapes = {LinearShape{.m = 12, .n = 1024, .k = 512, .format = Format::fp8},
                     LinearShape{.m = 1, .n = 2048, .k = 7168, .format = Format::fp8},
                     LinearShape{.m = 128, .n = 2048, .k = 7168, .format = Format::fp8}},
          .machines = {.gpus = {"10.7"}, .nvrtc = "13.0"}};
}

FoundingCase small_gpu() {
  constexpr std::int64_t kTokens = 512;
  constexpr std::int64_t kHidden = 768;
  constexpr std::int64_t kIntermediate = 1152;
  constexpr DType kType = DType::fp16;
  return {.name = "Small GPU",
          .summary = "ModernBERT-base's four GEMMs, for one who asks whether an A10 would beat a T4",
          .shapes = {LinearShape{.m = kTokens, .n = 3 * kHidden, .k = kHidden, .dtype = kType},
                     LinearShape{.m = kTokens, .n = kHidden, .k = kHidden, .dtype = kType, .residual = true},
                     LinearShape{.m = kTokens,
                                 .n = 2 * kIntermediate,
                                 .k = kHidden,
                                 .dtype = kType,
                                 .activation = Activation::gelu,
                                 .gated = true},
                     LinearShape{.m = kTokens, .n = kHidden, .k = kIntermediate, .dtype = kType, .residual = true}},
          .machines = {.gpus = {"T4", "A10"}}};
}

FoundingCase bad_build() {
  return {.name = "Bad build",
          .summary = "FP8 on Ada, and the prebuilt images that take over when the compiler's cannot be used",
          .shapes = {LinearShape{.m = 128, .n = 1024, .k = 1024, .format = Format::fp8, .quantize_input = true},
                     AttentionShape{
                         .heads = 8, .kv_heads = 2, .seq = 512, .head_dim = 128, .dtype = DType::e4m3, .causal = true}},
          .machines = {.gpus = {"L4"}, .nvrtc = "none"}};
}

FoundingCase old_gpu() {
  using expr::key, expr::query;
  const AttentionShape forward{.heads = 4,
                               .seq = 512,
                               .head_dim = 64,
                               .dtype = DType::fp16,
                               .score_mod = expr::score() - expr::abs(query() - key()) / 64,
                               .mask_mod = key() < 96 || key() <= query()};
  AttentionShape backward = forward;
  backward.backward = true;
  return {
      .name = "Old GPU",
      .summary = "Flex attention with a prefix mask and a relative bias, fused in both directions on a T4 and a V100",
      .shapes = {forward, backward},
      .machines = {.gpus = {"T4", "V100"}, .nvrtc = "12.9"}};
}

FoundingCase sibling_chip() {
  const auto masked = [](Format format) {
    return ops::GroupedShape{
        .product = {.m = 128, .n = 512, .k = 1024, .format = format}, .groups = 8, .masked = true, .expected_rows = 16};
  };
  return {.name = "Sibling chip",
          .summary = "Masked, block-scaled grouped GEMM on capability 10.3, which gets what 10.0 gets",
          .shapes = {masked(Format::nvfp4), masked(Format::mxfp8), masked(Format::fp8)},
          .machines = {.gpus = {"10.0", "10.3"}, .nvrtc = "13.0"}};
}

}  // namespace

std::vector<FoundingCase> founding_cases() { return {new_chip(), small_gpu(), bad_build(), old_gpu(), sibling_chip()}; }

}  // namespace warpfit::cli
