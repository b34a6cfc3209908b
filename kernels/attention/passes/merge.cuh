#pragma once

#include "kernels/attention/passes/octet.cuh"
#include "kernels/attention/softmax.cuh"

namespace warpfit::kernels {

/// Weighs the parts of a forward call by their log-sum-exps, and adds the sinks. In decoding its time is latency, so
/// several lanes share an octet, and each loads its parts along with their weights.
template <Features F, Access To>
class Merge {
 public:
  __device__ __forceinline__ static void run(const MergeParams& p) {
    const u64 index = index_in_pass() / p.sharers;
    const int sharer = static_cast<int>(threadIdx.x) % p.sharers;
    // Spare lanes repeat the last octet, so that every lane reaches the shuffles.
    const OctetPlace place = OctetPlace::at(p.extent, min(index, p.extent.count - 1));
    take_turn<F>();
    const float sink = p.sinks.data == nullptr ? -infinity() : sink_of(p, place);
    Merge merge;
#pragma unroll 1
    for (int first = sharer; first < p.splits; first += kPartsInFlight * p.sharers) merge.absorb(p, place, first);
    merge.share(p.sharers);
    if (sharer == 0 && index < p.extent.count) merge.finish(p, place, sink);
  }

 private:
  __device__ __forceinline__ static float sink_of(const MergeParams& p, const OctetPlace& place) {
    const SequenceParams& s = p.sequences;
    const bool is_stray =
        s.q_offsets.data != nullptr && (place.row < s.q_offsets.at(0) || place.row >= s.q_offsets.at(s.count));
    return is_stray ? -infinity() : load_float(p.sinks, p.sinks.offset(0, place.head));
  }

  [[nodiscard]] __device__ __forceinline__ float weight_of(float lse) const {
    return lse == -infinity() ? 0 : fast_exp2((lse - top_) * kLog2E);
  }

  __device__ __forceinline__ void raise_top(float top) {
    const float before = top_;
    top_ = top;
    const float correction = weight_of(before);
    total_ *= correction;
#pragma unroll
    for (float& sum : sums_.at) sum *= correction;
  }

  __device__ __forceinline__ void absorb(const MergeParams& p, const OctetPlace& place, int first) {
    float lses[kPartsInFlight];
    Octet parts[kPartsInFlight];
    float top = top_;
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i) {
      const int split = first + (i * p.sharers);
      const OctetPlace part{place.batch, (place.head * p.splits) + (split < p.splits ? split : first), place.row};
      const auto statistic = [&](const Grid& grid) { return static_cast<const float*>(grid.data)[part.row_in(grid)]; };
      parts[i] = load_octet<Access{true, Type::fp32}>(p.parts.out, part.row_in(p.parts.out) + place.column, 0, kOctet);
      const float lse = statistic(p.parts.lse);
      lses[i] = split < p.splits ? lse : -infinity();
      top = fmaxf(top, lse);
    }
    raise_top(top);
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i) {
      const float weight = weight_of(lses[i]);
      total_ += weight;
#pragma unroll
      for (int j = 0; j < kOctet; ++j) sums_.at[j] += weight * parts[i].at[j];
    }
  }

  __device__ __forceinline__ void share(int sharers) {
    float top = top_;
#pragma unroll 1
    for (int lanes = 1; lanes < sharers; lanes *= 2) top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, lanes));
    raise_top(top);
#pragma unroll 1
    for (int lanes = 1; lanes < sharers; lanes *= 2) {
      total_ += __shfl_xor_sync(kAllLanes, total_, lanes);
#pragma unroll
      for (float& sum : sums_.at) sum += __shfl_xor_sync(kAllLanes, sum, lanes);
    }
  }

  __device__ __forceinline__ void finish(const MergeParams& p, const OctetPlace& place, float sink) {
    RowResult result{total_ == 0 ? 0 : fast_reciprocal(total_), top_ + (kLn2 * fast_log2(total_)), -infinity()};
    if (sink != -infinity()) result.add_sink(sink);
#pragma unroll
    for (float& sum : sums_.at) sum *= result.factor;
    const auto& [out, lse, max_scores] = p.whole;
    store_octet<F, To>(out, place.row_in(out), place.column, p.columns, sums_);
    if (place.column != 0) return;
    if (lse.data != nullptr) static_cast<float*>(lse.data)[place.row_in(lse)] = result.lse;
    if (max_scores.data == nullptr) return;
    const Grid& parts = p.parts.max_scores;
    const float* first =
        static_cast<const float*>(parts.data) + parts.offset(place.batch, place.head * p.splits, place.row);
#pragma unroll 4
    for (int split = 0; split < p.splits; ++split)
      result.max_score = fmaxf(result.max_score, first[split * parts.strides[1]]);
    static_cast<float*>(max_scores.data)[place.row_in(max_scores)] = result.max_score;
  }

  float top_ = -infinity();
  float total_ = 0;
  Octet sums_{};
};

}  // namespace warpfit::kernels
