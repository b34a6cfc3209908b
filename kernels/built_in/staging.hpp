#pragma once

#include "kernels/built_in/epilogue.hpp"
#include "kernels/built_in/microscaled.hpp"
#include "kernels/built_in/staged_product.hpp"

// The passes before and after a `StagedProduct`. Scales are moved, never rounded.
namespace warpfit::kernels {

inline constexpr int kStagingThreads = 256;

struct StageParams {
  StagedProduct product;
  ScaledView x;       ///< With no scales, it is rounded to the product's format.
  ScaledView weight;  ///< With no scales, they are 1.
  int depth;          ///< The operands' own K.
};

/// Rows of an operand that share a group, and where they go.
struct StageJob {
  ScaledView source;
  int first;
  int rows;
  View values;  ///< The source's own, if it is read in place.
  u8* scales;
  i64 part_bytes;
};

WARPFIT_PORTABLE View in_group(View view, i64 group) {
  view.data = static_cast<u8*>(view.data) + (group * view.group_stride);
  return view;
}

WARPFIT_PORTABLE StageJob x_job(const StageParams& params, int span, int group, int first, int rows) {
  const StagedProduct& p = params.product;
  return {in_group(params.x, group), first, rows, in_group(p.x.values, group), x_scales_of(p, 0, span, first),
          p.x.bands * p.x.band_bytes};
}

WARPFIT_PORTABLE StageJob weight_job(const StageParams& params, int group) {
  const StagedProduct& p = params.product;
  return {in_group(params.weight, group),
          0,
          p.columns,
          in_group(p.weight.values, group),
          weight_scales_of(p, 0, group),
          p.weight.bands * p.weight.band_bytes};
}

/// `row` counts from the job's first, and `block` through all parts.
WARPFIT_PORTABLE u8* staged_scale(const StagedProduct& p, const StageJob& job, u32 row, u32 block) {
  const auto blocks = static_cast<u32>(p.blocks);
  const u32 part = p.parts == 1 ? 0 : block / blocks;  // A lone part may end in a tile's padding.
  return job.scales + (part * job.part_bytes) + scale_offset(p.scale_type, row, block - (part * blocks), blocks);
}

WARPFIT_PORTABLE u8* staged_value(const StageJob& job, u32 row, u32 byte) {
  return static_cast<u8*>(job.values.data) + ((job.first + i64{row}) * job.values.row_stride) + byte;
}

/// Rows end in zeros, which add nothing.
WARPFIT_PORTABLE void copy_values(const StageParams& params, const StageJob& job, Lane lane) {
  const StagedProduct& p = params.product;
  const int bytes = p.value_type == Type::e2m1x2 ? params.depth / 2 : params.depth;
  for_each_quad({0, 0, job.rows, i64{p.parts} * row_bytes_of(p)}, lane, [&](const Place& place) {
    const RawQuad raw = fetch_as<u8>(job.source.values, place_at(job.first + place.row, place.column, bytes));
    write(staged_value(job, static_cast<u32>(place.row), static_cast<u32>(place.column)), raw.word[0]);
  });
}

/// One row of scales serves `step` rows.
WARPFIT_PORTABLE void copy_fp32_scales(const StagedProduct& p, const StageJob& job, int step, Lane lane) {
  const u32 blocks = p.parts * p.blocks;
  for (u32 i = lane.index; i < ceil_div(job.rows, step) * blocks; i += lane.count) {
    const Place place{job.first + (i64{i / blocks} * step), i64{i % blocks} * kScaleBlock, 1};
    write(staged_scale(p, job, i / blocks, i % blocks), scale_at(job.source, place));
  }
}

/// The tensor cores ignore the sign of an E4M3 scale, so a negative one becomes NaN and not a wrong number.
WARPFIT_PORTABLE u32 as_unsigned_e4m3(u32 codes) {
  const u32 magnitudes = codes & 0x7f7f7f7fU;
  const u32 negative = (magnitudes + 0x7f7f7f7fU) & codes & 0x80808080U;
  return magnitudes | ((negative >> 7) * 0x7fU);
}

/// Fills whole tiles, since a NaN in their padding would spoil the zeros that it scales.
WARPFIT_PORTABLE void tile_scales(const StageParams& params, const StageJob& job, Lane lane) {
  const StagedProduct& p = params.product;
  const int given = ceil_div(params.depth, microblock_size(p.scale_type));
  const u32 across = p.parts * ceil_div(p.blocks, kTileBlocks);
  for (u32 i = lane.index; i < ceil_div(job.rows, kBandRows) * across * kWarp; i += lane.count) {
    const u32 top = (i / kWarp / across * kBandRows) + (i % kWarp);
    const u32 block = i / kWarp % across * kTileBlocks;
    Words<4> codes{};
    WARPFIT_UNROLL
    for (int j = 0; j < kBandRows / kWarp; ++j) {
      const int row = static_cast<int>(top) + (j * kWarp);
      const u32 four =
          fetch_as<u8>(job.source.scales, place_at(job.first + row, block, row < job.rows ? given : 0)).word[0];
      codes.word[j] = p.scale_type == Type::e4m3 ? as_unsigned_e4m3(four) : four;
    }
    write(staged_scale(p, job, top, block), codes);
  }
}

WARPFIT_PORTABLE void round_to_mxfp8(const StageParams& params, const StageJob& job, Lane lane) {
  const StagedProduct& p = params.product;
  const u32 blocks = p.parts * ceil_div(p.blocks, kTileBlocks) * kTileBlocks;
  for (u32 i = lane.index; i < ceil_div(job.rows, kBandRows) * kBandRows * blocks; i += lane.count) {
    const auto row = static_cast<int>(i / blocks);
    const int column = static_cast<int>(i % blocks) * Mxfp8Block::kSize;
    u8 code = 0;
    if (row < job.rows && column < params.depth) {
      Mxfp8Block block;
      block.load(job.source.values, job.first + i64{row}, column, params.depth);
      code = block.scale_code(1);
      u32 words[Mxfp8Block::kWords];
      block.encode(from_e8m0(code), words);
      write(staged_value(job, row, column), Words<4>{{words[0], words[1], words[2], words[3]}});
      // The workspace's rows are longer than K's padding.
      write(staged_value(job, row, column + kVectorBytes), Words<4>{{words[4], words[5], words[6], words[7]}});
    }
    write(staged_scale(p, job, row, i % blocks), code);
  }
}

/// For an operand that is already quantised.
WARPFIT_PORTABLE void stage(const StageParams& params, const StageJob& job, int rows_per_fp32_scale, Lane lane) {
  if (job.values.data != job.source.values.data) copy_values(params, job, lane);
  if (params.product.scale_type == Type::fp32) {
    copy_fp32_scales(params.product, job, rows_per_fp32_scale, lane);
  } else {
    tile_scales(params, job, lane);
  }
}

WARPFIT_PORTABLE void write_factors(const StageParams& params, int group) {
  float* factors = params.product.factors + (i64{2} * group);
  factors[0] = global_scale_of(in_group(params.x, group)) * global_scale_of(in_group(params.weight, group));
  factors[1] = 0;
}

struct FinishParams {
  StagedProduct product;  ///< Its output is FP32.
  Epilogue epilogue;
  ScaledView row_scales;  ///< The weight, if it has a scale for each row, which the product has then left out.
};

/// In their order. With no branch between them, the loads overlap.
WARPFIT_PORTABLE Quad sum_of_parts(const StagedProduct& p, const TypedView& first, const Place& place) {
  Quad total{};
  const auto add_each = [&](const auto& fetch_from) {
    for (int part = 0; part < p.parts; ++part) {
      const Quad sums = decode(Type::fp32, fetch_from(advanced(first, part * p.out_part_stride)));
      for (int i = 0; i < kQuad; ++i) total.at[i] += sums.at[i];
    }
  };
  if (is_packed<4>(first, place)) {
    add_each([&](const TypedView& view) { return fetch_packed<4>(address_of<4>(view, place.row, place.column)); });
  } else {
    add_each([&](const TypedView& view) { return fetch_as<u32>(view, place); });
  }
  return total;
}

/// The rows of one group.
WARPFIT_PORTABLE void finish_rows(const FinishParams& params, int group, int first, int rows, Lane lane) {
  const StagedProduct& p = params.product;
  const Epilogue epilogue = in_group(params.epilogue, group);
  const TypedView sums = in_group(TypedView{p.out.data, p.out.row_stride, 1, Type::fp32, p.out.group_stride}, group);
  const ScaledView weight = in_group(params.row_scales, group);
  for_each_quad({first, 0, rows, epilogue.columns}, lane, [&](const Place& place) {
    const auto total_of = [&](bool second) {
      Quad total = sum_of_parts(p, half_of(epilogue, sums, second), place);
      if (weight.scales.data == nullptr) return total;
      for (int i = 0; i < kQuad; ++i) {
        const i64 column = place.column + i;
        const i64 row =
            epilogue.interleaved ? (2 * column) + (second ? 1 : 0) : column + (second ? epilogue.columns : 0);
        total.at[i] *= scale_at(weight, {row, 0, place.count - i});
      }
      return total;
    };
    finish(epilogue, place, total_of(false), epilogue.gated ? total_of(true) : Quad{});
  });
}

}  // namespace warpfit::kernels
