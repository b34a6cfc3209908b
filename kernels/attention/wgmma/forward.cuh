#pragma once

#include "kernels/attention/wgmma/forward_producer.cuh"
#include "kernels/attention/wgmma/weigher.cuh"

// Each consumer warpgroup has 64 queries. It issues one tile's scores together with the last tile's weighted values,
// and works out the softmax while the others have the tensor cores. That order carries on from one job into the next.
namespace warpfit::kernels {

template <WgmmaForwardConfig C, Variant V, class ScoreMod, class MaskMod, class ScoreMma, class ValueMma>
class WgmmaForward : ForwardParts<C> {
 public:
  __device__ __forceinline__ static void run(const WgmmaAttentionParams& params) {
    const int warp = warp_index();
    if (warp == kConsumerWarps) {
      const Parts parts;
      parts.q_ring.init(1, kConsumerWarps * kWarp);
      parts.k_ring.init(1, kConsumerWarps);
      parts.v_ring.init(1, kConsumerWarps);
    }
    __syncthreads();
    if (warp >= kConsumerWarps) {
      if constexpr (C.consumers > 1) shrink_registers<C.consumers == 2 ? 40 : 32>();
      if (warp == kConsumerWarps) ForwardProducer<C, V>(params).run();
    } else {
      if constexpr (C.consumers > 1) grow_registers<C.consumers == 2 ? 232 : 160>();
      WgmmaForward(params.call, warp).consume();
    }
  }

 private:
  using Parts = ForwardParts<C>;
  using Mail = Parts::Mail;
  using Rules = Scoring<V, ScoreMod, MaskMod, Parts::kTiling>;
  using Softmax = Weigher<C, V, Rules>;
  static constexpr bool kFp8 = C.is_fp8();
  static constexpr int kConsumerWarps = 4 * C.consumers;
  static constexpr int kLine = C.keys / 4;
  static constexpr int kScoreSteps = Parts::QTile::kStepsAlong;
  static constexpr int kValueSteps = C.keys * kBytes<C.input> / 32;
  static constexpr int kSums = C.width / 2;

  struct Tile {
    __device__ __forceinline__ Tile(Step step, int query) : step(step), query(query) {}
    [[nodiscard]] __device__ __forceinline__ Softmax::Place at() const {
      return {query, step.first + (2 * (lane_index() % 4))};
    }

    Step step;
    int query;
    Softmax::Scores scores;
    Softmax::Bits undropped;
  };

  __device__ __forceinline__ WgmmaForward(const AttentionParams& p, int warp) : p_(p), warp_(warp), turns_(warp) {
    zero(sums_);
    zero(tile_sums_);
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) zero(weights_[step]);
  }

  __device__ __forceinline__ void consume() {
    wait_for_previous_kernel();
    float factors[2] = {};  // For the last job's sums, which are whole only after one more product.
    next_ = next_step();
    while (!next_.is(Step::kStop)) {
      begin_job();
      const Job job = Mail::job(jobs_);
      const Rules rules(p_, job.tile.sequence, job.head, descale_of_scores(job));
      const PositiveUnit unit(rules.unit());
      const int query = job.tile.first + (16 * warp_) + (lane_index() / 4);
      Softmax softmax(p_.max_scores.data == nullptr);
      for (bool starts = true, ended = false; !ended; starts = false) {
        Tile tile{next_, query};
        typename Softmax::Bits kept;
        kept[0] = kept[1] = LineBits<kLine>::between(0, C.keys);
        if (tile.step.is(Step::kMasked)) rules.kept_by_warp(job.tile.first + (16 * warp_), tile.step.first, kept);
        const bool pending = !starts || jobs_ > 0;
        multiply(tile, rules, pending);
        Softmax::score(tile.scores, rules, tile.at());
        if (tile.step.is(Step::kMasked) || unit.negates) Softmax::mask(tile.scores, unit, kept);
        pin(tile.scores);
        finish_values(pending);
        if (starts && jobs_ > 0) write(jobs_ - 1, factors);
        accumulates_ = !starts;
        weigh_onward(softmax, tile, rules, unit);
        ended = tile.step.is(Step::kLast);
      }
      end_job(softmax, unit.size, factors);
      ++jobs_;
    }
    turns_.close();
    if (jobs_ == 0) return;
    this->v_ring.wait_until_full();
    multiply_values();
    finish_values(true);
    write(jobs_ - 1, factors);
  }

  /// Weighs `tile`, and the whole tiles that follow in a short loop, unless that would repeat an option's code. Each
  /// warp chooses its way to weigh, so that must not decide the loop: a warpgroup has to reach one and the same wgmma.
  __device__ __forceinline__ void weigh_onward(Softmax& softmax, Tile& tile, const Rules& rules, PositiveUnit unit) {
    while (true) {
      if (!softmax.try_quickly(weights_, tile.scores, unit.size, tile.undropped)) {
        rescale(softmax.weigh(weights_, tile.scores, unit.size, tile.undropped));
        if (kFp8 && !accumulates_) zero(sums_);
      }
      if (V.modifies() || tile.step.is(Step::kLast) || next_.is(Step::kMasked) || unit.negates) return;
      tile.step = next_;
      multiply(tile, rules, true);
      finish_values(true);
      accumulates_ = true;
    }
  }

  __device__ __forceinline__ void rescale(float2 factors) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) sums_[i] *= i / 2 % 2 == 0 ? factors.x : factors.y;
  }

  /// This tile's dot products, and the last one's values if any are `pending`. Those are left running.
  __device__ __forceinline__ void multiply(Tile& tile, const Rules& rules, bool pending) {
    if (pending) this->v_ring.wait_until_full();
    turns_.await();
    multiply_keys(tile.scores);
    multiply_values();
    turns_.pass();
    if constexpr (V.dropout) rules.undropped(dropout_pattern(p_.dropout), tile.query, tile.at().key, tile.undropped);
    const int k_stage = this->k_ring.stage();
    this->k_ring.advance();
    next_ = next_step();
    wait_for_mma<1>();
    pin(tile.scores);
    this->k_ring.release(k_stage);
    if (!C.q_in_registers && tile.step.is(Step::kLast)) release_queries();
  }

  __device__ __forceinline__ Step next_step() const {
    this->k_ring.wait_until_full();
    return Mail::step(this->k_ring.stage());
  }

  [[nodiscard]] __device__ __forceinline__ float descale_of_scores(const Job& job) const {
    if (p_.k_descale.data == nullptr && p_.q_descale.data == nullptr) return 1;
    const int kv_head = job.head / p_.group;
    return descale_of(p_.q_descale, job.tile.sequence.index, kv_head) *
           descale_of(p_.k_descale, job.tile.sequence.index, kv_head);
  }

  __device__ __forceinline__ void begin_job() {
    this->q_ring.wait_until_full();
    if constexpr (C.q_in_registers) {
#pragma unroll
      for (int step = 0; step < kScoreSteps; ++step) {
        load_matrices<false>(queries_[step], this->q().fragment(step, 16 * warp_));
      }
      release_queries();
    }
  }

  __device__ __forceinline__ void release_queries() {
    this->q_ring.release_by_each_lane(this->q_ring.stage());
    this->q_ring.advance();
  }

  __device__ __forceinline__ void multiply_keys(float (&scores)[2 * kLine]) {
    declare_overwritten(scores);
    pin(scores);
    begin_mma();
#pragma unroll
    for (int step = 0; step < kScoreSteps; ++step) {
      if constexpr (C.q_in_registers) {
        ScoreMma::run(scores, queries_[step], this->k().along(step), step > 0);
      } else {
        ScoreMma::run(scores, this->q().along(step, warp_ / 4 * kMmaRows), this->k().along(step), step > 0);
      }
    }
    commit_mma();
  }

  /// Before the block's first tile it multiplies rubbish, which the next call overwrites.
  __device__ __forceinline__ void multiply_values() {
    float (&sums)[kSums] = kFp8 ? tile_sums_ : sums_;
    pin(sums);
    pin(weights_);
    begin_mma();
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) {
      ValueMma::run(sums, weights_[step], kFp8 ? this->v().along(step) : this->v().across(step),
                    step > 0 || (!kFp8 && accumulates_));
    }
    commit_mma();
  }

  __device__ __forceinline__ void finish_values(bool pending) {
    wait_for_mma<0>();
    pin(kFp8 ? tile_sums_ : sums_);
    pin(weights_);
    if (pending) {
      this->v_ring.release(this->v_ring.stage());
      this->v_ring.advance();
    }
    // The tensor cores truncate FP8 sums, so those move to true FP32 after every tile.
    if constexpr (kFp8) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) sums_[i] += tile_sums_[i];
    }
  }

  __device__ __forceinline__ void end_job(const Softmax& softmax, float unit, float (&factors)[2]) const {
    const Job job = Mail::job(jobs_);
    float gain = V.dropout ? dropout_pattern(p_.dropout).gain() : 1;
    if (p_.v_descale.data != nullptr) gain *= descale_of(p_.v_descale, job.tile.sequence.index, job.head / p_.group);
    RowResult results[2];
    softmax.finish(results, unit);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      Parts::add_sink(p_, job, results[h]);
      factors[h] = results[h].factor * gain;
    }
    const int lane = lane_index();
    if (lane % 4 < 2) {
      Parts::write_statistics(p_, job, (16 * warp_) + (lane / 4) + (8 * (lane % 2)),
                              lane % 2 == 0 ? RowResult{results[0]} : RowResult{results[1]});
    }
  }

  __device__ __forceinline__ void write(u32 number, const float (&factors)[2]) const {
    Parts::out_rows(p_, Mail::job(number), 16 * warp_).write(sums_, factors);
  }

  const AttentionParams& p_;
  int warp_;
  Turns<C.consumers, C.takes_turns> turns_;
  u32 jobs_ = 0;  ///< That have had all their scores.
  Step next_{};
  bool accumulates_ = false;  ///< The weights are not their job's first.
  u32 queries_[kScoreSteps][4];
  u32 weights_[kValueSteps][4];
  float sums_[kSums];
  float tile_sums_[kSums];
};

}  // namespace warpfit::kernels
