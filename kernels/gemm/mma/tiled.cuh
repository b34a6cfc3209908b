#pragma once

#include "kernels/gemm/mma/board_finisher.cuh"
#include "kernels/gemm/mma/direct_finisher.cuh"
#include "kernels/gemm/mma/product.cuh"
#include "kernels/gemm/mma/scale.cuh"
#include "kernels/gemm/mma/staging.cuh"
#include "kernels/gemm/raster.cuh"

namespace warpfit::kernels {

/// Each block walks a list of tiles, and starts to load the next while it finishes the last.
template <TiledConfig C>
class TiledGemm {
 public:
  __device__ __forceinline__ static void run(const MmaParams& params) {
    TiledGemm gemm(params, warp_index());
    const u32 tiles = params.raster.rows * params.raster.columns;
    gemm.aim(blockIdx.x);
    wait_for_previous_kernel<kF.dependent_launch>();
    gemm.start_loading();
#pragma unroll 1
    for (u32 next = blockIdx.x + gridDim.x;; next += gridDim.x) {
      const int first_row = (gemm.tile_.row * C.tokens) + gemm.first_token_;
      const Sums sums = gemm.multiply();
      if (next >= tiles) let_next_kernel_start<kF.dependent_launch>();
      const auto finisher = gemm.finisher(first_row);
      if constexpr (kF.async_copy) wait_for_async_copies();
      __syncthreads();  // The stages are free.
      if (next < tiles) {
        gemm.aim(next);
        gemm.start_loading();
      }
      finisher.run(sums, first_row);
      if (next >= tiles) return;
    }
  }

 private:
  static constexpr MmaProduct kP = C.product;
  static constexpr Features kF = kP.has;
  static constexpr int kWarpsAcross = C.width / C.warp_width;
  static constexpr int kSteps = C.depth / kP.step();
  static constexpr u32 kXOffset = C.weight_tile().bytes();
  static constexpr u32 kFirstStage = 2 * C.scales_bytes();
  static constexpr u32 kLastStage = C.last_stage_offset();
  static_assert(kFirstStage % kRowBytes == 0 && kSteps % 2 == 0 && (kF.async_copy || C.stages == 2));
  static_assert(!kP.scales_weight() || (C.width <= C.threads() && C.tokens <= C.threads()));

  using Sums = WarpSums<kP, C.warp_width, C.warp_tokens>;
  using WeightFragment = Sums::WeightFragment;
  using XFragment = Sums::XFragment;
  struct Fragments {
    WeightFragment weight;
    XFragment x;
  };

  __device__ __forceinline__ TiledGemm(const MmaParams& params, int warp)
      : params_(params),
        warp_(warp),
        first_token_(warp / kWarpsAcross * C.warp_tokens),
        first_row_(warp % kWarpsAcross * C.warp_width),
        weight_reader_(first_row_),
        x_reader_(first_token_) {}

  [[nodiscard]] __device__ __forceinline__ TileRows weight_rows(int from = 0) const {
    return TileRows::of_weight(params_.epilogue, (tile_.column * C.width) + from,
                               C.direct ? C.epilogue.gated : params_.epilogue.gated, C.direct ? C.warp_width : 0);
  }
  [[nodiscard]] __device__ __forceinline__ TileRows x_rows() const {
    return TileRows::of_x(params_.epilogue, tile_.row * C.tokens);
  }

  __device__ __forceinline__ void aim(u32 index) {
    tile_ = tile_at(params_.raster, index);
    weight_copier_.aim(params_.weight.values, weight_rows(), params_.depth);
    x_copier_.aim(params_.x.values, x_rows(), params_.depth);
  }

  /// Leaves the last stage alone.
  __device__ __forceinline__ void start_loading() {
    if constexpr (kF.async_copy) {
#pragma unroll 1
      for (u32 stage = kFirstStage; stage < kLastStage; stage += C.stage_bytes()) {
        copy(stage, 0, 1);
        commit_copies();
      }
    } else {
      weight_copier_.prefetch();
      x_copier_.prefetch();
    }
  }

  [[nodiscard]] __device__ __forceinline__ auto finisher(int first_row) const {
    const TileRows rows = weight_rows(first_row_);
    if constexpr (C.direct) {
      return DirectFinisher<C, Sums>(params_, rows, first_row);
    } else {
      return BoardFinisher<kF, C.board()>(params_, rows, shared_base() + kLastStage + (warp_ * C.board().bytes()));
    }
  }

  __device__ __forceinline__ Sums multiply() {
    read_ = kLastStage;
    write_ = kFirstStage;
    if constexpr (kF.async_copy) {
      return multiply_from_copies();
    } else {
      weight_copier_.fetch();
      x_copier_.fetch();
      return multiply_through_registers();
    }
  }

  /// Fragments are read a step ahead, and the warps meet before a stage's last step, whose products hide the wait.
  __device__ __forceinline__ Sums multiply_from_copies() {
    wait_for_copies<C.stages - 2>();
    change_stage();
    fetch_scales(0);
    Fragments fragments[2];
    read(fragments[0], 0);
    Sums sums;
#pragma unroll 1
    for (int k = 0; k < params_.depth; k += C.depth) {
      Sums block;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (step == kSteps - 1) {
          commit_copies();
          store_scales(k);
          wait_for_copies<C.stages - 2>();
          change_stage();
          fetch_scales(k + C.depth);
        }
        read(fragments[(step + 1) % 2], (step + 1) % kSteps);
        if (step < kSteps - 1) copy(write_, step, kSteps - 1);
        (kP.scales_weight() ? block : sums).multiply(fragments[step % 2].weight, fragments[step % 2].x);
      }
      if constexpr (kP.scales_weight()) add_scaled(sums, block, k);
    }
    return sums;
  }

  /// The next stage is stored, and the one after it fetched, beside the first few products. The branch that follows
  /// them keeps the assembler from moving the loads toward their stores, which would leave them too little time.
  __device__ __forceinline__ Sums multiply_through_registers() {
    constexpr int kFew = ceil_div(Sums::kTokenGroups, 4);
    pass_on(0, [] {});
    change_stage();
    // Without scales, a round starts with the last step of the one before, and the first round with zeros.
    constexpr int kCarried = kP.scales_weight() ? 0 : 1;
    Fragments fragments[2]{};
    Sums sums;
#pragma unroll 1
    for (int k = 0; k < params_.depth; k += C.depth) {
      Sums block;
      Sums& into = kP.scales_weight() ? block : sums;
      if constexpr (kCarried == 0) read(fragments[kCarried], 0);
      const Fragments& first = fragments[kCarried];
      pass_on(k + C.depth, [&] { into.template multiply<0, kFew>(first.weight, first.x); });
      fetch_scales(k);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const Fragments& now = fragments[(step + kCarried) % 2];
        if (step + 1 - kCarried < kSteps) read(fragments[(step + 1 + kCarried) % 2], step + 1 - kCarried);
        if (step == 0) into.template multiply<kFew>(now.weight, now.x);
        if (step > 0) into.multiply(now.weight, now.x);
      }
      store_scales(k);
      change_stage();
      if constexpr (kP.scales_weight()) add_scaled(sums, block, k);
    }
    if constexpr (kCarried == 1) sums.multiply(fragments[1].weight, fragments[1].x);
    return sums;
  }

  /// Stores the stage at `k`, and fetches the next.
  template <class Work>
  __device__ __forceinline__ void pass_on(int k, const Work& meanwhile) {
    const u32 stage = shared_base() + write_;
    weight_copier_.store(stage);
    x_copier_.store(stage + kXOffset);
    weight_copier_.fetch();
    x_copier_.fetch();
    meanwhile();
    if (k + C.depth <= params_.depth) return;
    weight_copier_.clear_tail(stage);
    x_copier_.clear_tail(stage + kXOffset);
  }

  /// Every fragment of the current stage has been read, and this thread's part of the next has arrived.
  __device__ __forceinline__ void change_stage() {
    __syncthreads();
    write_ = read_;
    read_ = read_ == kLastStage ? kFirstStage : read_ + C.stage_bytes();
  }

  __device__ __forceinline__ void store_scales(int k) const {
    const u32 own = scales_of(k) + (4 * threadIdx.x);
    if (kP.scales_weight() && threadIdx.x < C.width) store_shared(own, weight_scale_.value(params_.weight));
    if (kP.scales_x() && threadIdx.x < C.tokens) store_shared(own + (4 * C.width), x_scale_.value(params_.x));
  }

  __device__ __forceinline__ void add_scaled(Sums& sums, const Sums& block, int k) const {
    const u32 scales = scales_of(k);
    sums.add_scaled(
        block, [&](int row) { return load_shared_float(scales + (4 * (first_row_ + row))); },
        [&](int token) { return load_shared_float(scales + (4 * (C.width + first_token_ + token))); });
  }

  __device__ __forceinline__ void copy(u32 stage, int part, int parts) {
    weight_copier_.copy(shared_base() + stage, part, parts);
    x_copier_.copy(shared_base() + stage + kXOffset, part, parts);
  }
  __device__ __forceinline__ void read(Fragments& fragments, int step) const {
    weight_reader_.read(fragments.weight, shared_base() + read_, step);
    x_reader_.read(fragments.x, shared_base() + read_ + kXOffset, step);
  }

  __device__ __forceinline__ static u32 scales_of(int k) {
    return shared_base() + ((k & C.depth) == 0 ? 0 : C.scales_bytes());
  }
  /// Each thread brings one row's.
  __device__ __forceinline__ void fetch_scales(int k) {
    if (k >= params_.depth) return;
    const auto row = static_cast<int>(threadIdx.x);
    if constexpr (kP.scales_weight()) weight_scale_ = {params_.weight, weight_rows().in_operand(row), k};
    if constexpr (kP.scales_x()) x_scale_ = {params_.x, x_rows().in_operand(row), k};
  }

  const MmaParams& params_;
  int warp_;
  int first_token_;
  int first_row_;
  TileIndex tile_{};
  StageCopier<C.weight_tile(), C.threads()> weight_copier_;
  StageCopier<C.x_tile(), C.threads()> x_copier_;
  FragmentReader<kF, C.weight_tile(), typename Sums::Mma, WeightFragment, true> weight_reader_;
  FragmentReader<kF, C.x_tile(), typename Sums::Mma, XFragment, false> x_reader_;
  u32 read_ = 0;
  u32 write_ = 0;
  PendingScale weight_scale_;
  PendingScale x_scale_;
};

}  // namespace warpfit::kernels
