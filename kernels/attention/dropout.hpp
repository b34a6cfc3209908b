#pragma once

#include "kernels/built_in/portable.hpp"

// Which pairs dropout keeps. Every family must give these answers, so that one's backward pass can follow another's
// forward pass.
namespace warpfit::kernels {

struct PhiloxWords {
  u32 word[4];
};

/// Philox4x32-10.
WARPFIT_PORTABLE PhiloxWords philox(PhiloxWords counter, u32 key_low, u32 key_high) {
  for (int round = 0; round < 10; ++round) {
    const u64 first = u64{0xD2511F53} * counter.word[0];
    const u64 second = u64{0xCD9E8D57} * counter.word[2];
    counter = {{static_cast<u32>(second >> 32) ^ counter.word[1] ^ key_low, static_cast<u32>(second),
                static_cast<u32>(first >> 32) ^ counter.word[3] ^ key_high, static_cast<u32>(first)}};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

class DropoutPattern {
 public:
  WARPFIT_PORTABLE DropoutPattern(float probability, u64 seed, u64 offset)
      : key_(philox({{low(offset), high(offset), 0, 0}}, low(seed), high(seed))),
        threshold_(probability < 1 ? static_cast<u32>(probability * 0x1p32F) : 0),
        gain_(probability < 1 ? 1 / (1 - probability) : 0) {}

  /// One draw serves two queries and two keys that are 8 apart, because one thread of a tensor-core tile holds those
  /// four pairs, whether or not the tile is transposed.
  [[nodiscard]] WARPFIT_PORTABLE PhiloxWords draw(i64 batch, i64 head, i64 query, i64 key) const {
    return philox({{low(key & ~8), low(query & ~8), low(head), low(batch)}}, key_.word[0], key_.word[1]);
  }

  [[nodiscard]] WARPFIT_PORTABLE bool keeps(const PhiloxWords& draw, bool later_query, bool later_key) const {
    const u32 first = later_query ? draw.word[2] : draw.word[0];
    const u32 second = later_query ? draw.word[3] : draw.word[1];
    return (later_key ? second : first) >= threshold_;
  }

  /// What a kept probability is multiplied by.
  [[nodiscard]] WARPFIT_PORTABLE float gain() const { return gain_; }

  [[nodiscard]] WARPFIT_PORTABLE float factor(i64 batch, i64 head, i64 query, i64 key) const {
    return keeps(draw(batch, head, query, key), (query & 8) != 0, (key & 8) != 0) ? gain_ : 0;
  }

 private:
  WARPFIT_PORTABLE static u32 low(u64 value) { return static_cast<u32>(value); }
  WARPFIT_PORTABLE static u32 high(u64 value) { return static_cast<u32>(value >> 32); }

  PhiloxWords key_;
  u32 threshold_;
  float gain_;
};

}  // namespace warpfit::kernels
