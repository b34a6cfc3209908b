#pragma once

#include "kernels/gemm/mma/board_finisher.cuh"
#include "kernels/gemm/mma/direct_finisher.cuh"
#include "kernels/gemm/mma/product.cuh"
#include "kernels/gemm/mma/staging.cuh"
#include "kernels/gemm/raster.cuh"

namespace warpfit::kernels {

/// Each block walks a list of tiles, and starts to load the next while it finishes the last. Its warps meet once a
/// stage, before the stage's last step, whose products hide the wait.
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
  static constexpr int kLastStep = kSteps - 1;
  /// A rotated loop has its barrier at the end. Otherwise the compiler moves the last step's products above it.
  static constexpr bool kRotated = !kF.async_copy && !kP.scales_weight();
  static constexpr u32 kXOffset = C.weight_tile().bytes();
  static constexpr u32 kFirstStage = 2 * C.scales_bytes();
  static constexpr u32 kLastStage = C.last_stage_offset();
  static_assert(kFirstStage % kRowBytes == 0 && kSteps % 2 == 0 && (kF.async_copy || C.stages == 2));
  static_assert(!kP.scales_weight() || (C.width <= C.threads() && C.tokens <= C.threads()));

  using Sums = WarpSums<kP, C.warp_width, C.warp_tokens>;
  using WeightFragment = typename Sums::WeightFragment;
  using XFragment = typename Sums::XFragment;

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
    if constexpr (!kF.async_copy) fetch();
    change_stage();
    fetch_scales(0);
    // Fragments are read a step ahead. A rotated loop starts by multiplying zeros.
    WeightFragment weight[2]{};
    XFragment x[2]{};
    if constexpr (!kRotated) read(weight[0], x[0], 0);
    const auto take_step = [&](Sums& into, int step) {
      read(weight[(step + 1) % 2], x[(step + 1) % 2], (step + 1) % kSteps);
      if constexpr (kF.async_copy) {
        if (step < kLastStep) copy(write_, step, kLastStep);
      }
      into.multiply(weight[step % 2], x[step % 2]);
    };

    Sums sums;
#pragma unroll 1
    for (int k = 0; k < params_.depth; k += C.depth) {
      Sums block;
      Sums& into = kP.scales_weight() ? block : sums;
      if constexpr (kRotated) take_step(into, kLastStep);
#pragma unroll
      for (int step = 0; step < kLastStep; ++step) take_step(into, step);
      if constexpr (kF.async_copy) commit_copies();
      store_scales(k);
      change_stage();
      fetch_scales(k + C.depth);
      if constexpr (!kRotated) take_step(into, kLastStep);
      if constexpr (kP.scales_weight()) add_scaled(sums, block, k);
    }
    if constexpr (kRotated) sums.multiply(weight[1], x[1]);
    return sums;
  }

  /// Every fragment of the current stage has been read.
  __device__ __forceinline__ void change_stage() {
    if constexpr (kF.async_copy) {
      wait_for_copies<C.stages - 2>();
    } else {
      store(write_);
      fetch();
    }
    __syncthreads();
    write_ = read_;
    read_ = read_ == kLastStage ? kFirstStage : read_ + C.stage_bytes();
  }

  __device__ __forceinline__ void store_scales(int k) const {
    if (kP.scales_weight() && threadIdx.x < C.width) store_shared(scales_of(k) + (4 * threadIdx.x), weight_scale_);
    if (kP.scales_x() && threadIdx.x < C.tokens) store_shared(scales_of(k) + (4 * (C.width + threadIdx.x)), x_scale_);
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
  __device__ __forceinline__ void fetch() {
    weight_copier_.fetch();
    x_copier_.fetch();
  }
  __device__ __forceinline__ void store(u32 stage) const {
    weight_copier_.store(shared_base() + stage);
    x_copier_.store(shared_base() + stage + kXOffset);
  }
  __device__ __forceinline__ void read(WeightFragment& weight, XFragment& x, int step) const {
    weight_reader_.read(weight, shared_base() + read_, step);
    x_reader_.read(x, shared_base() + read_ + kXOffset, step);
  }

  __device__ __forceinline__ static u32 scales_of(int k) {
    return shared_base() + ((k & C.depth) == 0 ? 0 : C.scales_bytes());
  }
  /// Each thread brings one row's.
  __device__ __forceinline__ void fetch_scales(int k) {
    if (k >= params_.depth) return;
    const auto row = static_cast<int>(threadIdx.x);
    if constexpr (kP.scales_weight()) weight_scale_ = scale_at(params_.weight, {weight_rows().in_operand(row), k, 1});
    if constexpr (kP.scales_x()) x_scale_ = scale_at(params_.x, {x_rows().in_operand(row), k, 1});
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
  float weight_scale_ = 0;
  float x_scale_ = 0;
};

}  // namespace warpfit::kernels
