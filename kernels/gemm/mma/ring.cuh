#pragma once

#include "kernels/gemm/mma/scale.cuh"
#include "kernels/gemm/mma/schedule.cuh"
#include "kernels/gemm/mma/staging.cuh"

namespace warpfit::kernels {

/// A block's stages in shared memory, and the two sets of scales before them.
template <TiledConfig C>
class StageRing {
 public:
  using Schedule = TileSchedule<C.product.divided, C.tokens>;
  static constexpr u32 kLastStage = C.last_stage_offset();

  __device__ __forceinline__ explicit StageRing(const Schedule& schedule) : schedule_(schedule) {}

  [[nodiscard]] __device__ __forceinline__ TileRows weight_rows(int from = 0) const {
    Epilogue epilogue = schedule_.params().epilogue;
    if constexpr (C.direct) {
      epilogue.gated = C.epilogue.gated;
      epilogue.interleaved = C.epilogue.interleaved;
    }
    if constexpr (C.weight_transposed) epilogue.interleaved = false;
    return TileRows::of_weight(epilogue, (schedule_.column() * C.width) + from, C.direct ? C.warp_width : 0);
  }
  [[nodiscard]] __device__ __forceinline__ int depth() const { return schedule_.params().depth; }
  [[nodiscard]] __device__ __forceinline__ int tokens_left() const {
    return schedule_.x_rows().end - schedule_.first_token();
  }

  /// Turns to the schedule's tile.
  __device__ __forceinline__ void aim() {
    const MmaParams params = schedule_.params();
    weight_copier_.aim(params.weight.values, weight_rows(),
                       kP.weight == Type::e2m1x2 ? params.depth / 2 : params.depth);
    x_copier_.aim(params.x.values, schedule_.x_rows(), params.depth);
    const auto row = static_cast<int>(threadIdx.x);
    weight_scales_ = scales_of_row(params.weight, weight_rows().in_operand(row));
    x_scales_ = scales_of_row(params.x, schedule_.x_rows().in_operand(row));
  }

  /// Leaves the last stage alone.
  __device__ __forceinline__ void start_loading() {
    if constexpr (C.held_depth != 0) fetch_scales(0);
    if constexpr (kP.has.async_copy) {
#pragma unroll 1
      for (u32 stage = kFirstStage; stage < kLastStage; stage += C.stage_bytes()) {
        copy_to(stage, 0, 1);
        commit_copies();
      }
    } else {
      weight_copier_.prefetch();
    }
    if constexpr (!kCopiesX) x_copier_.prefetch();
  }

  /// Follows `start_loading`, once nothing else needs the registers. The first `change_stage` turns to the first stage.
  __device__ __forceinline__ void begin() {
    read_ = kLastStage;
    write_ = kFirstStage;
    fetch();
  }

  /// Starts one of `parts` parts of the copies to the stage that was read last.
  __device__ __forceinline__ void copy(int part, int parts) { copy_to(write_, part, parts); }

  /// For what passes through registers: stores the stage at `k`, and fetches the next.
  template <class Work>
  __device__ __forceinline__ void pass_on(int k, const Work& meanwhile) {
    const u32 stage = shared_base() + (kP.has.async_copy ? next_stage() : write_);
    if constexpr (!kP.has.async_copy) weight_copier_.store(stage);
    if constexpr (!kCopiesX) x_copier_.store(stage + kXOffset);
    fetch();
    meanwhile();
    if (k + C.depth <= depth()) return;
    if constexpr (!kP.has.async_copy) weight_copier_.clear_tail(stage);
    if constexpr (!kCopiesX) x_copier_.clear_tail(stage + kXOffset);
  }

  /// Every fragment of the current stage has been read, and this thread's part of the next has arrived.
  __device__ __forceinline__ void change_stage() {
    __syncthreads();
    write_ = read_;
    read_ = next_stage();
  }

  [[nodiscard]] __device__ __forceinline__ u32 weight_tile() const { return shared_base() + read_; }
  [[nodiscard]] __device__ __forceinline__ u32 x_tile() const { return shared_base() + read_ + kXOffset; }

  /// Each thread brings one row's.
  __device__ __forceinline__ void fetch_scales(int k) {
    const MmaParams params = schedule_.params();
    if (k >= params.depth) return;
    if constexpr (kP.block != 0) codes_ = {params, weight_scales_, k};
    if constexpr (kP.scales_weight()) weight_scale_ = {params.weight, weight_scales_, k};
    if constexpr (kP.scales_x()) x_scale_ = {params.x, x_scales_, k};
  }

  __device__ __forceinline__ void store_scales(int k) const {
    const MmaParams params = schedule_.params();
    const u32 own = scales_of(k) + (4 * threadIdx.x);
    if (kP.scales_weight() && threadIdx.x < C.width) store_shared(own, weight_scale_.value(params.weight));
    if (kP.scales_x() && threadIdx.x < C.tokens) store_shared(own + (4 * C.width), x_scale_.value(params.x));
#pragma unroll
    for (int i = 0; i < kP.scale_words(C.depth); ++i) {
      if (threadIdx.x < C.width) store_shared(own + (4 * i * C.width), codes_.word(i));
    }
  }

  /// Adds a block's sums times their FP8 scales. The warp's tile starts at `first_row` and `first_token`.
  template <class Sums, class Block>
  __device__ __forceinline__ static void add_scaled(Sums& sums, const Block& block, int k, int first_row,
                                                    int first_token, int first_group = 0) {
    const u32 scales = scales_of(k);
    sums.add_scaled(
        block, [&](int line) { return load_shared_float(scales + (4 * (first_row + Sums::row_of(line)))); },
        [&](int token) { return load_shared_float(scales + (4 * (C.width + first_token + token))); }, first_group);
  }

  __device__ __forceinline__ static u32 codes_of(int k, int row, int word) {
    return __float_as_uint(load_shared_float(scales_of(k) + (4 * ((word * C.width) + row))));
  }

 private:
  static constexpr MmaProduct kP = C.product;
  static constexpr bool kCopiesX = kP.has.async_copy && C.staged_x() == kP.x;
  static constexpr u32 kXOffset = C.weight_tile().bytes();
  static constexpr u32 kFirstStage = 2 * C.scales_bytes();
  static_assert(kFirstStage % kRowBytes == 0 && (kP.has.async_copy || C.stages == 2));
  static_assert(C.scales_bytes() == 0 || (C.width <= C.threads() && C.tokens <= C.threads()));

  __device__ __forceinline__ void copy_to(u32 stage, int part, int parts) {
    weight_copier_.copy(shared_base() + stage, part, parts);
    if constexpr (kCopiesX) x_copier_.copy(shared_base() + stage + kXOffset, part, parts);
  }
  __device__ __forceinline__ void fetch() {
    if constexpr (!kP.has.async_copy) weight_copier_.fetch();
    if constexpr (!kCopiesX) x_copier_.fetch();
  }
  [[nodiscard]] __device__ __forceinline__ u32 next_stage() const {
    return read_ == kLastStage ? kFirstStage : read_ + C.stage_bytes();
  }
  __device__ __forceinline__ static u32 scales_of(int k) {
    return shared_base() + ((k & C.depth) == 0 ? 0 : C.scales_bytes());
  }

  const Schedule& schedule_;
  StageCopier<kP.has, C.weight_tile(), C.threads(), kP.weight> weight_copier_;
  StageCopier<kP.has, C.x_tile(), C.threads(), kP.x, C.held_depth != 0> x_copier_;
  u32 read_ = 0;
  u32 write_ = 0;
  const u8* weight_scales_ = nullptr;
  const u8* x_scales_ = nullptr;
  PendingScale weight_scale_;
  PendingScale x_scale_;
  PendingCodes<kP, C.depth> codes_;
};

}  // namespace warpfit::kernels
