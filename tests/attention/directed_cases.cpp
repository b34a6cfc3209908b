#include <climits>

#include "attention/cases.hpp"

namespace warpfit::testing {
namespace {

using enum Arrangement;
using Cases = std::vector<NamedCase>;

constexpr AttentionSizes kPlain{2, 2, 2, 150, 280, 64, 64};
constexpr AttentionSizes kSquare{1, 2, 2, 400, 400, 64, 64};
constexpr AttentionSizes kTall{1, 2, 2, 400, 140, 64, 64};
constexpr AttentionSizes kGrouped{1, 4, 2, 270, 270, 128, 128};
constexpr AttentionSizes kDecode{2, 8, 2, 1, 1500, 128, 128};
constexpr Alignment kTopLeft = Alignment::top_left;
constexpr Dropout kDropout{0.25F, 0x123456789abcULL, 0xfedcba98765ULL};

constexpr AttentionSizes of_width(std::int64_t width, std::int64_t value_width) {
  return {1, 2, 1, 140, 200, width, value_width};
}

Cases shapes(DType dtype) {
  Cases cases{
      {"OneTile", {{1, 1, 1, 128, 128, 64, 64}, dtype}},
      {"WholeTiles", {{1, 2, 2, 256, 384, 128, 128}, dtype}},
      {"Plain", {kPlain, dtype}},
      {"PlainWithoutLse", {.sizes = kPlain, .dtype = dtype, .lse = false}},
      {"Fp16", {kPlain, DType::fp16}},
      {"Bf16", {kPlain, DType::bf16}},
      {"Fp32", {kPlain, DType::fp32}},
      {"Fp32Results", {.sizes = kPlain, .dtype = dtype, .fp32_results = true}},
      {"Grouped", {kGrouped, dtype}},
      {"Short", {{2, 2, 2, 9, 13, 64, 64}, dtype}},
      {"ManyHeads", {{3, 100, 50, 20, 40, 64, 64}, dtype}},
      {"NoQueries", {.sizes = {.queries = 0}, .dtype = dtype, .sinks = true}},
      {"NoKeys", {.sizes = {.keys = 0}, .dtype = dtype, .sinks = true}},
      {"NoBatch", {.sizes = {.batch = 0}, .dtype = dtype, .sinks = true, .mask = dtype}},
      {"BatchOf65536", {{65536, 1, 1, 1, 2, 2, 2}, dtype}},
      {"HeadsOf65536", {{1, 65536, 65536, 1, 2, 2, 2}, dtype}},
      {"Width192And128", {of_width(192, 128), dtype}},
      {"Width64And256", {of_width(64, 256), dtype}},
      {"Swapped", {.sizes = kPlain, .dtype = dtype, .placement = {swapped}}},
      {"Misaligned", {.sizes = kPlain, .dtype = dtype, .placement = {padded, 1}}},
      {"ColumnMajor", {.sizes = kPlain, .dtype = dtype, .placement = {column_major}}},
      {"RepeatedKeys", {.sizes = kPlain, .dtype = dtype, .repeated_keys = true}},
      {"SharedKeys", {.sizes = kPlain, .dtype = dtype, .shared_keys = true}},
  };
  for (const int width : {32, 72, 80, 100, 136, 224, 256, 512}) {
    cases.push_back({"Width" + std::to_string(width), {of_width(width, width), dtype}});
  }
  return cases;
}

Cases options(DType dtype) {
  const auto with = [&](const AttentionSizes& sizes, const AttentionOptions& given) {
    return AttentionCase{.sizes = sizes, .dtype = dtype, .options = given};
  };
  return {
      {"Causal", with(kSquare, {.causal = true})},
      {"CausalGrouped", with(kGrouped, {.causal = true})},
      {"CausalBottomRight", with(kPlain, {.causal = true})},
      {"CausalTopLeft", with(kPlain, {.causal = true, .alignment = kTopLeft})},
      {"CausalTallBottomRight", with(kTall, {.causal = true})},
      {"CausalTallTopLeft", with(kTall, {.causal = true, .alignment = kTopLeft})},
      {"Window", with(kSquare, {.window = {64, 64}})},
      {"WindowCausal", with(kSquare, {.causal = true, .window = {.left = 260}})},
      {"WindowOfOne", with(kSquare, {.window = {0, 0}})},
      {"NegativeScale", with(kPlain, {.scale = -0.2, .causal = true})},
      {"ZeroScale", with(kPlain, {.scale = 0, .causal = true})},
      {"LargeScores", with(kPlain, {.scale = 4})},
      {"Softcap", with(kPlain, {.softcap = 1.5})},
      {"Dropout", with(kPlain, {.dropout = kDropout})},
      {"DropoutState", {.sizes = kPlain, .dtype = dtype, .options = {.dropout = kDropout}, .dropout_state = true}},
      {"Alibi", {.sizes = kPlain, .dtype = dtype, .alibi = true}},
      {"Sinks", {.sizes = kTall, .dtype = dtype, .options = {.causal = true}, .sinks = true}},
      {"MaxScores", {.sizes = kTall, .dtype = dtype, .options = {.causal = true}, .sinks = true, .max_scores = true}},
      {"BooleanMask", {.sizes = {2, 2, 2, 150, 361, 64, 64}, .dtype = dtype, .mask = DType::boolean}},
      {"AdditiveMask", {.sizes = kPlain, .dtype = dtype, .mask = dtype, .mask_shape = MaskShape::whole}},
      {"BroadcastMask", {.sizes = kPlain, .dtype = dtype, .mask = DType::fp32}},
      {"KeyMask", {.sizes = kPlain, .dtype = dtype, .mask = DType::fp32, .mask_shape = MaskShape::keys}},
      {"ScoreMod", {.sizes = kPlain, .dtype = dtype, .score_function = ScoreFunction::distance}},
      {"ScoreModLearned", {.sizes = kPlain, .dtype = dtype, .score_function = ScoreFunction::learned}},
      {"MaskMod", {.sizes = kSquare, .dtype = dtype, .mask_function = MaskFunction::earlier}},
      {"MaskModDocuments",
       {.sizes = {1, 2, 1, 600, 600, 64, 64}, .dtype = dtype, .mask_function = MaskFunction::documents}},
      {"MaskModDilated", {.sizes = kPlain, .dtype = dtype, .mask_function = MaskFunction::dilated}},
      {"Blocks", {.sizes = kSquare, .dtype = dtype, .block_queries = 128, .block_keys = 128}},
      {"BlocksAndMaskMod",
       {.sizes = kSquare,
        .dtype = dtype,
        .mask_function = MaskFunction::dilated,
        .block_queries = 128,
        .block_keys = 128}},
      {"BlocksOfOddSizes",
       {.sizes = kPlain,
        .dtype = dtype,
        .mask_function = MaskFunction::dilated,
        .block_queries = 50,
        .block_keys = 24}},
      {"Deterministic", {.sizes = kGrouped, .dtype = dtype, .options = {.causal = true}, .deterministic = true}},
  };
}

Cases lengths(DType dtype) {
  return {
      {"Packed",
       {.sizes = {3, 2, 1, 420, 500, 64, 64},
        .dtype = dtype,
        .q_offsets = {0, 140, 150, 420},
        .kv_offsets = {0, 260, 300, 500}}},
      {"PackedCausalWithGaps",
       {.sizes = {5, 2, 1, 420, 500, 64, 64},
        .dtype = dtype,
        .options = {.causal = true},
        .sinks = true,
        .q_offsets = {3, 3, 140, 150, 290, 400},
        .kv_offsets = {7, 20, 280, 280, 300, 490}}},
      {"PackedAndClamped",
       {.sizes = {4, 4, 2, 5, 8, 64, 64},
        .dtype = dtype,
        .q_offsets = {1, 1, 2, 2, 3},
        .kv_offsets = {-7, 0, 3, 3, INT_MAX}}},
      {"PackedWithWrongHints",
       {.sizes = {2, 2, 1, 420, 500, 64, 64},
        .dtype = dtype,
        .options = {.sequences = {.longest_q = 1, .longest_kv = 1}},
        .q_offsets = {0, 20, 420},
        .kv_offsets = {0, 40, 500}}},
      {"Lengths", {.sizes = {4, 2, 1, 70, 280, 64, 64}, .dtype = dtype, .kv_lengths = {131, INT_MIN, INT_MAX, 5}}},
      {"Pages", {.sizes = kPlain, .dtype = dtype, .kv_lengths = {263, 70}, .page_size = 16}},
      {"PagesOf256", {.sizes = kPlain, .dtype = dtype, .kv_lengths = {270, 70}, .page_size = 256}},
      {"PagesOf7", {.sizes = kPlain, .dtype = dtype, .kv_lengths = {263, 70}, .page_size = 7}},
  };
}

Cases decoding(DType dtype) {
  return {
      {"Decode", {kDecode, dtype}},
      {"DecodeLong", {{1, 4, 1, 1, 9001, 64, 64}, dtype}},
      {"DecodeUngrouped", {{2, 2, 2, 1, 1500, 64, 64}, dtype}},
      {"DecodeFourCausal", {.sizes = {1, 6, 2, 4, 1500, 128, 128}, .dtype = dtype, .options = {.causal = true}}},
      {"DecodeLengths", {.sizes = {3, 8, 2, 1, 1500, 128, 128}, .dtype = dtype, .kv_lengths = {1401, 0, 3}}},
      {"DecodePages", {.sizes = kDecode, .dtype = dtype, .kv_lengths = {1401, 33}, .page_size = 16}},
      {"DecodeWindowAndSinks",
       {.sizes = kDecode, .dtype = dtype, .options = {.window = {.left = 700}}, .sinks = true, .max_scores = true}},
      {"DecodeFp8Cache", {.sizes = kDecode, .dtype = dtype, .fp8_cache = true, .kv_lengths = {1401, 33}}},
  };
}

Cases fp8(DType dtype) {
  return {
      {"Fp8", {kGrouped, DType::e4m3}},
      {"Fp8Causal", {.sizes = kSquare, .dtype = DType::e4m3, .options = {.causal = true}}},
      {"Fp8Width192And128", {of_width(192, 128), DType::e4m3}},
      {"Fp8Width256", {of_width(256, 256), DType::e4m3}},
      {"Fp8Width72", {of_width(72, 72), DType::e4m3}},
      {"Fp8Lengths", {.sizes = kPlain, .dtype = DType::e4m3, .kv_lengths = {131, 5}}},
      {"Fp8Decode", {kDecode, DType::e4m3}},
      {"Fp8Cache", {.sizes = kPlain, .dtype = dtype, .fp8_cache = true}},
  };
}

}  // namespace

Cases directed_cases(DType dtype) {
  Cases all;
  for (const auto group : {shapes, options, lengths, decoding, fp8}) {
    const Cases cases = group(dtype);
    all.insert(all.end(), cases.begin(), cases.end());
  }
  return all;
}

}  // namespace warpfit::testing
