#pragma once

#include "kernels/attention/walk.cuh"
#include "kernels/attention/wgmma/forward_parts.cuh"

namespace warpfit::kernels {

/// One warp. It loads in the order in which the consumers read, each tile's values after the next tile's keys, and
/// that order carries on from job to job.
template <WgmmaForwardConfig C, Variant V>
class ForwardProducer : ForwardParts<C> {
 public:
  __device__ __forceinline__ explicit ForwardProducer(const WgmmaAttentionParams& params) : params_(params) {}

  __device__ __forceinline__ void run() {
    const AttentionParams& p = params_.call;
    if (elect_one()) {
      prefetch_map(params_.q);
      prefetch_map(params_.k);
      prefetch_map(params_.v);
    }
    wait_for_previous_kernel();
    JobQueue<Parts::kTiling, V.ragged> queue(params_);
    u32 number = 0;
    for (Job job{}; queue.take(job);) {
      TileWalk<Parts::kTiling, V> walk(p, job.tile, job.head, C.page_rows > kRowAtom ? C.page_rows : kRowAtom);
      walk.descend();
      if constexpr (C.output == Type::fp32) walk.keep_part(Parts::split_of(p, job), p.splits);
      if (walk.done()) {
        queue.ask();
        write_nothing(job);
        continue;
      }
      if constexpr (kQueriesFirst) load_queries(job, number++);
      const int kv_head = job.head / p.group;
      for (bool starts = true; !walk.done(); starts = false) {
        Step step{walk.first(), walk.masked() ? Step::kMasked : 0};
        walk.advance();
        if (walk.done()) {
          step.flags |= Step::kLast;
          queue.ask();
        }
        const Sequence& sequence = job.tile.sequence;
        const RowSource keys{sequence.index, kv_head, sequence.keys.first + step.first,
                             sequence.keys.count - step.first};
        if constexpr (V.mask_bits) fetch_mask_bits<Parts::kTiling, Mail>(p, job, job.head, step);
        load_keys(keys, step);
        load_values();
        if (!kQueriesFirst && starts) load_queries(job, number++);
        remember_values(job, keys, step);
      }
    }
    let_next_kernel_start();
    if constexpr (V.mask_bits) wait_for_async_copies();
    load_values();
    this->k_ring.wait_until_empty();
    if (elect_one()) {
      Mail::post(this->k_ring.stage(), Step{0, Step::kStop});
      this->k_ring.full().arrive();
    }
  }

 private:
  using Parts = ForwardParts<C>;
  using Mail = Parts::Mail;
  static constexpr bool kFp8 = C.is_fp8();
  /// Otherwise they have no room until the last job's last scores are in, and consumers look at the next keys before
  /// that.
  static constexpr bool kQueriesFirst = C.q_in_registers || C.q_stages > 1;

  __device__ __forceinline__ void write_nothing(const Job& job) const {
    const AttentionParams& p = params_.call;
    Parts::out_rows(p, job, 0).clear();
    RowResult result{0, -infinity(), -infinity()};
    if (!job.tile.sequence.is_stray(p.sequences)) Parts::add_sink(p, job, result);
#pragma unroll 1
    for (int row = lane_index(); row < job.tile.rows; row += kWarp) Parts::write_statistics(p, job, row, result);
  }

  __device__ __forceinline__ void load_queries(const Job& job, u32 number) {
    this->q_ring.wait_until_empty();
    if (elect_one()) {
      const Sequence& sequence = job.tile.sequence;
      Mail::post(number, job);
      this->q_ring.full().arrive_expecting(Parts::QTile::kSize);
      this->q().load(params_.q, {sequence.index, job.head, sequence.queries.first + job.tile.first, job.tile.rows},
                     this->q_ring.full());
    }
    this->q_ring.advance();
  }

  __device__ __forceinline__ void load_keys(RowSource keys, Step step) {
    this->k_ring.wait_until_empty();
    if (elect_one()) {
      Mail::post(this->k_ring.stage(), step);
      this->k_ring.full().arrive_expecting(Parts::KTile::kSize);
    }
    load_rows(this->k(), params_.k, keys, this->k_ring.full(), 0);
    this->k_ring.advance();
  }

  __device__ __forceinline__ void remember_values(const Job& job, RowSource keys, Step step) {
    const Sequence& sequence = job.tile.sequence;
    values_ = keys;
    value_column_ = Parts::first_column(params_.call, job);
    if (kFp8 && V.ragged && params_.call.sequences.kv_offsets.data != nullptr) {
      values_.first = (((sequence.keys.first / kRowAtom) + sequence.index) * kRowAtom) + step.first;
    }
  }

  __device__ __forceinline__ void load_values() {
    if (values_.count == 0) return;
    this->v_ring.wait_until_empty();
    if (elect_one()) this->v_ring.full().arrive_expecting(Parts::VTile::kSize);
    if constexpr (kFp8) {
      // As in `HeadTile`, but the two axes are along the rows, in atoms of keys.
      const int count = min(ceil_div(values_.count, kRowAtom) * kRowAtom, C.keys);
      if (elect_one()) {
        load_box(this->v().address(), params_.v,
                 {C.keys - count, (values_.first + count) / kRowAtom, value_column_, values_.head, values_.batch},
                 this->v_ring.full());
      }
    } else {
      load_rows(this->v(), params_.v, values_, this->v_ring.full(), value_column_);
    }
    this->v_ring.advance();
  }

  template <class Tile>
  __device__ __forceinline__ void load_rows(const Tile& tile, const TensorMap& map, RowSource rows, Barrier barrier,
                                            int column) const {
    if constexpr (C.page_rows == 0) {
      if (elect_one()) tile.load(map, rows, barrier, column);
    } else {
      // Each lane brings a piece of one page.
      const SequenceParams& sequences = params_.call.sequences;
      const int row = lane_index() * C.page_rows;
      const int key = rows.first + (row < rows.count ? row : 0);
      __syncwarp();
      if (row < C.keys) {
        const int page = Sequence{rows.batch}.page_of(sequences, key);
        tile.template load<C.page_rows>(map, {page, rows.head, key % sequences.page_size, max(rows.count - row, 0)},
                                        barrier, column, row);
      }
      __syncwarp();
    }
  }

  const WgmmaAttentionParams& params_;
  RowSource values_{};  ///< Those of the last keys.
  int value_column_ = 0;
};

}  // namespace warpfit::kernels
