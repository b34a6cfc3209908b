#pragma once

#include "kernels/built_in/epilogue.hpp"
#include "kernels/gemm/config.hpp"

// The portable tensor-core GEMMs. The instructions, the operands' types and the tile are compiled in, and the epilogue
// need not be. The weight is the left operand: a tile's `width` counts its rows, and `tokens` those of x.
namespace warpfit::kernels {

/// A lane finishes this many neighbouring outputs. Under a gate, runs of as many rows of the two halves alternate in a
/// tile.
inline constexpr int kRun = 8;
/// Where tokens are skipped, they are skipped so many at a time.
inline constexpr int kSliceTokens = 16;

/// The bytes of `count` values.
constexpr int bytes_of(Type type, int count) { return type == Type::e2m1x2 ? count / 2 : count * bytes_of(type); }

/// What a kernel must know of a `Grouping` in advance.
enum class Divided : u8 { no, by_rows, by_depth };

struct MmaProduct {
  Features has{};
  Type x = Type::fp16;
  Type weight = Type::fp16;
  /// In MXFP8, MXFP4 and NVFP4, the values of the weight that share a scale. x then has 16 bits.
  int block = 0;
  int scales_at_once = 1;  ///< How many of those scales one load brings: 1, 2 or 4.
  Divided divided = Divided::no;

  [[nodiscard]] constexpr Type multiplied() const { return x == Type::e4m3 && !has.fp8_mma ? Type::fp16 : x; }
  [[nodiscard]] constexpr bool scales_weight() const { return weight == Type::e4m3 && block == 0; }
  [[nodiscard]] constexpr bool scales_x() const { return x == Type::e4m3; }
  /// The K that one set of fragments covers.
  [[nodiscard]] constexpr int step() const {
    if (!has.load_matrix) return 8;
    return weight == Type::e2m1x2 || multiplied() == Type::e4m3 ? 32 : 16;
  }
  /// fp16 cannot hold an E8M0 scale, so each block is summed apart and scaled in FP32.
  [[nodiscard]] constexpr bool scales_block_sums() const { return block == 32 && x == Type::fp16; }
  /// The words that hold a row's block scales for so much of K.
  [[nodiscard]] constexpr int scale_words(int depth) const { return block == 0 ? 0 : ceil_div(depth / block, 4); }
};

/// Where a warp lays out its sums for finishing: a row of floats for each token, and one for the bias.
struct SumsBoard {
  int width = 0;
  int tokens = 0;

  /// The second halves of all runs follow the first halves, 4 floats on, which spreads writes and reads over the banks.
  [[nodiscard]] constexpr int half_bytes() const { return (2 * width) + 16; }
  [[nodiscard]] constexpr int row_bytes() const { return (4 * width) + 16; }
  [[nodiscard]] constexpr int bytes() const { return (tokens + 1) * row_bytes(); }
};

/// An operand's part of one stage in shared memory.
struct StagedTile {
  Type type = Type::fp16;
  int rows = 0;
  int depth = 0;            ///< In elements, each of which is two FP4 values.
  bool transposed = false;  ///< Its lines run along the rows' axis, not along K.
  int granule = 16;         ///< The bytes that the swizzle moves together.

  [[nodiscard]] constexpr int lines() const { return transposed ? depth : rows; }
  [[nodiscard]] constexpr int line_bytes() const { return (transposed ? rows : depth) * bytes_of(type); }
  [[nodiscard]] constexpr int bytes() const { return lines() * line_bytes(); }
};

/// For many tokens: both operands pass through a ring of stages.
struct TiledConfig {
  MmaProduct product{};
  int tokens = 0;
  int width = 0;
  int depth = 0;
  int warp_tokens = 0;
  int warp_width = 0;
  int stages = 2;
  /// If not 0, a warp decodes and holds its weights for so much of K, and meets only the slices of tokens that exist.
  int held_depth = 0;
  bool x_transposed = false;
  bool weight_transposed = false;
  /// `epilogue` is compiled in, and outputs go straight from registers. That needs whole runs, `load_matrix` and a
  /// weight that is not transposed. Otherwise each launch describes the epilogue, and outputs cross a board.
  bool direct = false;
  EpilogueConfig epilogue{};

  [[nodiscard]] constexpr int warps() const { return (tokens / warp_tokens) * (width / warp_width); }
  [[nodiscard]] constexpr int threads() const { return warps() * kWarp; }
  [[nodiscard]] constexpr StagedTile weight_tile() const {
    return {product.weight, width, product.weight == Type::e2m1x2 ? depth / 2 : depth, weight_transposed};
  }
  /// Where every warp meets all tokens, FP8 x is decoded once, on its way to the stage.
  [[nodiscard]] constexpr Type staged_x() const { return held_depth == 0 ? product.x : product.multiplied(); }
  /// Beside a word of narrower weights a lane needs as many neighbouring values of x, and reads without `ldmatrix`.
  [[nodiscard]] constexpr StagedTile x_tile() const {
    const bool wider = staged_x() != product.weight && product.has.load_matrix;
    return {staged_x(), tokens, depth, x_transposed, wider ? bytes_of(staged_x(), product.step()) : 16};
  }
  [[nodiscard]] constexpr SumsBoard board() const {
    return {warp_width, warp_width == 64 && product.has.load_matrix ? 8 : 16};
  }

  // Shared memory, in order: two sets of scales; stages. The boards reuse the last stage, and may overhang it.
  [[nodiscard]] constexpr int stage_bytes() const { return weight_tile().bytes() + x_tile().bytes(); }
  [[nodiscard]] constexpr int scales_bytes() const {
    return 4 * (product.scales_weight() ? width + tokens : width * product.scale_words(depth));
  }
  [[nodiscard]] constexpr int last_stage_offset() const {
    return (2 * scales_bytes()) + ((stages - 1) * stage_bytes());
  }
  [[nodiscard]] constexpr int shared_bytes() const {
    const int boards = direct ? 0 : warps() * board().bytes();
    return last_stage_offset() + (stage_bytes() > boards ? stage_bytes() : boards);
  }
};

/// For few tokens: the weight goes from memory straight to registers, and a block's warps divide K.
struct StreamingConfig {
  MmaProduct product{};
  int tokens = 0;
  int width = 0;
  int warps = 0;

  [[nodiscard]] constexpr int depth() const { return 2 * kRowBytes / bytes_of(product.weight, 2); }
  [[nodiscard]] constexpr int threads() const { return warps * kWarp; }
  [[nodiscard]] constexpr SumsBoard board() const { return {width, tokens}; }
  [[nodiscard]] constexpr int shared_bytes() const { return warps * board().bytes(); }
};

/// The operands' lines are aligned to, and along K end on, whole vectors.
struct MmaParams {
  ScaledView x;
  ScaledView weight;
  Epilogue epilogue;
  Raster raster;  ///< When divided by rows, each group has its own count of `rows`.
  GroupParams groups;
  int depth;
  /// Each run of `out`, and of the residual, is one aligned vector of a type that the chip rounds to.
  bool whole_runs;
};

}  // namespace warpfit::kernels
