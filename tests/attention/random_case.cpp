#include <algorithm>
#include <random>
#include <utility>

#include "attention/cases.hpp"

namespace warpfit::testing {
namespace {

using enum Arrangement;

/// Keeps the reference to about a tenth of a second.
constexpr std::int64_t kMostProducts = 120'000'000;

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }
  bool one_in(unsigned odds) { return random_() % odds == 0; }
  std::uint64_t bits() { return random_(); }

  Integers up_to(std::int64_t most, std::int64_t count) {
    Integers values(count);
    for (std::int32_t& value : values) value = static_cast<std::int32_t>(one_in(8) ? most : random_() % (most + 1));
    return values;
  }

  /// Some sequences are empty, and some rows may lie outside all.
  Integers offsets(std::int64_t rows, std::int64_t sequences) {
    Integers values = up_to(rows, sequences + 1);
    if (!one_in(4)) values.front() = 0;
    if (!one_in(4)) values.back() = static_cast<std::int32_t>(rows);
    if (sequences > 2 && one_in(2)) values[1] = values[2];
    std::ranges::sort(values);
    return values;
  }

 private:
  std::mt19937_64 random_;
};

AttentionSizes any_sizes(Dice& dice, bool backward) {
  AttentionSizes n{.batch = dice.pick({1, 2, 3}), .kv_heads = dice.pick({1, 2})};
  n.heads = n.kv_heads * dice.pick({1, 1, 2, 3, 4});
  const bool decodes = dice.one_in(backward ? 10 : 4);
  n.queries = decodes ? dice.pick({1, 1, 2, 5}) : dice.pick({33, 128, 131, 200, 300});
  n.keys = decodes ? dice.pick({300, 1000, 2500}) : dice.pick({1, 20, 129, 256, 300, 450});
  n.width = dice.one_in(2) ? dice.pick({64, 128}) : dice.pick({1, 8, 19, 32, 40, 96, 160, 192, 256, 320, 512});
  n.value_width = dice.one_in(4) ? dice.pick({3, 16, 64, 128, 200, 512}) : n.width;
  const auto is_dear = [&] {
    return n.batch * n.heads * std::max<std::int64_t>(n.queries, 16) * n.keys * (n.width + n.value_width + 100) >
           kMostProducts;
  };
  if (is_dear()) n.heads /= std::exchange(n.kv_heads, 1);
  if (is_dear()) n.batch = 1;
  if (is_dear()) n.heads = std::min<std::int64_t>(n.heads, 2);
  return n;
}

void choose_lengths(Dice& dice, bool backward, AttentionCase& spec) {
  AttentionSizes& n = spec.sizes;
  if (!backward && dice.one_in(4)) spec.page_size = dice.pick({1, 16, 16, 48, 64, 256});
  if (dice.one_in(4)) {
    n.batch += 2;
    spec.q_offsets = dice.offsets(n.queries, n.batch);
    if (spec.page_size == 0 || dice.one_in(2)) spec.kv_offsets = dice.offsets(n.keys, n.batch);
  } else if (spec.page_size == 0) {
    spec.shared_keys = dice.one_in(12);
  }
  if (dice.one_in(spec.page_size > 0 ? 2 : 5)) spec.kv_lengths = dice.up_to(n.keys, n.batch);
}

void choose_scores(Dice& dice, AttentionCase& spec) {
  AttentionOptions& options = spec.options;
  options.causal = dice.one_in(3);
  options.alignment = dice.pick({Alignment::top_left, Alignment::bottom_right, Alignment::bottom_right});
  if (dice.one_in(4)) options.window.left = dice.pick({0, 5, 130, 300});
  if (dice.one_in(5)) options.window.right = dice.pick({0, 5, 130});
  if (dice.one_in(5)) options.softcap = dice.pick({1.5, 30.0});
  if (dice.one_in(5)) options.scale = dice.pick({-0.1, 0.2});
  if (dice.one_in(5)) {
    options.dropout = {0.3F, dice.bits(), dice.bits()};
    spec.dropout_state = dice.one_in(2);
  }
  spec.sinks = dice.one_in(4);
  spec.alibi = dice.one_in(5);
  if (spec.q_offsets.empty() && dice.one_in(4)) {
    spec.mask = dice.pick({DType::boolean, DType::boolean, DType::fp32, DType::fp16, DType::bf16});
    spec.mask_shape = dice.pick({MaskShape::plane, MaskShape::whole, MaskShape::keys});
  }
  if (spec.q_offsets.empty() && dice.one_in(6)) {
    spec.block_queries = dice.pick({128, 128, 256, 64, 30});
    spec.block_keys = dice.pick({128, 128, 256, 64, 30});
  }
  if (dice.one_in(4)) spec.score_function = dice.pick({ScoreFunction::distance, ScoreFunction::learned});
  if (dice.one_in(4)) {
    spec.mask_function = dice.pick({MaskFunction::earlier, MaskFunction::documents, MaskFunction::dilated});
  }
}

}  // namespace

AttentionCase random_case(unsigned seed, DType dtype, bool backward) {
  Dice dice(2 * seed + (backward ? 1 : 0));
  AttentionCase spec{.sizes = any_sizes(dice, backward), .seed = seed};
  spec.dtype = dice.pick({dtype, dtype, DType::fp16, DType::bf16, backward ? dtype : DType::e4m3});
  spec.fp8_cache = !backward && spec.dtype != DType::e4m3 && dice.one_in(6);
  spec.fp32_results = dice.one_in(8);
  if (dice.one_in(2)) spec.placement = {swapped};
  if (dice.one_in(4)) spec.placement = {dice.pick({dense, padded, column_major, spaced}), dice.pick({0, 1, 2, 3})};
  spec.repeated_keys = dice.one_in(20);
  spec.lse = !dice.one_in(4);
  spec.max_scores = dice.one_in(5);
  spec.deterministic = backward && dice.one_in(4);
  choose_lengths(dice, backward, spec);
  choose_scores(dice, spec);
  return spec;
}

}  // namespace warpfit::testing
