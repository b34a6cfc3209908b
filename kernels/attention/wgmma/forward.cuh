#pragma once

#include "kernels/attention/wgmma/forward_producer.cuh"

// Each consumer warpgroup has 64 queries. It issues one tile's scores together with the last tile's weighted values,
// and works out the softmax while those run. Jobs follow each other in that same loop, so the tensor cores do not rest
// between them.
namespace warpfit::kernels {

template <WgmmaForwardConfig C, Variant V, class ScoreMod, class MaskMod, class ScoreMma, class ValueMma>
class WgmmaForward : ForwardParts<C> {
 public:
  __device__ __forceinline__ static void run(const WgmmaAttentionParams& params) {
    const int warp = warp_index();
    if (warp == kConsumerWarps) {
      const Parts parts;
      parts.q_ring.init(1, kConsumerWarps);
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
  using Mail = typename Parts::Mail;
  using Rules = Scoring<V, ScoreMod, MaskMod, Parts::kTiling>;
  static constexpr bool kFp8 = C.is_fp8();
  /// E4M3 has more range above 1 than weights need, and too little below.
  using Softmax = RunningSoftmax<V.modifies(), kFp8 ? 8 : 0>;
  static constexpr int kConsumerWarps = 4 * C.consumers;
  static constexpr int kLine = C.keys / 4;
  static constexpr int kScoreSteps = Parts::QTile::kStepsAlong;
  static constexpr int kValueSteps = C.keys * kBytes<C.input> / 32;
  static constexpr int kSums = C.width / 2;

  __device__ __forceinline__ WgmmaForward(const AttentionParams& p, int warp) : p_(p), warp_(warp) {
    zero(sums_);
    zero(tile_sums_);
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) zero(weights_[step]);
  }

  __device__ __forceinline__ void consume() {
    wait_for_previous_kernel();
    if (C.takes_turns && warp_ / 4 == C.consumers - 1) pass_turn();
    Softmax softmax[2];
    RowResult results[2] = {};
    float corrections[2] = {};
    bool starts = true;   // This tile is its job's first.
    bool started = true;  // The last one was.
    bool pending = false;
    for (Step next = next_step(); !next.is(Step::kStop);) {
      const Step step = next;
      if (starts) begin_job();

      float scores[2 * kLine];
      await_turn();
      multiply_keys(scores);
      if (pending) this->v_ring.wait_until_full();
      multiply_values(!started);
      pass_turn();

      const Job job = Mail::template job<V.ragged>(p_.sequences, jobs_ - 1);
      const Rules rules(p_, job.tile.sequence, job.head, descale_);
      const PositiveUnit unit(rules.unit());
      const int query = job.tile.first + (16 * warp_) + (lane_index() / 4);
      const int key = step.first + (2 * (lane_index() % 4));
      const bool masked = step.is(Step::kMasked) || unit.negates;
      LineBits<kLine> kept[2] = {};
      if (masked) rules.kept(query, key, kept);
      LineBits<kLine> undropped[2] = {};
      if constexpr (V.dropout) rules.undropped(dropout_pattern(p_.dropout), query, key, undropped);

      wait_for_mma<1>();
      pin(scores);
      this->k_ring.release(this->k_ring.stage());
      this->k_ring.advance();
      if (!C.q_in_registers && step.is(Step::kLast)) release_queries();

      float lines[2][kLine];
      each_pair([&](int h, int j) {
        lines[h][j] = rules.score(scores[sum_index(h, j)], query + (8 * h), key + line_offset(j)).score;
      });
      if (masked) {
        if (unit.negates) each_pair([&](int h, int j) { lines[h][j] = -lines[h][j]; });
        each_pair([&](int h, int j) { lines[h][j] = kept[h].has(j) ? lines[h][j] : -infinity(); });
      }
      const float fresh[2] = {softmax[0].absorb(lines[0], unit.size), softmax[1].absorb(lines[1], unit.size)};
      if constexpr (V.dropout) each_pair([&](int h, int j) { lines[h][j] = undropped[h].has(j) ? lines[h][j] : 0; });
      pin(lines);
      // This wait's loop also stops ptxas from moving the wait for the values to before the softmax.
      next = next_step();

      finish_values(pending, corrections, started);
      round_weights(lines);
      if (!starts) {
        if constexpr (!kFp8) {
#pragma unroll
          for (int i = 0; i < kSums; ++i) sums_[i] *= fresh[i / 2 % 2];
        }
      } else if (pending) {
        write(jobs_ - 2, results);
      }
      corrections[0] = fresh[0];
      corrections[1] = fresh[1];
      started = starts;
      starts = step.is(Step::kLast);
      pending = true;
      if (starts) {
#pragma unroll
        for (int h = 0; h < 2; ++h) {
          results[h] = softmax[h].result(unit.size);
          softmax[h] = {};
        }
      }
    }
    if (C.takes_turns && warp_ < 4) await_turn();
    if (!pending) return;
    this->v_ring.wait_until_full();
    multiply_values(!started);
    finish_values(true, corrections, started);
    write(jobs_ - 1, results);
  }

  __device__ __forceinline__ Step next_step() const {
    this->k_ring.wait_until_full();
    return Mail::step(this->k_ring.stage());
  }

  template <class Visit>
  __device__ __forceinline__ static void each_pair(const Visit& visit) {
#pragma unroll
    for (int h = 0; h < 2; ++h) {
#pragma unroll
      for (int j = 0; j < kLine; ++j) visit(h, j);
    }
  }

  __device__ __forceinline__ void await_turn() const {
    if constexpr (C.takes_turns) named_sync(1 + (warp_ / 4), 2 * kWarpgroup);
  }
  __device__ __forceinline__ void pass_turn() const {
    if constexpr (C.takes_turns) named_arrive(warp_ / 4 == C.consumers - 1 ? 1 : 2 + (warp_ / 4), 2 * kWarpgroup);
  }

  __device__ __forceinline__ void begin_job() {
    this->q_ring.wait_until_full();
    if constexpr (kFp8) {
      const Job job = Mail::template job<V.ragged>(p_.sequences, jobs_);
      const int kv_head = job.head / p_.group;
      descale_ = descale_of(p_.q_descale, job.tile.sequence.index, kv_head) *
                 descale_of(p_.k_descale, job.tile.sequence.index, kv_head);
    } else if (p_.k_descale.data != nullptr) {
      const Job job = Mail::template job<V.ragged>(p_.sequences, jobs_);
      descale_ = descale_of(p_.k_descale, job.tile.sequence.index, job.head / p_.group);
    }
    ++jobs_;
    if constexpr (C.q_in_registers) {
#pragma unroll
      for (int step = 0; step < kScoreSteps; ++step) {
        load_matrices<false>(queries_[step], this->q().fragment(step, 16 * warp_));
      }
      release_queries();
    }
  }

  __device__ __forceinline__ void release_queries() {
    this->q_ring.release(this->q_ring.stage());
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
  __device__ __forceinline__ void multiply_values(bool accumulates) {
    float (&sums)[kSums] = kFp8 ? tile_sums_ : sums_;
    pin(sums);
    pin(weights_);
    begin_mma();
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) {
      ValueMma::run(sums, weights_[step], kFp8 ? this->v().along(step) : this->v().across(step),
                    step > 0 || (!kFp8 && accumulates));
    }
    commit_mma();
  }

  /// The tensor cores truncate FP8 sums, so those move to true FP32 after every tile, in place of the rescaling.
  __device__ __forceinline__ void finish_values(bool pending, const float (&corrections)[2], bool started) {
    wait_for_mma<0>();
    pin(kFp8 ? tile_sums_ : sums_);
    pin(weights_);
    if (pending) {
      this->v_ring.release(this->v_ring.stage());
      this->v_ring.advance();
    }
    if constexpr (kFp8) {
      if (started) zero(sums_);
#pragma unroll
      for (int i = 0; i < kSums; ++i) sums_[i] = fmaf(sums_[i], corrections[i / 2 % 2], tile_sums_[i]);
    }
  }

  __device__ __forceinline__ void round_weights(const float (&lines)[2][kLine]) {
#pragma unroll
    for (int step = 0; step < kValueSteps; ++step) {
#pragma unroll
      for (int word = 0; word < 4; ++word) {
        const float* w = &lines[word % 2][((2 * step) + (word / 2)) * (4 / kBytes<C.input>)];
        if constexpr (kFp8) {
          weights_[step][word] = narrow_to_e4m3(w[0], w[1], w[2], w[3]);
        } else {
          weights_[step][word] = narrow_pair<C.input>(w[0], w[1]);
        }
      }
    }
  }

  __device__ __forceinline__ void write(u32 number, RowResult (&results)[2]) const {
    const Job job = Mail::template job<V.ragged>(p_.sequences, number);
    float gain = V.dropout ? dropout_pattern(p_.dropout).gain() : 1;
    if (p_.v_descale.data != nullptr) gain *= descale_of(p_.v_descale, job.tile.sequence.index, job.head / p_.group);
    Parts::add_sink(p_, job, results[0]);
    Parts::add_sink(p_, job, results[1]);
    Parts::out_rows(p_, job, 16 * warp_).write(sums_, {results[0].factor * gain, results[1].factor * gain});
    const int lane = lane_index();
    if (lane % 4 < 2) {
      Parts::write_statistics(p_, job, (16 * warp_) + (lane / 4) + (8 * (lane % 2)),
                              lane % 2 == 0 ? RowResult{results[0]} : RowResult{results[1]});
    }
  }

  const AttentionParams& p_;
  int warp_;
  u32 jobs_ = 0;  ///< That have begun.
  float descale_ = 1;
  u32 queries_[kScoreSteps][4];
  u32 weights_[kValueSteps][4];
  float sums_[kSums];
  float tile_sums_[kSums];
};

}  // namespace warpfit::kernels
