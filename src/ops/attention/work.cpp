#include "ops/attention/work.hpp"

#include <array>
#include <limits>

#include "ops/attention/describe.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

constexpr auto kMaskKinds = std::to_array<std::string_view>({"none", "boolean", "additive"});
constexpr auto kFloats = std::to_array<std::string_view>({"fp32", "fp16", "bf16"});
constexpr std::int64_t kLargestHash = std::numeric_limits<std::int64_t>::max();

/// 0 for a function that is absent.
struct Hashes {
  std::int64_t score_mod = 0;
  std::int64_t mask_mod = 0;
};

void list_bucket(WorkFields& fields, const std::string& name, std::int64_t& size, std::int64_t least = 1) {
  fields.size(name, size, least, size_bucket(kLargestSize));
  if (size > 0) size = size_bucket(size);
}

/// q, k or v, which may be E4M3.
void list_operand(WorkFields& fields, const std::string& name, Layout& layout) {
  OperandLayout operand{layout, layout.dtype == DType::e4m3 ? Scaling::per_tensor : Scaling::none};
  fields.layout(name, operand);
  layout = operand.values;
}

void list_gradients(WorkFields& fields, GradientLayouts& gradients) {
  fields.layout("grad_out", gradients.out);
  fields.layout("grad_q", gradients.q);
  fields.layout("grad_k", gradients.k);
  fields.layout("grad_v", gradients.v);
  fields.flag("grad_lse", gradients.lse);
  fields.flag("grad_sinks", gradients.sinks);
  fields.flag("grad_mask", gradients.mask);
  fields.flag("grad_captured", gradients.captured);
  fields.added_flag("shared_keys", gradients.shared_keys);
  fields.added_flag("deterministic", gradients.deterministic);
}

void list_fields(WorkFields& fields, AttentionProblem& problem, Hashes& hashes) {
  list_bucket(fields, "batch", problem.batch);
  list_bucket(fields, "q_length", problem.q_length);
  list_bucket(fields, "kv_length", problem.kv_length);
  list_bucket(fields, "window", problem.window, 0);
  fields.size("heads", problem.heads, 0);
  fields.size("kv_heads", problem.kv_heads, 0);
  fields.size("head_size", problem.head_size, 1, kLargestHeadSize);
  fields.size("value_size", problem.value_size, 1, kLargestHeadSize);
  fields.size("page_size", problem.page_size, 0);
  list_operand(fields, "q", problem.q);
  list_operand(fields, "k", problem.k);
  list_operand(fields, "v", problem.v);
  fields.layout("out", problem.out);
  fields.flag("causal", problem.causal);
  fields.flag("packed", problem.packed);
  fields.flag("kv_lengths", problem.kv_lengths);
  fields.flag("softcap", problem.softcap);
  fields.flag("alibi", problem.alibi);
  fields.flag("sinks", problem.sinks);
  fields.flag("dropout", problem.dropout);
  fields.flag("max_scores", problem.max_scores);
  fields.choice("mask", problem.mask, kMaskKinds);
  if (problem.mask == MaskKind::additive) {
    if (problem.mask_dtype == DType::boolean) problem.mask_dtype = DType::fp32;
    if (fields.lists("mask_dtype", true)) fields.choice("mask_dtype", problem.mask_dtype, kFloats);
  }
  fields.added_flag("blocks", problem.blocks);
  fields.added_flag("empty", problem.empty);
  fields.size("score_mod", hashes.score_mod, 0, kLargestHash);
  fields.size("mask_mod", hashes.mask_mod, 0, kLargestHash);
  if (problem.gradients) list_gradients(fields, *problem.gradients);
}

Job read_job(WorkFields& fields, AttentionProblem problem) {
  Hashes hashes;
  list_fields(fields, problem, hashes);
  if (problem.kv_heads == 0 ? problem.heads != 0 : problem.heads % problem.kv_heads != 0) {
    throw Error(ErrorKind::bad_value, "kv_heads does not divide heads; expected a whole number of heads for each");
  }
  if (hashes.score_mod == 0 && hashes.mask_mod == 0) return job_for(problem);
  return [](const Device&, const Toolchain&, Sizes) { return std::vector<planning::Request>{}; };
}

}  // namespace

std::string work_of(const AttentionProblem& problem) {
  const auto hash = [](const std::optional<expr::Structure>& function) {
    return function ? static_cast<std::int64_t>(function->hash() >> 1 | 1) : 0;
  };
  WorkFields fields = WorkFields::writing(problem.gradients ? kAttentionBackward : kAttention);
  AttentionProblem listed = problem;
  Hashes hashes{hash(problem.score_mod), hash(problem.mask_mod)};
  list_fields(fields, listed, hashes);
  return fields.json();
}

Job read_attention_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) { return read_job(fields, {}); }

Job read_attention_backward_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) {
  return read_job(fields, {.gradients = GradientLayouts{}});
}

}  // namespace warpfit::ops
