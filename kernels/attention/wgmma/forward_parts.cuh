#pragma once

#include "kernels/attention/softmax.cuh"
#include "kernels/attention/wgmma/jobs.cuh"
#include "kernels/attention/wgmma/tile.cuh"
#include "kernels/attention/wgmma/writer.cuh"

namespace warpfit::kernels {

/// What the forward kernel's producer and consumers both know: the rings, their tiles, and where results go.
template <WgmmaForwardConfig C>
struct ForwardParts {
  static constexpr Tiling kTiling = C.tiling();
  using Mail = Mailbox<C.mailbox_offset()>;
  using QTile = HeadTile<C.input, C.queries(), C.depth>;
  using KTile = HeadTile<C.input, C.keys, C.depth>;
  /// FP8 values come transposed.
  using VTile = HeadTile<C.input, C.is_fp8() ? C.width : C.keys, C.is_fp8() ? C.keys : C.width>;

  Pipeline<C.q_stages> q_ring{Mail::barriers(0)};
  Pipeline<C.stages> k_ring{Mail::barriers(1)};
  Pipeline<C.stages> v_ring{Mail::barriers(2)};

  [[nodiscard]] __device__ __forceinline__ QTile q() const {
    return QTile(shared_base() + (q_ring.stage() * QTile::kSize));
  }
  [[nodiscard]] __device__ __forceinline__ KTile k() const {
    return KTile(shared_base() + kKOffset + (k_ring.stage() * KTile::kSize));
  }
  [[nodiscard]] __device__ __forceinline__ VTile v() const {
    return VTile(shared_base() + kVOffset + (v_ring.stage() * VTile::kSize));
  }

  __device__ __forceinline__ static int split_of(const AttentionParams& p, const Job& job) {
    return kPartial ? job.part % p.splits : 0;
  }
  __device__ __forceinline__ static int first_column(const AttentionParams& p, const Job& job) {
    return (kPartial ? job.part / p.splits : job.part) * C.width;
  }

  /// From the job's row `row` on.
  __device__ __forceinline__ static ResultRows<C.output> out_rows(const AttentionParams& p, const Job& job, int row) {
    const int column = first_column(p, job);
    return ResultRows<C.output>::of(p.out, job.tile.sequence.index, result_head(p, job), result_row(job, row),
                                    job.tile.rows - row, column, min(C.width, p.value_size - column));
  }

  __device__ __forceinline__ static void add_sink(const AttentionParams& p, const Job& job, RowResult& result) {
    if (!kPartial && p.sinks.data != nullptr) result.add_sink(load_float(p.sinks, p.sinks.offset(0, job.head)));
  }

  __device__ __forceinline__ static void write_statistics(const AttentionParams& p, const Job& job, int row,
                                                          const RowResult& result) {
    const auto write = [&](const Grid& grid, float value) {
      if (grid.data == nullptr || row >= job.tile.rows || first_column(p, job) != 0) return;
      static_cast<float*>(grid.data)[grid.offset(job.tile.sequence.index, result_head(p, job), result_row(job, row))] =
          value;
    };
    write(p.lse, result.lse);
    write(p.max_scores, result.max_score);
  }

 private:
  static constexpr bool kPartial = C.output == Type::fp32;
  static constexpr int kKOffset = C.k_offset();
  static constexpr int kVOffset = C.v_offset();

  __device__ __forceinline__ static int result_head(const AttentionParams& p, const Job& job) {
    return kPartial ? (job.head * p.splits) + split_of(p, job) : job.head;
  }
  __device__ __forceinline__ static int result_row(const Job& job, int row) {
    return job.tile.sequence.queries.first + job.tile.first + row;
  }
};

}  // namespace warpfit::kernels
