#pragma once

#include "kernels/gemm/mma/finisher.cuh"
#include "kernels/gemm/mma/product.cuh"
#include "kernels/gemm/mma/staging.cuh"
#include "kernels/gemm/raster.cuh"

namespace warpfit::kernels {

/// A block computes one tile. It meets once a stage, before the stage's last step, whose products hide the wait.
template <TiledConfig C>
class TiledGemm {
 public:
  __device__ __forceinline__ static void run(const MmaParams& params) {
    const TileIndex tile = tile_at(params.raster, blockIdx.x);
    const int warp = warp_index();
    const int first_token = warp / kWarpsAcross * C.warp_tokens;
    const int first_row = warp % kWarpsAcross * C.warp_width;
    TiledGemm gemm(params, tile, first_token, first_row);
    wait_for_previous_kernel<kF.dependent_launch>();
    const Sums sums = gemm.multiply();
    let_next_kernel_start<kF.dependent_launch>();

    const BoardFinisher<kF, kBoard> finisher(params,
                                             TileRows::of_weight(params.epilogue, (tile.column * C.width) + first_row),
                                             shared_base() + (warp * kBoard.bytes()));
    if constexpr (kF.async_copy) wait_for_async_copies();
    __syncthreads();  // The stages are free.
    finisher.post_bias();
#pragma unroll 1
    for (int token = 0; token < C.warp_tokens; token += kBoard.tokens) {
#pragma unroll
      for (int known = 0; known < C.warp_tokens; known += kBoard.tokens) {
        if (known != token) continue;
        sums.template for_each<kBoard.tokens>(known, [&](int at, int row, float sum) { finisher.post(at, row, sum); });
      }
      __syncwarp();
      finisher.finish((tile.row * C.tokens) + first_token + token);
      __syncwarp();
    }
  }

 private:
  static constexpr MmaProduct kP = C.product;
  static constexpr Features kF = kP.has;
  static constexpr SumsBoard kBoard = C.board();
  static constexpr int kWarpsAcross = C.width / C.warp_width;
  static constexpr int kSteps = C.depth / kP.step();
  static constexpr u32 kXOffset = C.weight_tile().bytes();
  static constexpr u32 kRingBytes = C.stages * C.stage_bytes();
  static_assert(kSteps % 2 == 0 && (kF.async_copy || C.stages == 2));
  static_assert(!kP.scales_weight() || (C.width <= C.threads() && C.tokens <= C.threads()));

  using Sums = WarpSums<kP, C.warp_width, C.warp_tokens>;
  using WeightFragment = typename Sums::WeightFragment;
  using XFragment = typename Sums::XFragment;

  __device__ __forceinline__ TiledGemm(const MmaParams& params, TileIndex tile, int first_token, int first_row)
      : params_(params),
        weight_rows_(TileRows::of_weight(params.epilogue, tile.column * C.width)),
        x_rows_(TileRows::of_x(params.epilogue, tile.row * C.tokens)),
        weight_copier_(params.weight.values, weight_rows_, params.depth),
        x_copier_(params.x.values, x_rows_, params.depth),
        weight_reader_(first_row),
        x_reader_(first_token),
        first_token_(first_token),
        first_row_(first_row) {}

  __device__ __forceinline__ Sums multiply() {
    fetch_scales(0);
    fill_ring();
    WeightFragment weight[2];
    XFragment x[2];
    read(weight[0], x[0], 0);
    Sums sums;
#pragma unroll 1
    for (int k = 0; k < params_.depth; k += C.depth) {
      Sums block;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (step == kSteps - 1) change_stage(k);
        read(weight[(step + 1) % 2], x[(step + 1) % 2], (step + 1) % kSteps);
        if constexpr (kF.async_copy) {
          if (step < kSteps - 1) copy(write_, step, kSteps - 1);
        }
        (kP.scales_weight() ? block : sums).multiply(weight[step % 2], x[step % 2]);
      }
      if constexpr (kP.scales_weight()) {
        const u32 scales = scales_of(k);
        sums.add_scaled(
            block, [&](int row) { return load_shared_float(scales + (4 * (first_row_ + row))); },
            [&](int token) { return load_shared_float(scales + (4 * (C.width + first_token_ + token))); });
      }
    }
    return sums;
  }

  __device__ __forceinline__ void fill_ring() {
    if constexpr (kF.async_copy) {
#pragma unroll 1
      for (u32 stage = 0; stage < write_; stage += C.stage_bytes()) {
        copy(stage, 0, 1);
        commit_and_wait<C.stages - 2>();
      }
    } else {
      fetch();
      store(0);
      fetch();
    }
    __syncthreads();
  }

  /// Every fragment of the stage at `k` has been read.
  __device__ __forceinline__ void change_stage(int k) {
    if constexpr (kF.async_copy) {
      commit_and_wait<C.stages - 2>();
    } else {
      store(write_);
      fetch();
    }
    if constexpr (kP.scales_weight()) {
      if (threadIdx.x < C.width) store_shared(scales_of(k) + (4 * threadIdx.x), weight_scale_);
      if (kP.scales_x() && threadIdx.x < C.tokens) store_shared(scales_of(k) + (4 * (C.width + threadIdx.x)), x_scale_);
    }
    __syncthreads();
    write_ = read_;
    read_ = read_ + C.stage_bytes() == kRingBytes ? 0 : read_ + C.stage_bytes();
    fetch_scales(k + C.depth);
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
    return shared_base() + kRingBytes + ((k & C.depth) == 0 ? 0 : C.scales_bytes());
  }
  /// Each thread brings one row's, a stage ahead.
  __device__ __forceinline__ void fetch_scales(int k) {
    if (k >= params_.depth) return;
    const auto row = static_cast<int>(threadIdx.x);
    if constexpr (kP.scales_weight()) weight_scale_ = scale_at(params_.weight, {weight_rows_.in_operand(row), k, 1});
    if constexpr (kP.scales_x()) x_scale_ = scale_at(params_.x, {x_rows_.in_operand(row), k, 1});
  }

  const MmaParams& params_;
  TileRows weight_rows_;
  TileRows x_rows_;
  StageCopier<C.weight_tile(), C.threads()> weight_copier_;
  StageCopier<C.x_tile(), C.threads()> x_copier_;
  FragmentReader<kF, C.weight_tile(), typename Sums::Mma, WeightFragment, true> weight_reader_;
  FragmentReader<kF, C.x_tile(), typename Sums::Mma, XFragment, false> x_reader_;
  int first_token_;
  int first_row_;
  u32 read_ = 0;
  u32 write_ = kRingBytes - C.stage_bytes();
  float weight_scale_ = 0;
  float x_scale_ = 0;
};

}  // namespace warpfit::kernels
