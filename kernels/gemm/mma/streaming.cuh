#pragma once

#include "kernels/gemm/mma/board_finisher.cuh"
#include "kernels/gemm/mma/product.cuh"
#include "kernels/gemm/mma/scale.cuh"
#include "kernels/gemm/raster.cuh"
#include "kernels/ptx/global.cuh"

namespace warpfit::kernels {

/// Each warp takes every few cache lines of the tile's rows of the weight, and meets the others only at the end. A lane
/// loads 16 neighbouring bytes of a row, and the values of x that go with them: a product does not depend on the order
/// of K, so the weight needs no repacking.
template <StreamingConfig C>
class StreamingGemm {
 public:
  __device__ __forceinline__ static void run(const MmaParams& params) {
    const TileIndex tile = tile_at(params.raster, blockIdx.x);
    const int warp = warp_index();
    const TileRows weight = TileRows::of_weight(params.epilogue, tile.column * C.width, params.epilogue.gated);
    const int first = warp * C.depth();
    StreamingGemm gemm(params, weight, TileRows::of_x(params.epilogue, tile.row * C.tokens), first);
    if constexpr (kF.dependent_launch) gemm.prefetch(first);
    if (const TypedView& bias = params.epilogue.bias; bias.data != nullptr) {
      prefetch_line(static_cast<u8*>(bias.data) +
                    (gemm.own_row_ * bias.column_stride * (bias.type == Type::fp32 ? 4 : 2)));
    }
    wait_for_previous_kernel<kF.dependent_launch>();
    let_next_kernel_start<kF.dependent_launch>();

    Sums sums;
#pragma unroll 1
    for (int k = first; k < params.depth; k += kStride) gemm.add_block(sums, k);
    const BoardFinisher<kF, C.board()> finisher(params, weight, shared_base() + (warp * C.board().bytes()));
    finisher.template post<0, C.tokens>(sums, 0);
    finisher.post_bias();
    __syncthreads();
    finisher.template finish<C.warps>(tile.row * C.tokens, warp);
  }

 private:
  static constexpr MmaProduct kP = C.product;
  static constexpr Features kF = kP.has;
  static constexpr int kStride = C.warps * C.depth();
  /// The values in one vector of the weight, and the two vectors that a lane has of each line.
  static constexpr int kVectorDepth = kVectorBytes / kBytes<kP.weight>;
  static constexpr int kHalves = 2;
  static_assert(kF.load_matrix && C.width <= kWarp && C.tokens <= kWarp);

  using Sums = WarpSums<kP, C.width, C.tokens>;
  using Mma = Sums::Mma;

  /// A lane's rows of one operand.
  template <Type T, class Fragment, bool Once>
  class Lines {
   public:
    static constexpr int kWords = kVectorDepth * kBytes<T> / 4;
    static constexpr int kSteps = kWords / Fragment::kWords;

    struct Half {
      Fragment steps[kSteps];
    };

    __device__ __forceinline__ Lines(const TypedView& operand, const TileRows& rows, int k) {
      const i64 first = k + (Mma::place_in_row() * kVectorDepth);
#pragma unroll
      for (int group = 0; group < Fragment::kGroups; ++group) {
        next_[group] = line_of<T>(operand, rows.in_operand((group * Mma::kGroupRows) + Mma::group_row(true))) +
                       (first * kBytes<T>);
      }
    }

    __device__ __forceinline__ void load(Half (&halves)[kHalves], int depth_left) {
#pragma unroll
      for (int i = 0; i < Fragment::kGroups * kHalves * kWords; i += 4) {
        const int group = i / (kHalves * kWords);
        const int half = i / kWords % kHalves;
        const int offset = (half * C.depth() / kHalves) + (i % kWords * 4 / kBytes<T>);
        u32 words[4]{};
        load_words_if<Once>(words, offset < depth_left, next_[group] + (offset * kBytes<T>));
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int word = (i % kWords) + j;
          halves[half].steps[word / Fragment::kWords].words[group][word % Fragment::kWords] = words[j];
        }
      }
#pragma unroll
      for (const u8*& next : next_) next += kStride * kBytes<T>;
    }

   private:
    const u8* next_[Fragment::kGroups];
  };

  using WeightLines = Lines<kP.weight, typename Sums::WeightFragment, true>;
  using XLines = Lines<kP.x, typename Sums::XFragment, false>;

  template <Type T>
  __device__ __forceinline__ static const u8* line_of(const TypedView& operand, int row) {
    return static_cast<const u8*>(operand.data) + (row * operand.row_stride * kBytes<T>);
  }

  __device__ __forceinline__ StreamingGemm(const MmaParams& params, const TileRows& weight, const TileRows& x, int k)
      : params_(params),
        weight_(params.weight.values, weight, k),
        x_(params.x.values, x, k),
        own_row_(weight.in_operand(lane_index() % C.width)),
        own_token_(x.in_operand(lane_index() % C.tokens)) {}

  __device__ __forceinline__ void prefetch(int k) const {
    if (k >= params_.depth || lane_index() >= C.width) return;
    prefetch_line(line_of<kP.weight>(params_.weight.values, own_row_) + (static_cast<i64>(k) * kBytes<kP.weight>));
  }

  __device__ __forceinline__ void add_block(Sums& sums, int k) {
    typename WeightLines::Half weight[kHalves];
    typename XLines::Half x[kHalves];
    const PendingScale of_weight = kP.scales_weight() ? PendingScale(params_.weight, own_row_, k) : PendingScale();
    const PendingScale of_x = kP.scales_x() ? PendingScale(params_.x, own_token_, k) : PendingScale();
    const int depth_left = params_.depth - k - (Mma::place_in_row() * kVectorDepth);
    weight_.load(weight, depth_left);
    x_.load(x, depth_left);

    Sums block;
#pragma unroll
    for (int i = 0; i < kHalves * XLines::kSteps; ++i) {
      const int half = i / XLines::kSteps;
      (kP.scales_weight() ? block : sums)
          .multiply(weight[half].steps[i % XLines::kSteps], x[half].steps[i % XLines::kSteps]);
    }
    if constexpr (kP.scales_weight()) {
      const float weight_scale = of_weight.value(params_.weight);
      const float x_scale = of_x.value(params_.x);
      sums.add_scaled(
          block, [&](int row) { return __shfl_sync(kAllLanes, weight_scale, row); },
          [&](int token) { return __shfl_sync(kAllLanes, x_scale, token); });
    }
  }

  const MmaParams& params_;
  WeightLines weight_;
  XLines x_;
  // The rows whose scales this lane fetches for its warp.
  int own_row_;
  int own_token_;
};

}  // namespace warpfit::kernels
