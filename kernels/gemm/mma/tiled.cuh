#pragma once

#include "kernels/gemm/mma/board_finisher.cuh"
#include "kernels/gemm/mma/direct_finisher.cuh"
#include "kernels/gemm/mma/pipelined_loop.cuh"
#include "kernels/gemm/mma/sliced_loop.cuh"

namespace warpfit::kernels {

/// Each block walks a list of tiles, and starts to load the next while it finishes the last.
template <TiledConfig C>
class TiledGemm {
 public:
  __device__ __forceinline__ static void run(const MmaParams& params) {
    const int warp = warp_index();
    const int first_token = warp / kWarpsAcross * C.warp_tokens;
    const int first_row = warp % kWarpsAcross * C.warp_width;
    typename Ring::Schedule schedule(params);
    Ring ring(schedule);
    auto loop = main_loop(ring, first_row, first_token);
    if constexpr (kGrouped) {
      wait_for_previous_kernel<kF.dependent_launch>();
      if (!schedule.has(blockIdx.x)) return;
    }
    schedule.turn_to(blockIdx.x);
    ring.aim();
    if constexpr (!kGrouped) wait_for_previous_kernel<kF.dependent_launch>();
    ring.start_loading();
#pragma unroll 1
    for (u32 next = blockIdx.x + gridDim.x;; next += gridDim.x) {
      const int token = schedule.first_token() + first_token;
      auto sums = loop.run();
      sums.apply_global_scales(schedule.params());
      const bool more = schedule.has(next);
      if (!more) let_next_kernel_start<kF.dependent_launch>();
      const auto finisher = finisher_for<decltype(sums)>(schedule.params(), ring.weight_rows(first_row), token, warp);
      if constexpr (kF.async_copy) wait_for_async_copies();
      __syncthreads();  // The stages are free.
      if (more) {
        schedule.turn_to(next);
        ring.aim();
        ring.start_loading();
      }
      finisher.run(sums, token);
      if (!more) return;
    }
  }

 private:
  using Ring = StageRing<C>;
  static constexpr Features kF = C.product.has;
  static constexpr bool kGrouped = C.product.divided != Divided::no;
  static constexpr int kWarpsAcross = C.width / C.warp_width;

  __device__ __forceinline__ static auto main_loop(Ring& ring, int first_row, int first_token) {
    if constexpr (C.held_depth != 0) {
      return SlicedLoop<C>(ring, first_row, first_token);
    } else {
      return PipelinedLoop<C>(ring, first_row, first_token);
    }
  }

  template <class Sums>
  __device__ __forceinline__ static auto finisher_for(const MmaParams& params, const TileRows& rows, int token,
                                                      int warp) {
    if constexpr (C.direct) {
      return DirectFinisher<C, Sums>(params, rows, token);
    } else {
      return BoardFinisher<kF, C.board()>(params, rows, shared_base() + Ring::kLastStage + (warp * C.board().bytes()));
    }
  }
};

}  // namespace warpfit::kernels
