#include "expr/cuda.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <cstdlib>
#include <deque>
#include <fstream>

#include "expr/evaluate.hpp"
#include "expr/interval.hpp"
#include "expr/random_graphs.hpp"
#include "expr/tiles.hpp"
#include "hardware/process.hpp"
#include "jit/embedded.hpp"
#include "jit/image.hpp"
#include "jit/sources.hpp"
#include "kernels/expr/narrow.hpp"

namespace warpfit::expr {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

/// Call every member of a generated struct: for one pair, and for the tile of 5 by 7 that starts there.
constexpr std::string_view kCaller = R"(
template <class F> void call(const long long* words, const long long* at, float score, float* out) {
  typename F::Arguments a;
  for (long long& word : a.words) word = *words++;
  const auto h = F::per_head(a, at[0], at[1]);
  const auto q = F::per_query(a, h, at[2]);
  const auto k = F::per_key(a, h, at[3]);
  out[0] = F::value(a, h, q, k, score);
  if constexpr (sizeof(F::value(a, h, q, k, score)) > 1) {
    out[1] = F::slope(a, h, q, k, score);
    F::add_gradients(a, h, q, k, score, 1);
  } else {
    auto queries = F::ranges_of(q);
    auto keys = F::ranges_of(k);
    for (int i = 1; i < 5; ++i) queries = F::hull_of(queries, F::ranges_of(F::per_query(a, h, at[2] + i)));
    for (int i = 1; i < 7; ++i) keys = F::hull_of(keys, F::ranges_of(F::per_key(a, h, at[3] + i)));
    const auto bounds = F::bounds(a, h, queries, keys);
    out[1] = bounds.low + bounds.high;
  }
}
)";

/// What NVRTC has built in.
constexpr std::string_view kHostPrelude = R"(
template <class T> T __ldg(const T* address) { return *address; }
void atomicAdd(float* sum, float value) { *sum += value; }
)";

/// Odd ones are masks. Two in three have their narrow terms marked.
struct Corpus {
  Corpus(int count, Precision precision) {
    std::string cases;
    for (int which = 0; which < count; ++which) {
      RandomGraphs& random = randoms.emplace_back(which);
      const Function& function = functions.emplace_back(which % 2 == 1 ? random.mask(8) : random.score_mod(8));
      const Structure structure = which % 3 == 0 ? function.structure() : narrowed(function, {});
      const std::string name = fmt::format("F{}", which);
      text += which % 2 == 1 ? cuda_source_with_bounds(structure, name) : cuda_source(structure, name, precision);
      cases += fmt::format("  if (which == {0}) call<F{0}>(words, at, score, out);\n", which);
    }
    text += fmt::format(
        "{}extern \"C\" void run(int which, const long long* words, const long long* at, float score, float* out) {{\n"
        "{}}}\n",
        kCaller, cases);
  }

  std::deque<RandomGraphs> randoms;
  std::vector<Function> functions;
  std::string text;
};

TEST(ExprCuda, RandomGraphsCompileWithNvrtc) {
  const jit::Source source{.entry = "probe", .text = Corpus(16, Precision::coarse).text + R"(
struct Params { int which; const long long* words; const long long* at; float score; float* out; };
extern "C" __global__ void probe(Params p) { run(p.which, p.words, p.at, p.score, p.out); }
)"};
  const jit::Compilation compiled = jit::compile(source, testing::target_for("t4"));
  EXPECT_THAT(compiled.ptx, HasSubstr("add.f32"));
  EXPECT_THAT(compiled.log, Not(HasSubstr("warning")));
}

auto is_close_to(float value) {
  return ::testing::NanSensitiveFloatNear(value, std::isfinite(value) ? 1e-5F * (1 + std::abs(value)) : 0);
}

TEST(ExprCuda, TheSameTextRunOnTheHostAgreesWithTheEvaluator) {
  Corpus corpus(120, Precision::exact);
  const testing::ScratchFolder folder;
  for (const auto [name, text] : jit::embedded_headers()) {
    std::filesystem::create_directories((folder.path() / name).parent_path());
    std::ofstream(folder.path() / name) << text;
  }
  std::ofstream(folder.path() / "corpus.cpp") << kHostPrelude << corpus.text;
  const std::string command =
      fmt::format("cd '{}' && c++ -std=c++20 -I. -shared -fPIC corpus.cpp -o corpus.so", folder.path().string());
  ASSERT_EQ(std::system(command.c_str()), 0);  // NOLINT(bugprone-command-processor)
  void* library = dlopen((folder.path() / "corpus.so").c_str(), RTLD_NOW);
  ASSERT_NE(library, nullptr);
  const auto run =
      reinterpret_cast<void (*)(int, const std::int64_t*, const Row*, float, float*)>(dlsym(library, "run"));

  int decided = 0;
  for (int round = 0; round < 2400; ++round) {
    const int which = round % 120;
    SCOPED_TRACE(which);
    RandomGraphs& random = corpus.randoms[which];
    const Row row{random.between(0, 1), random.between(0, 5), random.between(0, 30), random.between(0, 30)};
    const std::array score{static_cast<float>(random.uniform(-2, 2))};
    std::array<float, 2> generated{};
    random.gradient = {};
    run(which, cuda_arguments(corpus.functions[which]).data(), &row, score[0], generated.data());
    const auto generated_gradient = std::exchange(random.gradient, {});

    Evaluator evaluator(corpus.functions[which]);
    std::array value = score;
    evaluator.modify(row, value);
    ASSERT_THAT(generated[0], is_close_to(value[0]));
    if (which % 2 == 1) {
      const auto bound = static_cast<Coverage>(generated[1]);
      if (bound == Coverage::partial) continue;
      ++decided;
      const Tile tile{row.batch, row.head, row.query, row.query + 5, row.first_key, row.first_key + 7};
      ASSERT_EQ(bound, classify_exactly(evaluator, tile));
      continue;
    }
    std::array slope{1.0F};
    evaluator.backward(row, score, slope);
    ASSERT_THAT(generated[1], is_close_to(slope[0]));
    for (std::size_t at = 0; at < random.gradient.size(); ++at) {
      ASSERT_THAT(generated_gradient[at], is_close_to(random.gradient[at]));
    }
  }
  EXPECT_GT(decided, 600);
  dlclose(library);
}

TEST(ExprCuda, TermsOfOneIndexLeaveTheInnerLoop) {
  const Captured ids(Array::contiguous(nullptr, Element::int32, {9}));
  const Function function = where(ids(query()) == ids(key()), score() + exp2(-head()) * (key() - query()), 0);
  const std::string text = cuda_source(function.structure(), "Alibi");
  const std::string inner = text.substr(text.find("static float value"));
  EXPECT_THAT(text.substr(0, text.find("struct PerQuery")), HasSubstr("exp2("));
  EXPECT_THAT(inner, ::testing::AllOf(Not(HasSubstr("exp2(")), Not(HasSubstr("a.words"))));
}

TEST(ExprCuda, TheUsualTermsAreNarrowWhateverTheirScalars) {
  const auto inner_loop = [](const Function& function, std::int64_t length) {
    const std::string text = cuda_source(narrowed(function, {2, 32, length, length}), "F");
    return text.substr(text.find("struct PerQuery"));
  };
  const auto mask = [](std::int64_t offset, std::int64_t block) {
    return Function(floor_divide(query() + scalar(offset), scalar(block)) >= key() % scalar(block));
  };
  EXPECT_THAT(inner_loop(mask(0, 1), 100), ::testing::AllOf(Not(HasSubstr("Int")), HasSubstr("SignedDivisor")));
  EXPECT_EQ(narrowed(mask(0, 1), {1, 1, 100, 100}), narrowed(mask(-70000, 4096), {64, 128, 131072, 131072}));
  EXPECT_THAT(inner_loop(mask(0, -3), 100), Not(HasSubstr("SignedDivisor")));
  EXPECT_THAT(inner_loop(mask(1 << 30, 3), 1 << 30), HasSubstr("const Int"));
}

TEST(ExprCuda, ADistanceBecomesARealWithNoConversion) {
  const Function alibi = score() - 0.5 * abs(key() - query());
  EXPECT_THAT(cuda_source(narrowed(alibi, {}), "F"), HasSubstr("absolute(real_difference(k.v2, q.v3))"));
  EXPECT_THAT(cuda_source(narrowed(alibi, {1, 1, 1, 1 << 22}), "F"), Not(HasSubstr("real_difference")));
  constexpr int kMost = math::kSmallInteger - 1;
  EXPECT_EQ(math::real_difference(-kMost, kMost), -2.0F * kMost);
  EXPECT_EQ(math::real_difference(7, -2), 9);
}

TEST(ExprCuda, NarrowFormsAgreeWithTheWideOnes) {
  constexpr int kMost = std::numeric_limits<int>::max();
  RandomGraphs random(0);
  for (int round = 0; round < 20000; ++round) {
    const int b = std::array{1, 2, kMost, random.between(1, 300), random.between(1, kMost)}.at(round % 5);
    const math::SignedDivisor divisor(b, math::SignedDivisor::word_for(b));
    for (const int a : {0, -1, b, -b, b - 1, kMost, -kMost - 1, kMost / b * b - 1, random.between(-kMost, kMost)}) {
      const std::array<math::Int, 5> narrow{divisor.floor_divide(a), divisor.modulo(a), divisor.quotient(a),
                                            divisor.trunc_modulo(a), math::clamp_index(a, b)};
      const std::array wide{math::floor_divide<math::Int>(a, b), math::modulo<math::Int>(a, b),
                            math::quotient<math::Int>(a, b), math::trunc_modulo<math::Int>(a, b),
                            math::clamp_index(math::Int{a}, math::Int{b})};
      ASSERT_EQ(narrow, wide) << a << " and " << b;
    }
  }
}

}  // namespace
}  // namespace warpfit::expr
