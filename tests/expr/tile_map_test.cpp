#include <gtest/gtest.h>

#include "expr/graph.hpp"
#include "expr/random_graphs.hpp"
#include "expr/tiles.hpp"
#include "ops/attention/block_lists.hpp"
#include "support/tensors.hpp"
#include "warpfit/device.hpp"

namespace warpfit::expr {
namespace {

Function on_gpu(const Function& function, std::vector<testing::Memory>& copies) {
  std::vector<Array> tensors(function.tensors().begin(), function.tensors().end());
  for (Array& array : tensors) {
    std::size_t bytes = size_of(array.element);
    for (int axis = 0; axis < array.rank; ++axis) bytes *= array.shape[axis];
    const testing::Memory& copy = copies.emplace_back(bytes, 0);
    copy.write(0, {static_cast<const std::uint8_t*>(array.data), bytes});
    array.data = copy.data();
    array.device = 0;
  }
  return function.rebind(tensors, {function.scalars().begin(), function.scalars().end()});
}

class ExprTileMap : public ::testing::TestWithParam<unsigned> {};

TEST_P(ExprTileMap, TheGpuJudgesEachTileOfARandomMaskAsTheHostDoes) {
  if (gpu_count() == 0) GTEST_SKIP() << "no GPU";
  constexpr int kHeads = 3;
  constexpr int kRows = 12;
  constexpr int kColumns = 40;
  RandomGraphs random(GetParam());
  const int queries = random.between(1, 4);
  const int keys = random.between(1, 3);
  const Function mask = random.mask(6) ^ random.mask(3);
  std::vector<testing::Memory> copies;
  const auto new_pair = [&](int lines, int places) {
    const auto ints = [&](std::initializer_list<std::int64_t> shape) {
      return Tensor::contiguous(copies.emplace_back(4 * kHeads * kRows * kColumns, 0).data(), DType::int32, shape, 0);
    };
    const auto list = [&] { return ops::BlockList{ints({1, kHeads, lines}), ints({1, kHeads, lines, places})}; };
    return ops::BlockListPair{list(), list()};
  };
  const ops::BlockListPair by_row = new_pair(kRows, kColumns);
  const ops::BlockListPair by_column = new_pair(kColumns, kRows);
  ops::list_blocks(on_gpu(mask, copies), {1, kHeads, kRows * queries, kColumns * keys}, queries, keys, by_row,
                   by_column, nullptr);
  const testing::Memory table(kHeads * kRows * kColumns, 0);
  ops::tabulate_blocks(by_row, Tensor::contiguous(table.data(), DType::boolean, {1, kHeads, kRows, kColumns}, 0),
                       nullptr);

  Evaluator evaluator(mask);
  testing::Bytes expected;
  for (int at = 0; at < kHeads * kRows * kColumns; ++at) {
    const int query = at / kColumns % kRows * queries;
    const int key = at % kColumns * keys;
    const Tile tile{0, at / kColumns / kRows, query, query + queries, key, key + keys};
    expected.push_back(static_cast<std::uint8_t>(classify_exactly(evaluator, tile)));
  }
  EXPECT_EQ(table.read(0, expected.size()), expected);
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExprTileMap, ::testing::Range(0U, 32U));

}  // namespace
}  // namespace warpfit::expr
