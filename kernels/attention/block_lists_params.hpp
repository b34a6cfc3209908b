#pragma once

#include "kernels/attention/params.hpp"

// Block masks as PyTorch keeps them: for each row of blocks, a count and that many column numbers.
namespace warpfit::kernels {

inline constexpr int kBlockListThreads = 8 * kWarp;

/// Of int32: (batch, head, line) and (batch, head, line, place). Null if absent.
struct BlockList {
  Grid counts;
  Grid indices;
};

struct BlockListPair {
  BlockList partial;
  BlockList full;
};

struct BlockGrid {
  int batch;
  int heads;
  int rows;
  int columns;
};

struct ListBlocksParams {
  TileMap map;  ///< With the queries outside.
  BlockGrid size;
  int whole_rows;  ///< A row that ends early has no full block.
  BlockListPair by_row;
  BlockListPair by_column;
};

struct TabulateBlocksParams {
  BlockListPair lists;
  int places[2];  ///< In a line of the partial list, and of the full one.
  BlockGrid size;
  Coverage* table;  ///< Dense.
};

}  // namespace warpfit::kernels
