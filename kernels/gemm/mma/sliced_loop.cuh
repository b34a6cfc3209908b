#pragma once

#include "kernels/gemm/mma/ring.cuh"
#include "kernels/gemm/mma/weight_decoder.cuh"

namespace warpfit::kernels {

/// The main loop for tiles that a group may not fill, and for weights with block scales. A warp decodes its weights
/// once, holds them, and multiplies them with one slice of tokens after another, as long as there are any.
template <TiledConfig C>
class SlicedLoop {
 public:
  using Sums = WarpSums<C.product, C.warp_width, C.warp_tokens, C.weight_transposed, C.x_transposed>;

  __device__ __forceinline__ SlicedLoop(StageRing<C>& ring, int first_row, int first_token)
      : ring_(ring),
        first_row_(first_row),
        first_token_(first_token),
        weight_reader_(first_row),
        x_reader_(first_token) {}

  __device__ __forceinline__ Sums run() {
    ring_.begin();
    const int tokens = ring_.tokens_left() - first_token_;
    Sums sums;
#pragma unroll 1
    for (int k = 0; k < ring_.depth(); k += C.depth) {
      turn_to(k);
      if (C.warp_tokens < C.tokens && tokens <= 0) continue;
      const Decoder decoder([&](int row, int word) { return ring_.codes_of(k, first_row_ + row, word); });
#pragma unroll
      for (int first = 0; first < C.depth / kP.step(); first += kHeldSteps) add_steps(sums, decoder, k, first, tokens);
    }
    return sums;
  }

 private:
  static constexpr MmaProduct kP = C.product;
  static constexpr int kHeldSteps = C.held_depth / kP.step();

  using Slice = WarpSums<kP, C.warp_width, kSliceTokens, C.weight_transposed, C.x_transposed>;
  using XFragment = StepFragment<kP, C.staged_x(), kSliceTokens>;
  using Decoder = WeightDecoder<kP, Sums, C.depth>;

  __device__ __forceinline__ void turn_to(int k) {
    ring_.store_scales(k);
    ring_.pass_on(k, [] {});
    if constexpr (kP.has.async_copy) wait_for_copies<C.stages - 2>();
    ring_.change_stage();
    ring_.fetch_scales(k + C.depth);
    if constexpr (kP.has.async_copy) {
      ring_.copy(0, 1);
      commit_copies();
    }
  }

  __device__ __forceinline__ void add_steps(Sums& sums, const Decoder& decoder, int k, int first, int tokens) const {
    typename Sums::WeightFragment raw[kHeldSteps];
    typename Sums::DecodedWeight held[kHeldSteps];
#pragma unroll
    for (int i = 0; i < kHeldSteps; ++i) weight_reader_.read(raw[i], ring_.weight_tile(), first + i);
    decoder.with_decoding([&](const auto& decode) {
#pragma unroll
      for (int i = 0; i < kHeldSteps; ++i) held[i] = decode(raw[i], first + i);
    });
    const auto weight = [&](int step) { return held[step - first]; };
#pragma unroll
    for (int group = 0; group < Sums::kTokenGroups; group += Slice::kTokenGroups) {
      if (group > 0 && group * Sums::Mma::kGroupRows >= tokens) break;
      const auto x = [&](int step) {
        XFragment fragment;
        x_reader_.read(fragment, ring_.x_tile(), step, group);
        return fragment;
      };
      if constexpr (kP.scales_weight()) {
        Slice block;
        decoder.template multiply<Slice, kHeldSteps>(block, 0, first, weight, x);
        ring_.add_scaled(sums, block, k, first_row_, first_token_, group);
      } else {
        decoder.template multiply<Slice, kHeldSteps>(sums, group, first, weight, x);
      }
    }
  }

  StageRing<C>& ring_;
  int first_row_;
  int first_token_;
  FragmentReader<kP.has, C.weight_tile(), typename Sums::Mma, typename Sums::WeightFragment, true> weight_reader_;
  FragmentReader<kP.has, C.x_tile(), typename Sums::Mma, XFragment, false> x_reader_;
};

}  // namespace warpfit::kernels
