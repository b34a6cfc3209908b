#pragma once

#include "kernels/gemm/mma/product.cuh"
#include "kernels/gemm/mma/ring.cuh"

namespace warpfit::kernels {

/// The main loop for full tiles: a step at a time, for all tokens, with fragments read a step ahead.
template <TiledConfig C>
class PipelinedLoop {
 public:
  using Sums = WarpSums<C.product, C.warp_width, C.warp_tokens, C.weight_transposed, C.x_transposed>;

  __device__ __forceinline__ PipelinedLoop(StageRing<C>& ring, int first_row, int first_token)
      : ring_(ring),
        first_row_(first_row),
        first_token_(first_token),
        weight_reader_(first_row),
        x_reader_(first_token) {}

  __device__ __forceinline__ Sums run() {
    ring_.begin();
    if constexpr (kF.async_copy) {
      return multiply_from_copies();
    } else {
      return multiply_through_registers();
    }
  }

 private:
  static constexpr MmaProduct kP = C.product;
  static constexpr Features kF = kP.has;
  static constexpr int kSteps = C.depth / kP.step();
  static_assert(kSteps % 2 == 0 && kP.block == 0);

  struct Fragments {
    Sums::WeightFragment weight;
    Sums::XFragment x;
  };

  /// The warps meet before a stage's last step, whose products hide the wait.
  __device__ __forceinline__ Sums multiply_from_copies() {
    wait_for_copies<C.stages - 2>();
    ring_.change_stage();
    ring_.fetch_scales(0);
    Fragments fragments[2];
    read(fragments[0], 0);
    Sums sums;
#pragma unroll 1
    for (int k = 0; k < ring_.depth(); k += C.depth) {
      Sums block;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if (step == kSteps - 1) {
          commit_copies();
          ring_.store_scales(k);
          wait_for_copies<C.stages - 2>();
          ring_.change_stage();
          ring_.fetch_scales(k + C.depth);
        }
        read(fragments[(step + 1) % 2], (step + 1) % kSteps);
        if (step < kSteps - 1) ring_.copy(step, kSteps - 1);
        (kP.scales_weight() ? block : sums).multiply(fragments[step % 2].weight, fragments[step % 2].x);
      }
      if constexpr (kP.scales_weight()) ring_.add_scaled(sums, block, k, first_row_, first_token_);
    }
    return sums;
  }

  /// The next stage is stored, and the one after it fetched, beside the first few products. The branch that follows
  /// them keeps the assembler from moving the loads toward their stores, which would leave them too little time.
  __device__ __forceinline__ Sums multiply_through_registers() {
    constexpr int kFew = ceil_div(Sums::kTokenGroups, 4);
    ring_.pass_on(0, [] {});
    ring_.change_stage();
    // Without scales, a round starts with the last step of the one before, and the first round with zeros.
    constexpr int kCarried = kP.scales_weight() ? 0 : 1;
    Fragments fragments[2]{};
    Sums sums;
#pragma unroll 1
    for (int k = 0; k < ring_.depth(); k += C.depth) {
      Sums block;
      Sums& into = kP.scales_weight() ? block : sums;
      if constexpr (kCarried == 0) read(fragments[kCarried], 0);
      const Fragments& first = fragments[kCarried];
      ring_.pass_on(k + C.depth, [&] { into.template multiply<0, kFew>(first.weight, first.x); });
      ring_.fetch_scales(k);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const Fragments& now = fragments[(step + kCarried) % 2];
        if (step + 1 - kCarried < kSteps) read(fragments[(step + 1 + kCarried) % 2], step + 1 - kCarried);
        if (step == 0) into.template multiply<kFew>(now.weight, now.x);
        if (step > 0) into.multiply(now.weight, now.x);
      }
      ring_.store_scales(k);
      ring_.change_stage();
      if constexpr (kP.scales_weight()) ring_.add_scaled(sums, block, k, first_row_, first_token_);
    }
    if constexpr (kCarried == 1) sums.multiply(fragments[1].weight, fragments[1].x);
    return sums;
  }

  __device__ __forceinline__ void read(Fragments& fragments, int step) const {
    weight_reader_.read(fragments.weight, ring_.weight_tile(), step);
    x_reader_.read(fragments.x, ring_.x_tile(), step);
  }

  StageRing<C>& ring_;
  int first_row_;
  int first_token_;
  FragmentReader<kF, C.weight_tile(), typename Sums::Mma, typename Sums::WeightFragment, true> weight_reader_;
  FragmentReader<kF, C.x_tile(), typename Sums::Mma, typename Sums::XFragment, false> x_reader_;
};

}  // namespace warpfit::kernels
