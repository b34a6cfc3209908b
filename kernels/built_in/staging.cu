#include "kernels/built_in/staged_spans.cuh"
#include "kernels/built_in/staging.hpp"
#include "kernels/built_in/threads.cuh"
#include "kernels/parts/fp8_rounding.cuh"

// The grid's x shares out a span or a matrix of the weight, and its y those.
namespace warpfit::kernels {

// The build defines the macro for the targets that have the feature.
#ifdef WARPFIT_FP8_CONVERT
inline constexpr bool kConverts = true;
#else
inline constexpr bool kConverts = false;
#endif

__device__ __forceinline__ void round_to_fp8(const StageParams& params, const StageJob& job, Lane lane) {
  const StagedProduct& p = params.product;
  const u32 blocks = p.parts * p.blocks;
  const u32 seat = lane.index % kLanesPerScale;
  // Whole warps stay in the loop, for the shuffles.
  for (u32 i = lane.index; i - (i % kWarp) < job.rows * blocks * kLanesPerScale; i += lane.count) {
    const u32 row = i / kLanesPerScale / blocks;
    const u32 block = i / kLanesPerScale % blocks;
    const bool inside = static_cast<int>(row) < job.rows;
    const auto column_of = [&](int half) { return (block * kScaleBlock) + (half * kScaleBlock / 2) + (8 * seat); };
    const TypedView line = row_of(job.source.values, job.first + row);
    __builtin_assume(line.type != Type::e4m3);
    RawQuad raw[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      raw[j] = fetch(line, place_at(0, column_of(j / 2) + (j % 2 * kQuad), inside ? params.depth : 0));
    }
    float values[2][8];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const Quad quad = decode(line.type, raw[j]);
#pragma unroll
      for (int k = 0; k < kQuad; ++k) values[j / 2][(j % 2 * kQuad) + k] = quad.at[k];
    }
    const RoundedBlock rounded = round_block<kConverts>(values);
    if (!inside) continue;
    // The workspace's rows hold whole blocks.
    write(staged_value(job, row, column_of(0)), rounded.halves[0]);
    write(staged_value(job, row, column_of(1)), rounded.halves[1]);
    if (seat == 0) write(staged_scale(p, job, row, block), rounded.scale);
  }
}

/// The grid's z is 0 for x, and 1 for the weight.
extern "C" __global__ void __launch_bounds__(kStagingThreads) warpfit_stage(const StageParams params) {
  follow_previous_kernel();
  const StagedProduct& p = params.product;
  const Lane lane = lane_in_grid();
  const bool of_weight = blockIdx.z == 1;
#pragma unroll 1
  for (int i = blockIdx.y; i < (of_weight ? p.groups.count : spans_of(p)); i += gridDim.y) {
    if (of_weight && lane.index == 0) write_factors(params, i);
    // Segments do not tell which groups go unused.
    const GroupRows rows = of_weight && p.groups.kind == Grouping::segments ? GroupRows{i, 0, 1} : span_at(p, i);
    if (rows.count == 0) continue;
    const StageJob job = of_weight ? weight_job(params, i) : x_job(params, i, rows.group, rows.first, rows.count);
    if (of_weight || params.x.scales.data != nullptr) {
      stage(params, job, of_weight ? kScaleBlock : 1, lane);
    } else if (p.scale_type == Type::fp32) {
      round_to_fp8(params, job, lane);
    } else {
      round_to_mxfp8(params, job, lane);
    }
  }
}

extern "C" __global__ void __launch_bounds__(kStagingThreads) warpfit_finish(const FinishParams params) {
  follow_previous_kernel();
#pragma unroll 1
  for (int span = blockIdx.y; span < spans_of(params.product); span += gridDim.y) {
    const GroupRows rows = span_at(params.product, span);
    finish_rows(params, rows.group, rows.first, rows.count, lane_in_grid());
  }
}

}  // namespace warpfit::kernels
