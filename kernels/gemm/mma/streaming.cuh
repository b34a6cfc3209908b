#pragma once

#include "kernels/gemm/mma/board_finisher.cuh"
#include "kernels/gemm/mma/scale.cuh"
#include "kernels/gemm/mma/schedule.cuh"
#include "kernels/gemm/mma/weight_decoder.cuh"
#include "kernels/parts/sum_tile.cuh"

namespace warpfit::kernels {

/// Each warp takes every few cache lines of the tile's rows of the weight, and meets the others only at the end. A lane
/// loads 16 neighbouring bytes of a row, and the values of x that go with them: a product does not depend on the order
/// of K, so the weight needs no repacking. Only under block scales, where a step must not span many, lanes trade words.
template <StreamingConfig C>
class StreamingGemm {
 public:
  __device__ __forceinline__ static void run(const MmaParams& params) {
    Schedule schedule(params);
    if constexpr (kP.divided == Divided::no) {
      schedule.turn_to(blockIdx.x);
      run_tile(schedule);
    } else {
      wait_for_previous_kernel<kF.dependent_launch>();
      let_next_kernel_start<kF.dependent_launch>();
#pragma unroll 1
      for (u32 index = blockIdx.x; schedule.has(index); index += gridDim.x) {
        schedule.turn_to(index);
        run_tile(schedule);
      }
    }
  }

 private:
  static constexpr MmaProduct kP = C.product;
  static constexpr Features kF = kP.has;
  static constexpr int kStride = C.warps * C.depth();
  /// The two vectors that a lane has of each line of the weight, and the values in one.
  static constexpr int kHalves = 2;
  static constexpr int kVectorDepth = C.depth() / (4 * kHalves);
  static constexpr int kSteps = C.depth() / kHalves / kP.step();
  static_assert(kF.load_matrix && C.width <= kWarp && C.tokens <= kWarp && kP.divided != Divided::by_depth);

  using Schedule = TileSchedule<kP.divided, C.tokens>;
  using Sums = WarpSums<kP, C.width, C.tokens>;
  using Mma = Sums::Mma;

  /// A lane's rows of one operand. The four lanes of a row take runs of `Run` values in turn.
  template <Type T, class Fragment, int Run, bool Once>
  class Lines {
   public:
    __device__ __forceinline__ Lines(const TypedView& operand, const TileRows& rows, int k) {
      const i64 first = k + (Mma::place_in_row() * Run);
#pragma unroll
      for (int group = 0; group < Fragment::kGroups; ++group) {
        next_[group] = address_in<T>(operand, rows.in_operand((group * Mma::kGroupRows) + Mma::group_row(true)), first);
      }
    }

    __device__ __forceinline__ void load(Fragment (&steps)[kHalves * kSteps], int depth_left) {
      depth_left -= Mma::place_in_row() * Run;
#pragma unroll
      for (int i = 0; i < Fragment::kGroups * kWords; i += kAtOnce) {
        const int group = i / kWords;
        const int first = i % kWords;
        const int offset = (first / kRunWords * 4 * Run) + (first % kRunWords * Run / kRunWords);
        u32 words[kAtOnce]{};
        load_words_if<Once>(words, offset < depth_left, next_[group] + bytes_of(T, offset));
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j) {
          steps[(first + j) / Fragment::kWords].words[group][(first + j) % Fragment::kWords] = words[j];
        }
      }
#pragma unroll
      for (const u8*& next : next_) next += bytes_of(T, kStride);
    }

   private:
    static constexpr int kWords = kHalves * kSteps * Fragment::kWords;
    static constexpr int kRunWords = bytes_of(T, Run) / 4;
    static constexpr int kAtOnce = kRunWords < 4 ? kRunWords : 4;

    const u8* next_[Fragment::kGroups];
  };

  using Weights = Sums::WeightFragment[kHalves * kSteps];
  using Xs = Sums::XFragment[kHalves * kSteps];

  template <Type T>
  __device__ __forceinline__ static const u8* address_in(const TypedView& operand, int row, i64 k) {
    return static_cast<const u8*>(operand.data) +
           (((row * operand.row_stride) + (T == Type::e2m1x2 ? k >> 1 : k)) * kBytes<T>);
  }

  __device__ __forceinline__ static void run_tile(const Schedule& schedule) {
    const MmaParams params = schedule.params();
    const int warp = warp_index();
    const TileRows weight = TileRows::of_weight(params.epilogue, schedule.column() * C.width);
    const int first = warp * C.depth();
    StreamingGemm gemm(params, weight, schedule.x_rows(), first);
    if (const TypedView& bias = params.epilogue.bias; bias.data != nullptr) {
      prefetch_line(advanced(bias, gemm.own_row_ * bias.column_stride).data);
    }
    if constexpr (kP.divided == Divided::no && kF.dependent_launch) {
      gemm.prefetch(first);
      wait_for_previous_kernel();
      let_next_kernel_start();
    }

    Sums sums;
    sums.apply_global_scales(params);
#pragma unroll 1
    for (int k = first; k < params.depth; k += kStride) gemm.add_line(sums, k);
    const BoardFinisher<kF, C.board()> finisher(params, weight, shared_base() + (warp * C.board().bytes()));
    if constexpr (kP.divided != Divided::no) __syncthreads();  // The last tile's boards have been read.
    finisher.template post<0, C.tokens>(sums, 0);
    finisher.post_bias();
    __syncthreads();
    finisher.template finish<C.warps>(schedule.first_token(), warp);
  }

  __device__ __forceinline__ StreamingGemm(const MmaParams& params, const TileRows& weight, const TileRows& x, int k)
      : params_(params),
        weight_(params.weight.values, weight, k),
        x_(params.x.values, x, k),
        own_row_(weight.in_operand(lane_index() % C.width)),
        weight_scales_(scales_of_row(params.weight, own_row_)),
        x_scales_(scales_of_row(params.x, x.in_operand(lane_index() % C.tokens))) {}

  __device__ __forceinline__ void prefetch(int k) const {
    if (k >= params_.depth || lane_index() >= C.width) return;
    prefetch_line(address_in<kP.weight>(params_.weight.values, own_row_, k));
  }

  __device__ __forceinline__ void add_line(Sums& sums, int k) {
    Weights weight;
    Xs x;
    const PendingScale of_weight =
        kP.scales_weight() ? PendingScale(params_.weight, weight_scales_, k) : PendingScale();
    const PendingScale of_x = kP.scales_x() ? PendingScale(params_.x, x_scales_, k) : PendingScale();
    PendingCodes<kP, C.depth()> codes;
    if constexpr (kP.block != 0) codes = {params_, weight_scales_, k};
    weight_.load(weight, params_.depth - k);
    x_.load(x, params_.depth - k);

    if constexpr (kP.block != 0) {
      add_blocks(sums, weight, x, codes);
    } else {
      Sums block;
#pragma unroll
      for (int step = 0; step < kHalves * kSteps; ++step)
        (kP.scales_weight() ? block : sums).multiply(weight[step], x[step]);
      if constexpr (kP.scales_weight()) {
        const float weight_scale = of_weight.value(params_.weight);
        const float x_scale = of_x.value(params_.x);
        sums.add_scaled(
            block, [&](int line) { return __shfl_sync(kAllLanes, weight_scale, Sums::row_of(line)); },
            [&](int token) { return __shfl_sync(kAllLanes, x_scale, token); });
      }
    }
  }

  __device__ __forceinline__ static void add_blocks(Sums& sums, Weights& weight, const Xs& x,
                                                    const PendingCodes<kP, C.depth()>& codes) {
    // The four lanes of a row transpose their vectors, which makes each of the four steps one lane's.
#pragma unroll
    for (int i = 0; i < kHalves * Sums::WeightFragment::kGroups; ++i) {
      const auto word = [&](int step) -> u32& { return weight[(i % kHalves * kSteps) + step].words[i / kHalves][0]; };
      trade<1>(word(0), word(1));
      trade<1>(word(2), word(3));
      trade<2>(word(0), word(2));
      trade<2>(word(1), word(3));
    }
    const WeightDecoder<kP, Sums, C.depth()> decoder(
        [&](int row, int i) { return __shfl_sync(kAllLanes, codes.word(i), row); });
    decoder.with_decoding([&](const auto& decode) {
      decoder.template multiply<Sums, kHalves * kSteps>(
          sums, 0, 0, [&](int step) { return decode(weight[step], step); }, [&](int step) { return x[step]; });
    });
  }

  const MmaParams& params_;
  Lines<kP.weight, typename Sums::WeightFragment, kVectorDepth, true> weight_;
  Lines<kP.x, typename Sums::XFragment, kP.block == 0 ? kVectorDepth : kP.step() / 4, false> x_;
  // A lane fetches one row's scales for its warp.
  int own_row_;
  const u8* weight_scales_;
  const u8* x_scales_;
};

}  // namespace warpfit::kernels
