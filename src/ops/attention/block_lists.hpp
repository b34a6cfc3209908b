#pragma once

#include <cstdint>
#include <optional>

#include "expr/interval.hpp"
#include "warpfit/attention.hpp"

// PyTorch's block masks, made and read on a GPU with no wait for it. The caller vouches for the shapes. Where there is
// no compiler these throw `Error`, having written nothing.
namespace warpfit::ops {

/// Of int32: `[.., lines]` and `[.., lines, places]`, with up to two leading axes.
struct BlockList {
  Tensor counts;
  Tensor indices;
};

struct BlockListPair {
  BlockList partial;
  std::optional<BlockList> full;  ///< Without it, full blocks count as partial.
};

/// Lists the blocks of `queries` by `keys` pairs that a checked mask function keeps, for each row and each column.
void list_blocks(const expr::Function& mask, const expr::Extents& extents, int queries, int keys,
                 const BlockListPair& by_row, const BlockListPair& by_column, Stream stream);

/// Fills a dense `Blocks::coverage` of four axes from its rows' lists.
void tabulate_blocks(const BlockListPair& lists, const Tensor& coverage, Stream stream);

}  // namespace warpfit::ops
