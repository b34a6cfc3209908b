#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include "warpfit/expr.hpp"

namespace warpfit::expr {

/// Seeded expressions of every operation but `detach`, over its own tensors of several types, ranks and strides.
class RandomGraphs {
 public:
  static constexpr int kRows = 5;
  static constexpr int kColumns = 23;

  explicit RandomGraphs(unsigned seed) : engine_(seed) {
    for (double& value : weights) value = uniform(-2, 2);
    for (std::int32_t& id : ids_) id = between(-3, 6);
    for (std::uint8_t& flag : flags_) flag = between(0, 4) * 60;
    for (std::uint16_t& half : halves_) half = between(0, 0x43ff) | between(0, 1) << 15;
  }

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }
  double uniform(double low, double high) { return std::uniform_real_distribution(low, high)(engine_); }

  Expr mask(int steps) {
    grow(steps, false);
    return booleans_.back();
  }

  Expr score_mod(int steps) {
    grow(steps, true);
    return reals_.back() + pick(reals_) * pick(reals_);
  }

  /// Graphs read `weights` by column, and its gradient is by row.
  std::array<float, kRows * kColumns> gradient{};
  std::array<double, kRows * kColumns> weights{};

 private:
  /// Recent terms more often, so that graphs get deep.
  Expr pick(const std::vector<Expr>& pool) {
    const int last = static_cast<int>(pool.size()) - 1;
    return pool[between(between(0, 1) == 0 ? 0 : std::max(last - 1, 0), last)];
  }

  Expr one_of(std::initializer_list<Expr> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

  void grow(int steps, bool with_score) {
    Array view = Array::contiguous(weights.data(), Element::fp64, {kRows, kColumns});
    view.strides = {1, kRows};
    view.gradient = gradient.data();
    const Captured table(view);
    const Captured ids(Array::contiguous(ids_.data(), Element::int32, {kColumns}));
    const Captured flags(Array::contiguous(flags_.data(), Element::boolean, {kRows, kColumns}));
    const Captured fp16s(Array::contiguous(halves_.data(), Element::fp16, {kColumns}));
    const Captured bf16s(Array::contiguous(halves_.data(), Element::bf16, {kColumns}));
    integers_ = {batch(), head(), between(-9, 9), scalar(between(1, 9)), query(), key()};
    reals_ = {uniform(-3, 3), scalar(uniform(0.5, 3)), table(head(), key()), with_score ? score() : query() / 8};
    booleans_ = {scalar(between(0, 1) == 0), query() >= key()};
    for (int step = 0; step < steps; ++step) {
      const Expr i = pick(integers_);
      const Expr j = pick(integers_);
      const Expr x = pick(reals_);
      const Expr y = pick(reals_);
      const Expr p = pick(booleans_);
      const Expr q = pick(booleans_);
      integers_.push_back(one_of({i + j,
                                  i - j,
                                  i * j,
                                  i % j,
                                  floor_divide(i, j),
                                  trunc_divide(i, j),
                                  fmod(i, j),
                                  pow(i, 2),
                                  pow(i, j),
                                  minimum(i, j),
                                  maximum(i, j),
                                  -i,
                                  abs(i),
                                  i & j,
                                  i | j,
                                  i ^ j,
                                  ~i,
                                  i << j,
                                  i >> j,
                                  where(p, i, j),
                                  ids(i),
                                  i + p,
                                  cast(x * 4, Type::integer)}));
      const Expr arithmetic = one_of({x + y, x - y, x * y, x / y, x % y, fmod(x, y), floor_divide(x, y), pow(x, 2),
                                      pow(abs(x), y), minimum(x, y), maximum(x, y), -x, abs(x), where(p, x, y),
                                      clamp(x, -1, y), table(i, j), x * fp16s(i), x + bf16s(j), x + i / 16});
      const Expr function = one_of({floor(x), ceil(x), trunc(x), round(x), exp(x), exp2(x), expm1(x), log(x), log2(x),
                                    log1p(x), sqrt(x), sin(x), cos(x), atan(x), tanh(x), erf(x), sigmoid(x)});
      reals_.push_back(between(0, 2) == 0 ? function : arithmetic);
      const Expr& n = integers_.back();
      const Expr& z = reals_.back();
      const Expr test = one_of(
          {n<j, n <= j, n> j, n >= j, n == j, n != j, z<y, z <= y, z> y, z >= i, z == y, z != y, flags(n, j), !z});
      booleans_.push_back(one_of({test, test && p, test || p, test ^ p, !test, where(test, p, q)}));
    }
  }

  std::mt19937 engine_;
  std::array<std::int32_t, kColumns> ids_{};
  std::array<std::uint8_t, kRows * kColumns> flags_{};
  std::array<std::uint16_t, kColumns> halves_{};
  std::vector<Expr> integers_;
  std::vector<Expr> reals_;
  std::vector<Expr> booleans_;
};

}  // namespace warpfit::expr
