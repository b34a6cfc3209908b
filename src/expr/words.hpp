#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "expr/graph.hpp"

namespace warpfit::expr {

/// Where each of `cuda_arguments` lies: each tensor's address, gradient's address, and size and stride in bytes by
/// axis; then the scalars, each followed by its `SignedDivisor`'s word if it divides integers.
class WordLayout {
 public:
  explicit WordLayout(const Graph& graph);

  [[nodiscard]] int data(int slot) const { return starts_[slot]; }
  [[nodiscard]] int gradient(int slot) const { return starts_[slot] + 1; }
  [[nodiscard]] int size(int slot, int axis) const { return starts_[slot] + 2 + 2 * axis; }
  [[nodiscard]] int stride(int slot, int axis) const { return size(slot, axis) + 1; }
  [[nodiscard]] int scalar(int slot) const { return starts_[tensors_ + slot]; }
  [[nodiscard]] bool divides(int slot) const { return scalar(slot + 1) - scalar(slot) > 1; }
  [[nodiscard]] int words() const { return std::max(starts_.back(), 1); }

 private:
  std::size_t tensors_;
  std::vector<int> starts_;
};

/// A real travels as an fp32's bits.
[[nodiscard]] std::int64_t word_of(Type type, std::int64_t bits);

}  // namespace warpfit::expr
