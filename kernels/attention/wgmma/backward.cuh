#pragma once

#include "kernels/attention/scoring.cuh"
#include "kernels/attention/wgmma/backward_producer.cuh"
#include "kernels/attention/wgmma/query_sums.cuh"

// Each consumer warpgroup has 64 outer rows, and keeps their gradients in registers. Its scores have those rows as
// theirs, so probabilities and their gradients feed the next products from registers. With the keys outside, one pass
// can give all three gradients. With the queries outside, the same code gives grad_q with no atomics.
namespace warpfit::kernels {

template <WgmmaBackwardConfig C, Variant V, class ScoreMod, class MaskMod, class ScoreMma, class FirstMma,
          class SecondMma, class SumMma>
class WgmmaBackward : BackwardParts<C> {
 public:
  __device__ __forceinline__ static void run(const WgmmaAttentionParams& params) {
    const int warp = warp_index();
    if (warp == kConsumerWarps) {
      const Parts parts;
      parts.outer_ring.init(1, kConsumerWarps * kWarp);
      parts.inner_ring.init(1, kConsumerWarps);
      if constexpr (Parts::kTwoRings) parts.second_ring().init(1, kConsumerWarps);
      if constexpr (C.sums_grad_q) Crossing::ring().init(kConsumerWarps, kConsumerWarps);
    }
    __syncthreads();
    if (warp >= kConsumerWarps) {
      shrink_registers<kStarvesProducer ? 24 : 40>();
      if (warp == kConsumerWarps) BackwardProducer<C, V>(params).run();
    } else {
      grow_registers<kStarvesProducer ? 240 : 232>();
      WgmmaBackward(params.call, warp).consume();
    }
  }

 private:
  using Parts = BackwardParts<C>;
  using Mail = Parts::Mail;
  using Rules = Scoring<V, ScoreMod, MaskMod, Parts::kTiling>;
  using Crossing = QuerySums<C, SumMma>;
  static constexpr int kConsumerWarps = 4 * WgmmaBackwardConfig::kConsumers;
  static constexpr int kLine = C.inner / 4;
  static constexpr int kSteps = C.inner / 16;
  /// Then the consumers need every register, though a producer with much to look up may spill a few.
  static constexpr bool kIsCrowded =
      (C.first_gradient ? C.first_depth + (2 * C.inner) : C.inner) + (C.second_gradient ? C.second_depth : 0) > 352;
  /// Fetching mask bits takes the producer more registers than consumers of narrow tiles then miss.
  static constexpr bool kStarvesProducer = kIsCrowded && (!V.mask_bits || C.inner != 64);
  static constexpr bool kModifies = V.modifies();
  static constexpr bool kTrains = C.trains && (V.trains_mask || V.trains_captured);
  using Pairs = float[2 * kLine];
  using Operand = u32[kSteps][4];

  __device__ __forceinline__ WgmmaBackward(const AttentionParams& p, int warp)
      : p_(p), warp_(warp), crossing_(warp), turns_(warp) {}

  __device__ __forceinline__ void consume() {
    wait_for_previous_kernel();
    for (Step step = next_step(); !step.is(Step::kStop); step = next_step(), ++number_) {
      this->outer_ring = this->outer_ring.after(number_);
      this->outer_ring.wait_until_full();
      if constexpr (!C.keys_outside) read_row_statistics();
      zero(first_sums_);
      zero(second_sums_);
      for (bool due = false;; due = true, step = next_step()) {
        take_step(step, due);
        if (step.is(Step::kLast)) break;
      }
      finish_job();
    }
    turns_.close();
    if constexpr (C.sums_grad_q) Crossing::close();
  }

  [[nodiscard]] __device__ __forceinline__ Job current_job() const { return Mail::job(number_); }

  __device__ __forceinline__ Step next_step() const {
    this->inner_ring.wait_until_full();
    return Mail::step(this->inner_ring.stage());
  }

  __device__ __forceinline__ void read_row_statistics() {
    const Job job = current_job();
    const i64 row = Parts::padded_row(p_, job, job.head, job.tile.first + (16 * warp_) + (lane_index() / 4));
    shifts_ = {p_.backward.shifts[row], p_.backward.shifts[row + 8]};
    means_ = {p_.backward.means[row], p_.backward.means[row + 8]};
  }

  /// `visit(h, j, statistic)` for each of the thread's pairs, with its query's mean or shift.
  template <class Visit>
  __device__ __forceinline__ void each_pair(bool means, const Visit& visit) const {
    const u32 address = this->statistics() + (means ? 4 * C.inner : 0) + (8 * (lane_index() % 4));
#pragma unroll
    for (int j = 0; j < kLine; j += 2) {
      const float2 two = C.keys_outside ? load_shared_float2(address + (16 * j))
                         : means        ? float2{means_}
                                        : float2{shifts_};
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(i / 2, j + (i % 2), (C.keys_outside ? i % 2 : i / 2) == 0 ? two.x : two.y);
    }
  }

  __device__ __forceinline__ static void hide(Pairs& pairs, const LineBits<kLine> (&kept)[2]) {
#pragma unroll
    for (int i = 0; i < 2 * kLine; ++i) {
      float& pair = pairs[sum_index(i / kLine, i % kLine)];
      pair = kept[i / kLine].has(i % kLine) ? pair : 0;
    }
  }

  __device__ __forceinline__ static void round(Operand& operand, const Pairs& pairs) {
#pragma unroll
    for (int i = 0; i < kLine; ++i) operand[i / 4][i % 4] = narrow_pair<C.input>(pairs[2 * i], pairs[(2 * i) + 1]);
    pin(operand);  // Or the rounding sinks past the next product, whose sums need these registers.
  }

  template <class Outer, class Inner>
  __device__ __forceinline__ void multiply_rows(Pairs& pairs, const Outer& outer, const Inner& inner) const {
    declare_overwritten(pairs);
    pin(pairs);
    begin_mma();
#pragma unroll
    for (int step = 0; step < Outer::kStepsAlong; ++step) {
      ScoreMma::run(pairs, outer.along(step, warp_ / 4 * kMmaRows), inner.along(step), step > 0);
    }
    commit_mma();
  }

  template <class Mma, int Count, class Inner>
  __device__ __forceinline__ static void accumulate(float (&sums)[Count], Operand& operand, const Inner& inner) {
    pin(sums);
    pin(operand);
    begin_mma();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) Mma::run(sums, operand[step], inner.across(step), true);
  }

  /// A turn runs from one step's last products to the next step's first.
  __device__ __forceinline__ void take_step(Step step, bool due) {
    Pairs dots;
    Pairs gradients;
    if constexpr (Parts::kTwoRings && C.first_gradient) this->second_ring().wait_until_full();
    if (!due) turns_.await();
    multiply_rows(dots, this->first_outer(), this->first_inner());
    if constexpr (C.first_gradient) multiply_rows(gradients, this->second_outer(), this->second_inner());
    turns_.pass();

    const Job job = current_job();
    Operand first_operand;
    Operand second_operand;
    differentiate(job, step, dots, gradients, first_operand, second_operand);
    add_products(job, step, due, first_operand, second_operand);
    if constexpr (C.first_gradient) this->inner_ring.release(this->inner_ring.stage());
    if constexpr (!C.first_gradient) this->second_ring().release(this->inner_ring.stage());
    this->inner_ring.advance();
  }

  /// Waits for the two products, and makes the gradients by the scores and the probabilities into operands.
  __device__ __forceinline__ void differentiate(const Job& job, Step step, Pairs& dots, Pairs& gradients,
                                                Operand& first_operand, Operand& second_operand) const {
    const Rules rules(p_, job.tile.sequence, Parts::query_head(p_, job, step.head()));
    const int outer = job.tile.first + (16 * warp_) + (lane_index() / 4);
    const int inner = step.first + (2 * (lane_index() % 4));
    const bool masked = step.is(Step::kMasked);
    LineBits<kLine> kept[2] = {};
    if (masked) rules.kept_by_warp(job.tile.first + (16 * warp_), step.first, kept);
    LineBits<kLine> undropped[2] = {};
    if constexpr (V.dropout) rules.undropped(dropout_pattern(p_.dropout), outer, inner, undropped);

    wait_for_mma<C.first_gradient ? 1 : 0>();
    pin(dots);
    Pairs weights;
    Pairs slopes;
    each_pair(false, [&](int h, int j, float shift) {
      const int i = sum_index(h, j);
      const auto [score, slope] = rules.score(dots[i], outer + (8 * h), inner + line_offset(j));
      weights[i] = weight_of(score, rules.unit(), shift);
      slopes[i] = slope;
    });
    if (masked) hide(weights, kept);

    if constexpr (C.first_gradient) {
      wait_for_mma<0>();
      pin(gradients);
      if constexpr (Parts::kTwoRings) this->second_ring().release(this->inner_ring.stage());
      if constexpr (V.dropout) hide(gradients, undropped);
      const float gain = dropout_gain();
      each_pair(true, [&](int h, int j, float mean) {
        const int i = sum_index(h, j);
        const float gradient = weights[i] * fmaf(gradients[i], gain, -mean);
        if constexpr (kTrains) {
          const bool exists = masked ? kept[h].has(j) : outer + (8 * h) < job.tile.first + job.tile.rows;
          rules.train(dots[i], outer + (8 * h), inner + line_offset(j), exists ? gradient : 0);
        }
        gradients[i] = through_slope(gradient, slopes[i], weights[i]);
      });
      round(first_operand, gradients);
    }
    if constexpr (C.second_gradient) {
      if constexpr (V.dropout) hide(weights, undropped);
      round(second_operand, weights);
    }
  }

  __device__ __forceinline__ static float weight_of(float score, float unit, float shift) {
    return fast_exp2(kModifies ? (score - shift) * kLog2E : fmaf(score, unit, -shift));
  }

  /// A hidden pair's slope may be infinite.
  __device__ __forceinline__ static float through_slope(float gradient, float slope, float weight) {
    return V.score_mod && !(fabsf(slope) < infinity()) && weight == 0 ? 0 : gradient * slope;
  }

  [[nodiscard]] __device__ __forceinline__ float dropout_gain() const {
    return V.dropout ? dropout_pattern(p_.dropout).gain() : 1;
  }

  __device__ __forceinline__ void add_products(const Job& job, Step step, bool due, Operand& first_operand,
                                               Operand& second_operand) {
    if constexpr (Parts::kTwoRings && C.second_gradient) {
      this->inner_ring.release(this->inner_ring.stage());
      this->second_ring().wait_until_full();
    }
    typename Crossing::Sums query_sums;
    if constexpr (C.sums_grad_q && C.takes_turns) crossing_.publish(first_operand);
    turns_.await();
    if constexpr (C.sums_grad_q) crossing_.multiply(query_sums, this->first_outer(), due, C.takes_turns ? 1 : 0);
    if constexpr (C.second_gradient) accumulate<SecondMma>(second_sums_, second_operand, this->second_inner());
    if constexpr (C.first_gradient) accumulate<FirstMma>(first_sums_, first_operand, this->first_inner());
    commit_mma();
    if (step.is(Step::kLast)) turns_.pass();
    if constexpr (C.sums_grad_q) {
      if constexpr (!C.takes_turns) crossing_.publish(first_operand);
      wait_for_mma<1>();
      pin(query_sums);
      if (due) crossing_.add(query_sums, 1);
      crossing_.aim(p_, job, Parts::query_head(p_, job, step.head()), step.first);
    }
    wait_for_mma<0>();
    if constexpr (C.first_gradient) pin(first_sums_);
    if constexpr (C.first_gradient) pin(first_operand);
    if constexpr (C.second_gradient) pin(second_sums_);
    if constexpr (C.second_gradient) pin(second_operand);
  }

  __device__ __forceinline__ void finish_job() {
    const Job job = current_job();
    if constexpr (C.sums_grad_q) {
      typename Crossing::Sums query_sums;
      crossing_.multiply(query_sums, this->first_outer(), true, 0);
      wait_for_mma<0>();
      pin(query_sums);
      release_outer();
      crossing_.add(query_sums, 0);
    } else {
      release_outer();
    }
    if constexpr (C.first_gradient) {
      Parts::gradient_rows(p_, job, false, 16 * warp_).write(first_sums_, {p_.scale, p_.scale});
    }
    if constexpr (C.second_gradient) {
      const float gain = dropout_gain();
      Parts::gradient_rows(p_, job, true, 16 * warp_).write(second_sums_, {gain, gain});
    }
  }

  __device__ __forceinline__ void release_outer() const {
    this->outer_ring.release_by_each_lane(this->outer_ring.stage());
  }

  const AttentionParams& p_;
  int warp_;
  u32 number_ = 0;
  Crossing crossing_;
  Turns<WgmmaBackwardConfig::kConsumers, C.takes_turns> turns_;
  float2 shifts_{};  ///< Of the thread's two queries, if they are outside.
  float2 means_{};
  float first_sums_[C.first_depth / 2];
  float second_sums_[C.second_depth / 2];
};

}  // namespace warpfit::kernels
