#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <vector>

#include "attention/reference.hpp"
#include "support/tensors.hpp"
#include "warpfit/attention.hpp"

namespace warpfit::testing {

using Integers = std::vector<std::int32_t>;

/// With offsets, `queries` or `keys` counts the rows of all the sequences.
struct AttentionSizes {
  std::int64_t batch = 2;
  std::int64_t heads = 4;
  std::int64_t kv_heads = 2;
  std::int64_t queries = 9;
  std::int64_t keys = 13;
  std::int64_t width = 16;
  std::int64_t value_width = 16;
};

enum class MaskShape : std::uint8_t { plane, whole, keys };

enum class ScoreFunction : std::uint8_t {
  none,
  distance,  ///< Adds a captured slope of the head, times key - query.
  learned,   ///< sin(score), plus one of five captured values, which get gradients.
};

enum class MaskFunction : std::uint8_t {
  none,
  earlier,    ///< key < query - 2: some tiles are empty, some are full, and the first queries have no key.
  documents,  ///< By captured numbers.
  dilated,    ///< Depends on the batch and the head, and leaves no tile full.
};

inline constexpr int kLearnedValues = 5;
/// What dropout's state holds.
inline constexpr std::int32_t kSeedShift = 11;
inline constexpr std::int32_t kOffsetShift = 7;

/// Documents have 37, 300 and 63 tokens in turn.
[[nodiscard]] std::int32_t document_of(std::int64_t token);
[[nodiscard]] Coverage coverage_of(std::int64_t head, std::int64_t row, std::int64_t column);

struct AttentionCase {
  AttentionSizes sizes{};
  DType dtype = DType::bf16;
  bool fp8_cache = false;     ///< k and v are E4M3, whatever q is.
  bool fp32_results = false;  ///< The output and all gradients.
  Placement placement{};
  bool repeated_keys = false;  ///< k has strides of 0.
  bool shared_keys = false;    ///< k and v have a batch of 1.
  AttentionOptions options{};  ///< Those that need no tensor.
  bool sinks = false;
  bool alibi = false;
  bool dropout_state = false;
  std::optional<DType> mask{};
  MaskShape mask_shape = MaskShape::plane;
  ScoreFunction score_function = ScoreFunction::none;
  MaskFunction mask_function = MaskFunction::none;
  std::int64_t block_queries = 0;  ///< Of a table of blocks, if there is one.
  std::int64_t block_keys = 0;
  Integers q_offsets{};  ///< These three are absent if empty, and may be out of range.
  Integers kv_offsets{};
  Integers kv_lengths{};
  std::int64_t page_size = 0;
  bool lse = true;  ///< Whether forward writes it, and backward is given its gradient.
  bool max_scores = false;
  bool deterministic = false;
  unsigned seed = 0;

  [[nodiscard]] DType kv_dtype() const { return fp8_cache ? DType::e4m3 : dtype; }
  [[nodiscard]] DType result_dtype() const;
  [[nodiscard]] bool has_backward() const { return kv_dtype() != DType::e4m3 && page_size == 0; }
  [[nodiscard]] std::int64_t pages_per_sequence() const { return (sizes.keys + page_size - 1) / page_size; }
  [[nodiscard]] std::int64_t kv_capacity() const {
    return page_size > 0 ? pages_per_sequence() * page_size : sizes.keys;
  }

  [[nodiscard]] Sizes shape_of_queries(std::int64_t width) const;
  [[nodiscard]] Sizes shape_of_keys(std::int64_t width) const;
  [[nodiscard]] Sizes shape_of_mask() const;
  /// Shuffled. Entries past a sequence's length are out of range.
  [[nodiscard]] Integers page_table() const;
  [[nodiscard]] std::vector<SequenceRows> sequences() const;
};

std::ostream& operator<<(std::ostream& stream, const AttentionCase& spec);

}  // namespace warpfit::testing
