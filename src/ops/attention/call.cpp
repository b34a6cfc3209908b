#include "ops/attention/call.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <tuple>
#include <utility>

#include "expr/evaluate.hpp"
#include "ops/attention/reader.hpp"

namespace warpfit::ops {
namespace {

void read_operands(GridReader& reader, const AttentionArgs& args, AttentionCall& call) {
  call.q = reader.operand("q", args.q, "[B, H, Lq, D]");
  call.k = reader.operand("k", args.k, "[B, KV heads, Lkv, D]");
  call.v = reader.operand("v", args.v, "[B, KV heads, Lkv, Dv]");
  const auto& [q, k, v] = std::tie(call.q, call.k, call.v);
  if (k.dtype != DType::e4m3) require_same_dtype("k", k.dtype, "q", q.dtype);
  require_same_dtype("v", v.dtype, "k", k.dtype);
  for (const auto& [name, tensor] : {std::pair{"q", &args.q}, std::pair{"v", &args.v}}) {
    if (columns_of(*tensor) < 1 || columns_of(*tensor) > kLargestHeadSize) {
      refuse_shape(name, *tensor, fmt::format("a head size of 1 to {}", kLargestHeadSize));
    }
  }
  if (k.columns() != q.columns()) refuse_shape("k", args.k, fmt::format("the head size of q, {}", q.columns()));
  if (k.heads() == 0 ? q.heads() != 0 : q.heads() % k.heads() != 0) {
    refuse_shape("k", args.k, fmt::format("a number of heads that divides q's {}", q.heads()));
  }
  if (v.batch() != k.batch() || v.heads() != k.heads() || v.rows() != k.rows()) {
    refuse_shape("v", args.v, fmt::format("[{}, {}, {}, Dv], as k is", k.batch(), k.heads(), k.rows()));
  }
}

std::int64_t longest(std::string_view name, std::optional<std::int64_t> given, std::int64_t capacity) {
  if (given.value_or(0) < 0) refuse_value(name, *given, "0 or more");
  return std::min(given.value_or(capacity), capacity);
}

void read_sequences(GridReader& reader, const AttentionArgs& args, AttentionCall& call) {
  const Sequences& given = args.options.sequences;
  call.sequences = call.q.batch();
  if (given.q_offsets) {
    const Tensor& offsets = *given.q_offsets;
    if (offsets.rank != 1 || offsets.shape[0] < 1) refuse_shape("q_offsets", offsets, "[B + 1]");
    if (call.q.batch() != 1) refuse_shape("q", args.q, "a batch of 1, since q_offsets packs the sequences");
    call.sequences = offsets.shape[0] - 1;
  }
  const std::int64_t count = call.sequences;
  call.q_offsets = reader.indices("q_offsets", given.q_offsets, std::array{count + 1});
  call.kv_offsets = reader.indices("kv_offsets", given.kv_offsets, std::array{count + 1});
  call.kv_lengths = reader.indices("kv_lengths", given.kv_lengths, std::array{count});
  if (given.page_table) {
    const Tensor& table = *given.page_table;
    if (table.rank != 2) refuse_shape("page_table", table, "[B, pages]");
    call.page_table = reader.indices("page_table", given.page_table, std::array{count, table.shape[1]});
    if (call.kv_capacity() > kLargestSize) refuse_shape("page_table", table, "under 2^31 keys for each sequence");
  } else if (given.kv_offsets && call.k.batch() != 1) {
    refuse_shape("k", args.k, "a batch of 1, since kv_offsets packs the sequences");
  } else if (call.k.batch() != 1 && call.k.batch() != count) {
    refuse_shape("k", args.k, fmt::format("a batch of {} or 1", count));
  }
  call.longest_q = longest("longest_q", given.longest_q, call.q.rows());
  call.longest_kv = longest("longest_kv", given.longest_kv, call.kv_capacity());
}

std::int64_t window_side(std::string_view name, std::optional<std::int64_t> side) {
  if (side.value_or(0) < 0) refuse_value(name, *side, "0 or more, or none for no bound");
  return std::min(side.value_or(kUnbounded), kUnbounded);
}

void read_numbers(const AttentionOptions& options, AttentionCall& call) {
  call.scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(call.q.columns())));
  if (!std::isfinite(call.scale)) refuse_value("scale", call.scale, "a finite number");
  call.softcap = options.softcap.value_or(0);
  if (options.softcap && (!std::isfinite(call.softcap) || call.softcap <= 0)) {
    refuse_value("softcap", call.softcap, "a finite number above 0, or none");
  }
  call.alignment = options.alignment;
  call.left = window_side("window's left side", options.window.left);
  call.right = window_side("window's right side", options.window.right);
  if (options.causal) call.right = 0;
  call.dropout = options.dropout.probability;
  if (std::isnan(call.dropout) || call.dropout < 0 || call.dropout > 1) {
    refuse_value("dropout's probability", call.dropout, "0 to 1");
  }
  call.seed = options.dropout.seed;
  call.offset = options.dropout.offset;
}

void read_options(GridReader& reader, const AttentionOptions& options, AttentionCall& call) {
  read_numbers(options, call);
  const std::int64_t heads = call.q.heads();
  call.alibi_slopes = reader.broadcast("alibi_slopes", options.alibi_slopes, std::array{call.sequences, heads});
  call.sinks = reader.floats("sinks", options.sinks, Access::read, std::array{heads}, 1);
  if (options.mask && (call.q_offsets || call.kv_offsets)) {
    throw Error(ErrorKind::bad_value, "mask is given with packed sequences; expected a mask_mod in its place");
  }
  call.mask = reader.mask(options.mask, std::array{call.sequences, heads, call.q.rows(), call.kv_capacity()});
  if (const std::optional<Tensor>& state = options.dropout.state; state && state->dtype != DType::int64) {
    refuse_dtype("dropout's state", state->dtype, "int64");
  }
  call.dropout_state = reader.indices("dropout's state", options.dropout.state, std::array<std::int64_t, 1>{2});

  const auto descale = [&](std::string_view name, const std::optional<Tensor>& given, const HeadGrid& of) {
    if (given && of.dtype != DType::e4m3) {
      throw Error(ErrorKind::bad_value,
                  fmt::format("{} is given for a tensor of {}; expected one of e4m3", name, name_of(of.dtype)));
    }
    return reader.broadcast(name, given, std::array{call.sequences, call.k.heads()});
  };
  call.q_descale = descale("q_descale", options.q_descale, call.q);
  call.k_descale = descale("k_descale", options.k_descale, call.k);
  call.v_descale = descale("v_descale", options.v_descale, call.v);
}

void read_blocks(GridReader& reader, const Blocks& blocks, AttentionCall& call) {
  if (call.q_offsets || call.kv_offsets) {
    throw Error(ErrorKind::bad_value, "blocks is given with packed sequences; expected a mask_mod in its place");
  }
  for (const auto& [name, size] :
       {std::pair{"blocks.queries", blocks.queries}, std::pair{"blocks.keys", blocks.keys}}) {
    if (size < 1 || size > kLargestSize) refuse_value(name, size, fmt::format("1 to {}", kLargestSize));
  }
  call.block_queries = blocks.queries;
  call.block_keys = blocks.keys;
  call.blocks = reader.bytes("blocks.coverage", blocks.coverage,
                             std::array{call.sequences, call.q.heads(), divide_up(call.q.rows(), blocks.queries),
                                        divide_up(call.kv_capacity(), blocks.keys)});
}

void read_functions(const AttentionOptions& options, AttentionCall& call) {
  if (options.score_mod) {
    expr::check_score_mod(*options.score_mod, call.device);
    call.score_mod = &*options.score_mod;
  }
  if (options.mask_mod) {
    expr::check_mask_mod(*options.mask_mod, call.device);
    call.mask_mod = &*options.mask_mod;
  }
}

std::optional<HeadGrid> statistic(GridReader& reader, std::string_view name, const std::optional<Tensor>& given,
                                  Access access, const Tensor& q) {
  if (given && given->dtype != DType::fp32) refuse_dtype(name, given->dtype, "fp32");
  return reader.floats(name, given, access, shape_of(q).first(3), 2);
}

AttentionCall read_forward(GridReader& reader, const AttentionArgs& args, Access results) {
  AttentionCall call;
  read_operands(reader, args, call);
  read_sequences(reader, args, call);
  read_options(reader, args.options, call);
  if (args.options.blocks) read_blocks(reader, *args.options.blocks, call);
  const Tensor like_out = with_columns(args.q, call.v.columns());
  call.out = reader.floats("out", args.out, results, shape_of(like_out), 3);
  call.lse = statistic(reader, "lse", args.lse, results, args.q);
  call.max_scores = statistic(reader, "max_scores", args.max_scores, results, args.q);
  call.device = args.q.device;
  read_functions(args.options, call);
  return call;
}

void check_differentiable(const AttentionCall& call) {
  if (call.k.dtype == DType::e4m3) refuse_dtype("k", call.k.dtype, "fp16, bf16 or fp32: FP8 attention is forward only");
  if (call.page_table) throw Error(ErrorKind::bad_value, "page_table is given; paged attention is forward only");
  if (!call.lse) throw Error(ErrorKind::bad_value, "lse is missing; expected what the forward call wrote");
}

}  // namespace

AttentionCall call_of(const AttentionArgs& args, Purpose purpose) {
  GridReader reader(purpose);
  const AttentionCall call = read_forward(reader, args, Access::write);
  reader.check_overlaps();
  return call;
}

AttentionCall call_of(const AttentionGradArgs& args, Purpose purpose) {
  GridReader reader(purpose);
  const AttentionArgs& forward = args.forward;
  AttentionCall call = read_forward(reader, forward, Access::read);
  check_differentiable(call);
  call.gradients =
      AttentionGradients{.out = reader.floats("grad_out", args.grad_out, Access::read, shape_of(forward.out), 3),
                         .lse = statistic(reader, "grad_lse", args.grad_lse, Access::read, forward.q),
                         .q = reader.gradient("grad_q", args.grad_q, forward.q, 3),
                         .k = reader.gradient("grad_k", args.grad_k, forward.k, 3),
                         .v = reader.gradient("grad_v", args.grad_v, forward.v, 3),
                         .sinks = reader.gradient("grad_sinks", args.grad_sinks, forward.options.sinks, 1),
                         .mask = reader.gradient("grad_mask", args.grad_mask, forward.options.mask, 3),
                         .deterministic = args.deterministic};
  reader.check_overlaps();
  return call;
}

}  // namespace warpfit::ops
