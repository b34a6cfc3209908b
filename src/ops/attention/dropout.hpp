#pragma once

#include <array>
#include <cstdint>

// Which pairs dropout keeps. Every family must give these answers, so that one's backward pass can follow another's
// forward pass.
namespace warpfit::ops {

using PhiloxWords = std::array<std::uint32_t, 4>;

/// Philox4x32-10.
[[nodiscard]] constexpr PhiloxWords philox(PhiloxWords counter, std::uint32_t key_low, std::uint32_t key_high) {
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * counter[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * counter[2];
    counter = {static_cast<std::uint32_t>(second >> 32) ^ counter[1] ^ key_low, static_cast<std::uint32_t>(second),
               static_cast<std::uint32_t>(first >> 32) ^ counter[3] ^ key_high, static_cast<std::uint32_t>(first)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

class DropoutPattern {
 public:
  constexpr DropoutPattern(float probability, std::uint64_t seed, std::uint64_t offset)
      : key_(philox({low(offset), high(offset), 0, 0}, low(seed), high(seed))),
        threshold_(static_cast<std::uint64_t>(probability * 0x1p32)),
        gain_(probability < 1 ? 1 / (1 - probability) : 0) {}

  /// What the pair's probability is multiplied by. One draw serves two queries and two keys that are 8 apart, because
  /// one thread of a tensor-core tile holds those four pairs, whether or not the tile is transposed.
  [[nodiscard]] constexpr float factor(std::int64_t batch, std::int64_t head, std::int64_t query,
                                       std::int64_t key) const {
    const PhiloxWords words = philox({low(key & ~8), low(query & ~8), low(head), low(batch)}, key_[0], key_[1]);
    return words[(query & 8) / 4 + (key & 8) / 8] >= threshold_ ? gain_ : 0;
  }

 private:
  static constexpr std::uint32_t low(std::uint64_t value) { return static_cast<std::uint32_t>(value); }
  static constexpr std::uint32_t high(std::uint64_t value) { return static_cast<std::uint32_t>(value >> 32); }

  PhiloxWords key_;
  std::uint64_t threshold_;
  float gain_;
};

}  // namespace warpfit::ops
