#pragma once

#include "kernels/attention/scoring.cuh"
#include "kernels/ptx/grid.cuh"

namespace warpfit::kernels {

/// `Scoring::unit` in the form that lets a maximum be taken before scaling. A negative one, which is rare, is left to
/// the path for masked tiles: it negates the scores.
struct PositiveUnit {
  float size;
  bool negates;

  __device__ __forceinline__ explicit PositiveUnit(float unit) : size(fmaxf(fabsf(unit), 1e-30F)), negates(unit < 0) {}
};

/// What is known of a query once all its keys are in.
struct RowResult {
  float factor;  ///< Turns its sums into its output.
  float lse;
  float max_score;

  /// Adds the head's sink. Split results leave that to the merge.
  __device__ __forceinline__ void add_sink(float sink) {
    const float top = fmaxf(lse, sink);
    if (top == -infinity()) return;
    const float own = fast_exp2((lse - top) * kLog2E);
    const float total = own + fast_exp2((sink - top) * kLog2E);
    factor *= own * fast_reciprocal(total);
    lse = top + (kLn2 * fast_log2(total));
  }
};

/// The softmax of one query, a line at a time. The four lanes that share the query differ by 2 and by `OtherLane`.
/// Weights come out 2^`Boost` times too large, which the result takes back.
///
/// With `Modified` scores the maximum is subtracted before scaling: an additive mask may hold the lowest finite number,
/// whose product with the unit would overflow, or leave a rounding error beyond the exponential's range.
template <bool Modified, int Boost = 0, int OtherLane = 1>
class RunningSoftmax {
 public:
  /// Turns scores into weights. Returns what the sums of earlier weights must be multiplied by.
  template <int N>
  __device__ __forceinline__ float absorb(float (&line)[N], float unit) {
    const float correction = raise(top_with(line), unit);
    weigh(line, unit);
    return correction;
  }

  // The steps of `absorb`. A caller may leave out `raise`, as long as `excess` keeps the weights in range.
  template <int N>
  [[nodiscard]] __device__ __forceinline__ float top_with(const float (&line)[N]) const {
    float tops[2] = {top_, line[0]};
#pragma unroll
    for (int j = 1; j < N; ++j) tops[j % 2] = fmaxf(tops[j % 2], line[j]);
    return fmaxf(tops[0], tops[1]);
  }

  /// The logarithm of the largest weight. It is NaN while no key was kept.
  [[nodiscard]] __device__ __forceinline__ float excess(float top, float unit) const { return (top - top_) * unit; }

  __device__ __forceinline__ float raise(float top, float unit) {
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, 2));
    top = fmaxf(top, __shfl_xor_sync(kAllLanes, top, OtherLane));
    const float correction = fast_exp2((top_ - shift_for(top)) * unit);
    top_ = top;
    sum_ *= correction;
    return correction;
  }

  template <int N>
  __device__ __forceinline__ void weigh(float (&line)[N], float unit) {
    const float shift = shift_for(top_);
    const float offset = Boost - (shift * unit);
    float sums[2] = {sum_, 0};
#pragma unroll
    for (int j = 0; j < N; ++j) {
      line[j] = fast_exp2(Modified ? fmaf(line[j] - shift, unit, Boost) : fmaf(line[j], unit, offset));
      sums[j % 2] = j == 1 ? line[j] : sums[j % 2] + line[j];
    }
    sum_ = sums[0] + sums[1];
  }

  /// The quick way keeps the maximum as it is: a weight is 2^(score * unit + `offset`), and their sum goes to `add`.
  /// Weights may then exceed 1, and the caller must check that they stay in range.
  [[nodiscard]] __device__ __forceinline__ float offset(float unit) const { return Boost - (top_ * unit); }
  __device__ __forceinline__ void add(float weights) { sum_ += weights; }
  /// Whether there is a maximum yet, and its product with the unit is exact enough.
  [[nodiscard]] __device__ __forceinline__ bool is_settled() const {
    return fabsf(top_) < (Modified ? 4096 : infinity());
  }

  [[nodiscard]] __device__ __forceinline__ float2 state() const { return {top_, sum_}; }

  /// Takes in the `state` that other keys gave. Returns what this one's sums, and that one's, must be multiplied by.
  __device__ __forceinline__ float2 join(float2 other, float unit) {
    const float top = fmaxf(top_, other.x);
    const float shift = shift_for(top);
    const float2 factors{fast_exp2((top_ - shift) * unit), fast_exp2((other.x - shift) * unit)};
    top_ = top;
    sum_ = (sum_ * factors.x) + (other.y * factors.y);
    return factors;
  }

  [[nodiscard]] __device__ __forceinline__ RowResult result(float unit) const {
    float sum = sum_ + __shfl_xor_sync(kAllLanes, sum_, 2);
    sum += __shfl_xor_sync(kAllLanes, sum, OtherLane);
    const float top = Modified ? top_ : top_ * unit * kLn2;
    return {sum == 0 ? 0 : fast_reciprocal(sum), top + (kLn2 * (fast_log2(sum) - Boost)), top};
  }

 private:
  __device__ __forceinline__ static float shift_for(float top) { return top == -infinity() ? 0 : top; }

  float top_ = -infinity();
  float sum_ = 0;  ///< This lane's share.
};

}  // namespace warpfit::kernels
