#include "warpfit/expr.hpp"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "expr/evaluate.hpp"
#include "expr/interval.hpp"
#include "expr/patterns.hpp"
#include "expr/random_graphs.hpp"
#include "expr/text.hpp"
#include "expr/tiles.hpp"
#include "hardware/process.hpp"

namespace warpfit::expr {
namespace {

using ::testing::ElementsAre;
using testing::error_of;
using ::testing::HasSubstr;

std::vector<double> values(const Function& function, std::size_t count, const Row& row = {}, double score = 0) {
  std::vector<double> scores(count, score);
  BasicEvaluator<double>(function).modify(row, scores);
  return scores;
}

Coverage by_visiting(const Function& mask, const Tile& tile) {
  Evaluator evaluator(mask);
  std::vector<std::uint8_t> keep(tile.end_key - tile.first_key);
  std::int64_t kept = 0;
  for (std::int64_t query = tile.first_query; query < tile.end_query; ++query) {
    evaluator.mask({tile.batch, tile.head, query, tile.first_key}, keep);
    kept += std::ranges::count(keep, 1);
  }
  if (kept == 0) return Coverage::empty;
  return kept == std::ssize(keep) * (tile.end_query - tile.first_query) ? Coverage::full : Coverage::partial;
}

Tile random_tile(RandomGraphs& random, int reach, int longest) {
  const int query = random.between(0, reach);
  const int key = random.between(0, reach);
  return {random.between(0, 1),
          random.between(0, 5),
          query,
          query + random.between(1, longest),
          key,
          key + random.between(1, longest)};
}

TEST(Expr, DivisionRoundsAsInTorchAndNeverTraps) {
  EXPECT_THAT(values(floor_divide(key() - 3, 2), 5), ElementsAre(-2, -1, -1, 0, 0));
  EXPECT_THAT(values((key() - 3) % -2, 5), ElementsAre(-1, 0, -1, 0, -1));
  EXPECT_THAT(values((key() - 3) / 2, 2), ElementsAre(-1.5, -1));
  EXPECT_THAT(values(floor_divide(7, key()) + 7 % key(), 3), ElementsAre(0, 7, 4));
  EXPECT_THAT(values(floor_divide(std::numeric_limits<std::int64_t>::min(), key() - 1), 1), ElementsAre(-0x1p63));
}

TEST(Expr, IndicesWrapOnceAndAreThenClamped) {
  const std::array<std::int16_t, 3> data{10, 20, 30};
  const Captured table(Array::contiguous(data.data(), Element::int16, {3}));
  EXPECT_THAT(values(table(key() - 5), 10), ElementsAre(10, 10, 10, 20, 30, 10, 20, 30, 30, 30));
}

TEST(Expr, ALongRowIsTheSameAsItsKeysOneByOne) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    RandomGraphs random(seed);
    const Function function = random.score_mod(6);
    const std::vector<double> row = values(function, 300, {1, 2, 7, 3}, 0.3);
    for (const int key : {0, 127, 128, 299}) {
      EXPECT_THAT(row[key], ::testing::NanSensitiveDoubleEq(values(function, 1, {1, 2, 7, 3 + key}, 0.3)[0])) << seed;
    }
  }
}

TEST(Expr, StructureIgnoresAddressesSizesAndScalars) {
  const std::array<float, 4> data{1, 2, 3, 4};
  const auto view = [&](int first, Element element = Element::fp32) {
    return Array::contiguous(&data[first], element, {4 - first});
  };
  const auto biased = [](const Array& bias, const Expr& gain) { return Function(Captured(bias)(key()) * gain); };
  const Function function = biased(view(0), scalar(2.0));
  const Function other = biased(view(2), scalar(5.0));
  EXPECT_EQ(function.structure(), other.structure());
  EXPECT_EQ(function.structure().hash(), other.structure().hash());
  EXPECT_NE(function.structure(), biased(view(0, Element::bf16), scalar(2.0)).structure());
  EXPECT_NE(function.structure(), biased(view(0), scalar(2)).structure());
  EXPECT_NE(biased(view(0), 2.0).structure(), biased(view(0), 3.0).structure());
  EXPECT_THAT(values(function.rebind({view(2)}, {5.0}), 3), ElementsAre(15, 20, 20));
  EXPECT_THAT(error_of([&] { (void)function.rebind({view(2)}, {true}); }), HasSubstr("1 tensors and 1 scalars"));
}

TEST(Expr, MistakesAreNamed) {
  const Captured table(Array::contiguous(nullptr, Element::fp32, {3, 3}, 0));
  EXPECT_THAT(error_of([&] { (void)table(key()); }), HasSubstr("rank 2 has 1 indices"));
  EXPECT_THAT(error_of([&] { (void)table(key(), score()); }), HasSubstr("index 1 of a captured tensor is a float"));
  EXPECT_THAT(error_of([] { (void)(score() & 1); }), HasSubstr("& has a float operand"));
  EXPECT_THAT(error_of([] { (void)where(key(), 1, 2); }), HasSubstr("condition of where is an integer"));
  EXPECT_THAT(error_of([] { (void)Captured(Array::contiguous(nullptr, Element::fp32, {0})); }), HasSubstr("size 0"));
  EXPECT_THAT(error_of([] { check_mask_mod(key() + 1, kHost); }), HasSubstr("mask_mod returns an integer"));
  EXPECT_THAT(error_of([] { check_mask_mod(score() > 1, kHost); }), HasSubstr("reads the score"));
  EXPECT_THAT(error_of([&] { check_score_mod(table(0, 0), kHost); }), HasSubstr("on GPU 0; expected it on the CPU"));
}

TEST(Expr, LimitsAreRefusedAndSharedTermsCountOnce) {
  const auto repeat = [](int times, const auto& step) {
    Expr sum = key();
    for (int i = 0; i < times; ++i) sum = step(sum, i);
    return Function(sum);
  };
  EXPECT_THAT(values(repeat(kMaxDepth, [](const Expr& x, int) { return maximum(x, x); }), 2), ElementsAre(0, 1));
  EXPECT_THAT(error_of([&] { repeat(kMaxDepth + 1, [](const Expr& x, int) { return -x; }); }), HasSubstr("256 deep"));
  EXPECT_THAT(error_of([&] { repeat(200, [](const Expr& x, int i) { return x + abs(-(key() * i) % 7 + 1); }); }),
              HasSubstr("1024 operations"));
  EXPECT_THAT(error_of([&] { repeat(129, [](const Expr& x, int i) { return x + scalar(i); }); }),
              HasSubstr("128 scalars"));
}

/// Empty where the function is not smooth enough for differences to settle.
std::optional<double> difference(const std::function<double(double)>& moved) {
  const double centre = moved(0);
  const double ahead = (moved(1e-6) - centre) / 1e-6;
  const double behind = (centre - moved(-1e-6)) / 1e-6;
  if (std::abs(centre) < 1e3 && std::abs(ahead - behind) < 1e-3) return (ahead + behind) / 2;
  return std::nullopt;
}

TEST(ExprDerivative, AgreesWithFiniteDifferences) {
  int nonzero = 0;
  int undefined = 0;
  const auto check = [&](double derivative, std::optional<double> expected, unsigned seed) {
    if (!expected) return;
    // As in torch, a branch that is not taken spoils the gradient if it is infinite or NaN itself.
    if (std::isnan(derivative)) {
      ++undefined;
      return;
    }
    EXPECT_NEAR(derivative, *expected, 1e-5 * (1 + std::abs(*expected))) << "seed " << seed;
    nonzero += *expected != 0 ? 1 : 0;
  };
  for (unsigned seed = 0; seed < 1500; ++seed) {
    RandomGraphs random(seed);
    const Function function = random.score_mod(random.between(1, 6));
    const Row row{1, random.between(0, 4), random.between(0, 20), random.between(0, 20)};
    const std::vector<double> scores(3, random.uniform(-2, 2));
    std::vector<double> gradients(3, 0.5);
    BasicEvaluator<double> evaluator(function);
    evaluator.backward(row, scores, gradients);
    const auto loss = [&](double step) {
      std::vector<double> moved(3, scores[0] + step);
      evaluator.modify(row, moved);
      return 0.5 * std::reduce(moved.begin(), moved.end());
    };
    check(std::reduce(gradients.begin(), gradients.end()), difference(loss), seed);
    for (int at = 0; at < std::ssize(random.weights); ++at) {
      double& weight = random.weights[at % RandomGraphs::kColumns * RandomGraphs::kRows + at / RandomGraphs::kColumns];
      const double original = weight;
      const auto moved = [&](double step) {
        weight = original + step;
        return loss(0);
      };
      check(random.gradient[at], difference(moved), seed);
      weight = original;
    }
  }
  EXPECT_GT(nonzero, 2000);
  EXPECT_LT(undefined, nonzero / 20);
}

TEST(ExprDerivative, AMaskedPairStaysZeroWhereTheSlopeIsInfinite) {
  std::array<float, 2> gradients{0, 1};
  Evaluator(sqrt(score())).backward({}, std::array{0.0F, 4.0F}, gradients);
  EXPECT_THAT(gradients, ElementsAre(0, 0.25));
}

TEST(ExprTiles, AnalysisIsSoundOnRandomGraphs) {
  int decided = 0;
  for (unsigned seed = 0; seed < 4000; ++seed) {
    RandomGraphs random(seed);
    const Function mask = random.mask(random.between(1, 7));
    Evaluator evaluator(mask);
    for (int round = 0; round < 8; ++round) {
      const Tile tile = random_tile(random, 30, 1 + round);
      const Coverage truth = by_visiting(mask, tile);
      ASSERT_EQ(classify_exactly(evaluator, tile), truth) << "seed " << seed;
      decided += classify(mask, tile) != Coverage::partial ? 1 : 0;
    }
  }
  EXPECT_GT(decided, 16000);
}

TEST(ExprTiles, AnalysisIsExactForTheUsualMasks) {
  std::array<std::int32_t, 300> ids{};
  for (int token = 0; token < 300; ++token) ids[token] = token * token / 9000;
  const Captured document(Array::contiguous(ids.data(), Element::int32, {300}));
  const Expr causal = query() >= key();
  const std::vector<Function> masks{causal,
                                    causal && query() - key() <= scalar(37),
                                    abs(query() - key()) <= 20,
                                    causal || key() < scalar(90) + head(),
                                    floor_divide(query(), 48) == floor_divide(key(), 48),
                                    floor_divide(query(), 48) >= floor_divide(key(), 48),
                                    document(query()) == document(key())};
  RandomGraphs random(0);
  for (int round = 0; round < 1000; ++round) {
    const Tile tile = random_tile(random, 250, 40);
    for (std::size_t which = 0; which < masks.size(); ++which) {
      ASSERT_EQ(classify(masks[which], tile), by_visiting(masks[which], tile)) << "mask " << which;
    }
  }
  EXPECT_EQ(classify(causal, {0, 0, 1LL << 40, 1LL << 41, 0, 1LL << 40}), Coverage::full);
}

TEST(ExprText, GivesTheSameStructureBack) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    RandomGraphs random(seed);
    const Structure structure = narrowed(seed % 2 == 0 ? random.mask(8) : random.score_mod(8), {});
    ASSERT_EQ(structure_from(text_of(structure)), structure) << seed;
  }
}

TEST(ExprText, KeepsItsStoredForm) {
  const Captured ids(Array::contiguous(nullptr, Element::int64, {9}));
  EXPECT_EQ(
      structure_from("query i 0 0;index i 0 0 0;load l 0 5 1;key i 0 0;scalar i 0 0;add i 0 0 3 4;less b 0 0 2 5;"),
      narrowed(ids(query()) < key() + scalar(3), {}));
}

TEST(ExprText, WhatIsDamagedIsRefused) {
  for (const char* text :
       {"", "query", "quarry i 0 0;", "query x 0 0;", "query f 0 0;", "negate i 0 0 0;", "key i 0 0;query i 0 0;",
        "key i 0 0;index i 0 9 0;", "key i 0 0;index i 0 9 0;negate i 0 0 1;", "key i 0 0;load f 0 8 0;",
        "load f 0 77;", "load f 3 8;", "score f 0 0;bit_and f 0 0 0 0;", "scalar i 200 0;"}) {
    EXPECT_THAT(error_of([&] { (void)structure_from(text); }), HasSubstr("a stored function has")) << text;
  }
}

TEST(ExprPatterns, BandsAreFoundHoweverTheyAreWritten) {
  const auto found = [](const Function& mask) {
    const Band band = band_of(mask);
    return std::tuple(band.lowest.value_or(-999), band.highest.value_or(999), band.is_all);
  };
  const Expr q = query();
  const Expr k = key();
  EXPECT_EQ(found(q >= k), std::tuple(-999, 0, true));
  EXPECT_EQ(found(scalar(true) && !(k > q + scalar(7)) && q - k < scalar(20)), std::tuple(-19, 7, true));
  EXPECT_EQ(found(abs(q - k) <= scalar(64)), std::tuple(-64, 64, true));
  EXPECT_EQ(found(scalar(7.5) > abs(k - q - 1)), std::tuple(-6, 8, true));
  EXPECT_EQ(found(!(q < k || q - 5 >= k) || scalar(false)), std::tuple(-4, 0, true));
  EXPECT_EQ(found(q == k), std::tuple(0, 0, true));
  EXPECT_EQ(found(q >= k && (q - k) % 2 == 0), std::tuple(-999, 0, false));
  EXPECT_EQ(found(q >= k || k < 5), std::tuple(-999, 999, false));
  EXPECT_EQ(found(abs(q - k) >= 3), std::tuple(-999, 999, false));
  EXPECT_EQ(found(q + scalar(std::numeric_limits<std::int64_t>::max()) >= k), std::tuple(-999, 999, false));
}

TEST(ExprPatterns, ABandHoldsEveryKeptPairAndNoOtherIfItIsAll) {
  int whole = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    RandomGraphs random(seed);
    const auto pick = [&](std::initializer_list<Expr> all) {
      return all.begin()[random.between(0, static_cast<int>(all.size()) - 1)];
    };
    const auto test = [&] {
      const Expr shift = scalar(random.between(-4, 4));
      const Expr gap =
          pick({query() - key(), key() + shift - query(), -(query() + shift) + key(), query() * shift - key()});
      const Expr a = pick({gap, abs(gap)});
      const Expr b = pick({scalar(random.between(-3, 9)), scalar(random.between(-6, 18) / 2.0), head()});
      const Expr result = pick({(a < b), a <= b, (b < a), a >= b, a == b, a != b});
      return pick({result, !result});
    };
    const Function mask = pick({test(), test() && test(), !(test() || test()), test() || test(), !(test() && test())});
    const Band band = band_of(mask);
    whole += band.is_all ? 1 : 0;
    const std::vector<double> kept = values(mask, 40, {0, 1, 20, 0});
    for (int gap = -20; gap < 20; ++gap) {
      const bool inside = band.lowest.value_or(gap) <= gap && gap <= band.highest.value_or(gap);
      ASSERT_TRUE(kept[gap + 20] != 0 ? inside : !inside || !band.is_all) << "seed " << seed;
    }
  }
  EXPECT_GT(whole, 300);
}

TEST(ExprPatterns, OnlyASoftCapIsOne) {
  EXPECT_EQ(soft_cap_of(scalar(50) * tanh(score() / scalar(50))), 50);
  EXPECT_EQ(soft_cap_of(tanh(score() * (1 / 30.0)) * 30), 30);
  EXPECT_EQ(soft_cap_of(50 * tanh(score() / 49)), std::nullopt);
  EXPECT_EQ(soft_cap_of(50 * tanh(50 / score())), std::nullopt);
  EXPECT_EQ(soft_cap_of(-2 * tanh(score() / -2)), std::nullopt);
  EXPECT_EQ(soft_cap_of(2 * tanh((score() + key()) / 2)), std::nullopt);
}

}  // namespace
}  // namespace warpfit::expr
