#include "ops/attention/work.hpp"

#include <array>
#include <limits>

#include "expr/evaluate.hpp"
#include "expr/example.hpp"
#include "expr/text.hpp"
#include "ops/attention/describe.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

constexpr auto kMaskKinds = std::to_array<std::string_view>({"none", "boolean", "additive"});
constexpr auto kFloats = std::to_array<std::string_view>({"fp32", "fp16", "bf16"});
constexpr std::int64_t kLargestHash = std::numeric_limits<std::int64_t>::max();

/// False if the function is there by its hash alone, as in the reports of earlier releases. A hash of 0 is no function.
bool list_function(WorkFields& fields, const std::string& name, std::optional<expr::Structure>& function) {
  std::int64_t hash = function ? static_cast<std::int64_t>(function->hash() >> 1 | 1) : 0;
  fields.size(name, hash, 0, kLargestHash);
  if (!fields.lists(name + "_steps", function.has_value())) return hash == 0;
  std::string steps = function ? text_of(*function) : "";
  fields.text(name + "_steps", steps);
  if (!function) function = expr::structure_from(steps);
  return true;
}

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

/// Whether they say enough to plan by.
bool list_fields(WorkFields& fields, AttentionProblem& problem) {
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
  fields.added_flag("mask_bits", problem.mask_bits);
  fields.added_flag("empty", problem.empty);
  const bool has_score_mod = list_function(fields, "score_mod", problem.score_mod);
  const bool has_mask_mod = list_function(fields, "mask_mod", problem.mask_mod);
  if (problem.gradients) list_gradients(fields, *problem.gradients);
  return has_score_mod && has_mask_mod;
}

Job read_job(WorkFields& fields, AttentionProblem problem) {
  const bool is_whole = list_fields(fields, problem);
  const auto example = [](const expr::Structure& function) {
    std::vector<expr::Array> tensors = expr::example_tensors(function);
    for (expr::Array& array : tensors) array.shape.fill(1);
    return example_of(function, std::move(tensors));
  };
  if (problem.score_mod) check_score_mod(example(*problem.score_mod), kHost);
  if (problem.mask_mod) check_mask_mod(example(*problem.mask_mod), kHost);
  if (problem.kv_heads == 0 ? problem.heads != 0 : problem.heads % problem.kv_heads != 0) {
    throw Error(ErrorKind::bad_value, "kv_heads does not divide heads; expected a whole number of heads for each");
  }
  if (is_whole) return job_for(problem);
  return [](const Device&, const Toolchain&, Sizes) { return std::vector<planning::Request>{}; };
}

}  // namespace

std::string work_of(const AttentionProblem& problem) {
  return WorkFields::written(problem.gradients ? kAttentionBackward : kAttention, problem, list_fields);
}

Job read_attention_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) { return read_job(fields, {}); }

Job read_attention_backward_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) {
  return read_job(fields, {.gradients = GradientLayouts{}});
}

}  // namespace warpfit::ops
