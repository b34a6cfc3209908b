#pragma once

#include "kernels/parts/sum_tile.cuh"

// A warp's products of whole matrices, sums += left x right^T, on every generation of tensor cores. Each operand has a
// row for each row (left) or column (right) of the sums, and gives them out as fragments: 16 rows by a step of 32
// bytes.
namespace warpfit::kernels {

template <Features F>
struct Fragment {
  u32 words[F.load_matrix ? 4 : 8];
};

template <Type T>
inline constexpr int kStepDepth = 32 / kBytes<T>;

enum class Side : u8 { left, right };
/// Whether a tile's rows run along K, as those of Q and K do in Q K^T, or across it, as those of V do in P V.
enum class Lie : u8 { along, across };

/// An operand in a tile, from the tile's `first_row` and `first_column` on, which are multiples of 16 (32 along E4M3).
/// E4M3 that lies across K suits only a left operand that was `rounded`, and its sums need `put_in_order`.
template <Features F, TileShape T, Side S, Lie L>
class SharedOperand {
 public:
  static constexpr Type kType = T.type;
  static constexpr bool kAcross = L == Lie::across;

  __device__ __forceinline__ explicit SharedOperand(u32 tile, int first_row = 0, int first_column = 0)
      : first_byte_(first_column * kBytes<T.type>) {
    const u32 lane = lane_index();
    u32 row = lane;
    u32 byte = 0;
    if constexpr (!F.load_matrix) {
      const u32 own = WarpMma<F, T.type>::group_row(S == Side::left);
      row = kAcross ? lane % 4 : own;
      byte = kAcross ? 2 * (own & ~3U) : 0;
    } else if constexpr (!kBytewise) {
      // Four matrices are loaded in the order of the instruction's registers, so that none has to move.
      constexpr bool kRowsFirst = (S == Side::left) != kAcross;
      row = (lane % 8) + (kRowsFirst ? lane & 8 : (lane & 16) / 2);
      byte = kRowsFirst ? lane & 16 : 2 * (lane & 8);
    }
    row_ = tile + ((first_row + row) * T.row_bytes());
    key_ = byte ^ T.swizzle(row);
  }

  [[nodiscard]] __device__ __forceinline__ Fragment<F> fragment(int atom, int step) const {
    const int row = kAcross ? step * kStepDepth<T.type> : 16 * atom;
    const int byte = kAcross ? 16 * atom * kBytes<T.type> : 32 * step;
    if constexpr (F.load_matrix) {
      Fragment<F> loaded;
      load_matrices<kAcross>(loaded.words, address(row, byte));
      if constexpr (!kBytewise) return loaded;
      // Bytes were transposed in pairs, so even and odd columns are parted here.
      const u32(&w)[4] = loaded.words;
      return {__byte_perm(w[0], w[1], 0x6420), __byte_perm(w[2], w[3], 0x6420), __byte_perm(w[0], w[1], 0x7531),
              __byte_perm(w[2], w[3], 0x7531)};
    } else if constexpr (kAcross) {
      uint2 v[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) v[i] = load_shared_uint2(address(row + (4 * i), byte));
      return {v[0].x, v[0].y, v[1].x, v[1].y, v[2].x, v[2].y, v[3].x, v[3].y};
    } else {
      const uint4 low = load_shared_uint4(address(row, byte));
      const uint4 high = load_shared_uint4(address(row, byte + kVectorBytes));
      return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    }
  }

 private:
  static constexpr bool kBytewise = kAcross && T.type == Type::e4m3;

  /// Whole rows and spans become the instruction's constant offset.
  [[nodiscard]] __device__ __forceinline__ u32 address(int row, int byte) const {
    const int within = byte % T.span();
    return row_ + ((first_byte_ + within) ^ T.swizzle(row) ^ key_) + ((row * T.row_bytes()) + byte - within);
  }

  u32 first_byte_;
  u32 row_;
  u32 key_;
};

/// A left operand in registers.
template <Features F, Type T, int Rows, int Depth>
struct HeldOperand {
  static constexpr Type kType = T;
  static constexpr bool kAcross = false;
  static constexpr int kSteps = Depth / kStepDepth<T>;

  Fragment<F> fragments[Rows / 16][kSteps];

  template <TileShape Shape>
  __device__ __forceinline__ void load(const SharedOperand<F, Shape, Side::left, Lie::along>& shared) {
#pragma unroll
    for (int i = 0; i < Rows / 16 * kSteps; ++i)
      fragments[i / kSteps][i % kSteps] = shared.fragment(i / kSteps, i % kSteps);
  }

  [[nodiscard]] __device__ __forceinline__ Fragment<F> fragment(int atom, int step) const {
    return fragments[atom][step];
  }
};

/// Sums as the left operand of the next product.
template <Type T, Features F, int Rows, int Columns>
__device__ __forceinline__ HeldOperand<F, T, Rows, Columns> rounded(const SumTile<F, Rows, Columns>& sums) {
  HeldOperand<F, T, Rows, Columns> held;
#pragma unroll
  for (int i = 0; i < Rows / 16 * held.kSteps * 2; ++i) {
    const int atom = i / (2 * held.kSteps);
    const int half = i % (2 * held.kSteps);
    u32 words[2];
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      const int line = (2 * atom) + j;
      if constexpr (T == Type::e4m3) {
        words[j] = narrow_to_e4m3(sums.at(line, 2 * half, 0), sums.at(line, 2 * half, 1),
                                  sums.at(line, (2 * half) + 1, 0), sums.at(line, (2 * half) + 1, 1));
      } else {
        words[j] = sums.template rounded<T>(line, half);
      }
    }
    // The first tensor cores want all of one row in a lane.
    if constexpr (!F.load_matrix) trade<SumLayout<F>::kLowLaneBit>(words[0], words[1]);
    u32* out = held.fragments[atom][half / 2].words;
#pragma unroll
    for (int j = 0; j < 2; ++j) {
      if constexpr (F.load_matrix) {
        out[(2 * (half % 2)) + j] = words[j];
      } else {
        u32 copy = words[j];
        trade<SumLayout<F>::kHighLaneBit>(words[j], copy);
        out[(4 * (half % 2)) + j] = words[j];
        out[(4 * (half % 2)) + 2 + j] = copy;
      }
    }
  }
  return held;
}

/// 16 x 16 sums over one step.
template <Features F, Type T, bool LeftAcross, bool RightAcross>
__device__ __forceinline__ void multiply_fragments(float* sums, const Fragment<F>& left, const Fragment<F>& right) {
  if constexpr (F.load_matrix) {
    using Mma = WarpMma<F, T>;
    const u32 rows[2][2]{{left.words[0], left.words[2]}, {left.words[1], left.words[3]}};
#pragma unroll
    for (int i = 0; i < 2 * Mma::kParts; ++i) {
      const u32 columns[2]{right.words[2 * (i % 2)], right.words[(2 * (i % 2)) + 1]};
      Mma::multiply(*reinterpret_cast<float (*)[4]>(sums + (4 * (i % 2))), rows, columns, i / 2);
    }
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      mma_quad_pairs<LeftAcross, RightAcross>(*reinterpret_cast<float (*)[8]>(sums), &left.words[2 * i],
                                              &right.words[2 * i]);
    }
  }
}

/// Adds the product over `Depth` values of K.
template <int Depth, Features F, int Rows, int Columns, class Left, class Right>
__device__ __forceinline__ void multiply(SumTile<F, Rows, Columns>& sums, const Left& left, const Right& right) {
  static_assert(Left::kType == Right::kType && Depth % kStepDepth<Left::kType> == 0);
#pragma unroll
  for (int step = 0; step < Depth / kStepDepth<Left::kType>; ++step) {
    Fragment<F> rows[Rows / 16];
#pragma unroll
    for (int atom = 0; atom < Rows / 16; ++atom) rows[atom] = left.fragment(atom, step);
#pragma unroll
    for (int group = 0; group < Columns / 16; ++group) {
      const Fragment<F> columns = right.fragment(group, step);
#pragma unroll
      for (int atom = 0; atom < Rows / 16; ++atom) {
        multiply_fragments<F, Left::kType, Left::kAcross, Right::kAcross>(&sums.atoms[atom][8 * group], rows[atom],
                                                                          columns);
      }
    }
  }
}

/// After E4M3 that lies across K, a lane holds columns 4p, 4p + 2, 4p + 1 and 4p + 3 of each 16, where p is its place.
template <Features F, int Rows, int Columns>
__device__ __forceinline__ void put_in_order(SumTile<F, Rows, Columns>& sums) {
  const int place = sums.place();
  const int source = (lane_index() - place) + (place / 2);
#pragma unroll
  for (int i = 0; i < Rows / 8 * Columns / 16; ++i) {
    const int line = i / (Columns / 16);
    const int pair = 2 * (i % (Columns / 16));
    float moved[2][2];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float first = __shfl_sync(kAllLanes, sums.at(line, pair + (j % 2), 0), source + (j & 2));
      const float second = __shfl_sync(kAllLanes, sums.at(line, pair + (j % 2), 1), source + (j & 2));
      moved[j / 2][j % 2] = place % 2 == 0 ? first : second;
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) sums.at(line, pair + (j / 2), j % 2) = moved[j / 2][j % 2];
  }
}

}  // namespace warpfit::kernels
