#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "hardware/driver.hpp"
#include "ops/arena.hpp"
#include "ops/attention/cudnn/patterns.hpp"
#include "ops/attention/families.hpp"
#include "plan/cost.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace cudnn {
namespace {

using hardware::Refusal;

constexpr std::int64_t kFewestQueries = 32;
constexpr std::int64_t kMostBlocksOnAnAxis = 65535;
constexpr std::int64_t kLongest = std::int64_t{1} << 23;  ///< It compares some indices as floats.

void require(bool holds, const char* otherwise) {
  if (!holds) throw Error(ErrorKind::unsupported, fmt::format("cuDNN does not take {}", otherwise));
}

/// An axis of size 1 gets the stride that it would have outside those after it.
Axes strides_of(const HeadGrid& grid) {
  Axes strides = grid.strides;
  std::int64_t extent = 1;
  for (int axis = 3; axis >= 0; --axis) {
    if (grid.shape.at(axis) == 1) strides.at(axis) = extent;
    require(strides.at(axis) > 0, "a stride of 0");
    extent = std::max(extent, strides.at(axis) * grid.shape.at(axis));
  }
  require(extent <= kLargestSize, "a tensor that spans 2^31 elements");
  return strides;
}

/// The grids before `slot::lse`. Null where a forward call has none.
std::array<const HeadGrid*, slot::lse> grids_of(const AttentionCall& call) {
  if (!call.gradients) return {&call.q, &call.k, &call.v, &call.out};
  const AttentionGradients& all = *call.gradients;
  return {&call.q, &call.k, &call.v, &call.out, &all.out, &all.q.value(), &all.k.value(), &all.v.value()};
}

/// Throws for what a problem does not show.
Signature signature_of(const AttentionCall& call) {
  const std::int64_t queries = call.q.rows();
  const std::int64_t keys = call.k.rows();
  const auto side = [&](std::int64_t reach) {
    return reach < std::max(queries, keys) ? std::optional{static_cast<std::int32_t>(reach)} : std::nullopt;
  };
  Signature signature{.ordinal = call.device,
                      .type = call.q.dtype == DType::fp16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16,
                      .backward = call.gradients.has_value(),
                      .top_left = call.alignment == Alignment::top_left || queries == keys,
                      .left = side(call.left),
                      .right = side(call.right)};
  require(queries <= keys || (!signature.left && (!signature.right || signature.top_left)), "queries that keep no key");
  require(!call.gradients || keys % 128 == 0 || differentiates_partial_tiles(),
          "gradients unless the keys are a multiple of 128, before version 9.15.1");
  require(call.k.batch() == call.q.batch(), "keys that sequences share");
  require(call.scale > 0, "a scale of 0 or less");
  require(!call.lse || (strides_of(*call.lse) == Form::dense(call.lse->shape).strides &&
                        reinterpret_cast<std::uintptr_t>(call.lse->data) % 16 == 0),
          "an lse that is not dense and aligned");
  for (std::size_t index = 0; const HeadGrid* grid : grids_of(call)) {
    if (grid == nullptr) break;
    signature.shapes.at(index) = grid->shape;
    signature.strides.at(index++) = strides_of(*grid);
  }
  return signature;
}

/// cuDNN compiles for each exact shape, which takes far longer than a call. So once a few problems have come back with
/// other sizes, new shapes are left to our kernels. No graph is dropped, since a CUDA graph may hold its kernel.
class Graphs {
 public:
  const Graph& get(const Signature& signature, const Session& session, std::size_t workspace_bytes, bool is_first) {
    constexpr int kMostResizings = 8;
    constexpr std::size_t kMostGraphs = 1024;
    const std::scoped_lock lock(mutex_);
    if (const auto found = graphs_.find(signature); found != graphs_.end()) return found->second;
    resizings_ += is_first ? 0 : 1;
    require(resizings_ <= kMostResizings && graphs_.size() < kMostGraphs,
            "sizes that keep changing, since it would compile for each");
    Graph graph = attention_graph(signature);
    graph.build(session, workspace_bytes);
    return graphs_.emplace(signature, std::move(graph)).first->second;
  }

 private:
  std::mutex mutex_;
  std::map<Signature, Graph> graphs_;
  int resizings_ = 0;
};

struct Scratch {
  void* statistics = nullptr;  ///< The LSE of a call that wants none, or a backward call's means.
  void* grad_q_sums = nullptr;
  void* engines = nullptr;
  std::size_t engine_bytes = 0;
  std::size_t bytes = 0;
};

/// An engine's own need is not known until it is built, so this allows for padded sums of every head's gradients.
Scratch scratch_in(void* workspace, const AttentionCall& call) {
  const std::int64_t heads = call.q.batch() * call.q.heads();
  const auto floats = [&](std::int64_t rows, std::int64_t columns) { return 4 * heads * rows * columns; };
  const auto padded = [&](const HeadGrid& grid) {
    return floats(round_up(grid.rows(), 128), round_up(grid.columns(), 64));
  };
  Arena arena(workspace);
  Scratch scratch{.statistics = arena.take_bytes(floats(call.q.rows(), 1)), .engine_bytes = std::size_t{4} << 20};
  if (call.gradients) {
    scratch.grad_q_sums = arena.take_bytes(floats(call.q.rows(), call.q.columns()));
    scratch.engine_bytes += padded(call.q) * 9 / 8 + (call.group() > 1 ? padded(call.k) + padded(call.v) : 0);
  }
  scratch.engines = arena.take_bytes(static_cast<std::int64_t>(scratch.engine_bytes));
  scratch.bytes = arena.used();
  return scratch;
}

class CudnnAttention final : public AttentionCandidate {
 public:
  explicit CudnnAttention(double estimated_us) : estimated_us_(estimated_us) {}

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = "its heuristic's choice of fused attention", .estimated_us = estimated_us_};
  }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    const Session session(ordinal);
    return {};
  }

  [[nodiscard]] std::size_t workspace_bytes(const AttentionCall& call) const override {
    return scratch_in(nullptr, call).bytes;
  }

  void launch(const AttentionCall& call, std::span<const jit::Kernel> /*kernels*/, void* workspace,
              Stream stream) const override {
    static auto& graphs = *new Graphs;
    const Scratch scratch = scratch_in(workspace, call);
    const hardware::RelaxedCapture relaxed;  // It loads kernels when they are first used.
    const Session session(call.device);
    const Graph& graph = graphs.get(signature_of(call), session, scratch.engine_bytes, !has_run_.exchange(true));

    auto scale = static_cast<float>(call.scale);
    std::array<void*, slot::count> arguments{};
    std::ranges::transform(grids_of(call), arguments.begin(),
                           [](const HeadGrid* it) { return it ? it->data : nullptr; });
    arguments[slot::lse] = call.lse ? call.lse->data : scratch.statistics;
    arguments[slot::means] = scratch.statistics;
    arguments[slot::grad_q_sums] = scratch.grad_q_sums;
    arguments[slot::scale] = &scale;
    graph.run(session, arguments, scratch.engines, stream);
  }

 private:
  double estimated_us_;
  mutable std::atomic<bool> has_run_ = false;
};

std::optional<Refusal> refuse_options(const AttentionProblem& p) {
  const GradientLayouts gradients = p.gradients.value_or(GradientLayouts{});
  const auto options = std::to_array<std::pair<bool, const char*>>({
      {p.score_mod || p.mask_mod || p.blocks, "score functions, mask functions or block masks"},
      {p.mask != MaskKind::none, "a mask tensor"},
      {p.packed || p.kv_lengths || p.page_size > 0, "packed sequences, lengths or pages"},
      {p.softcap || p.alibi || p.sinks, "a soft cap, ALiBi or sinks"},
      {p.dropout, "dropout, where it would drop other pairs"},
      {p.max_scores || gradients.lse, "max_scores or a gradient by lse"},
      {gradients.deterministic, "a deterministic backward pass"},
      {gradients.shared_keys, "keys that sequences share"},
      {p.gradients && !(gradients.q && gradients.k && gradients.v), "only some of the gradients"},
      {p.empty, "a call with no query or no key"},
      {p.q_length < kFewestQueries, "decoding, where it would compile for each length"},
      {(p.causal || p.window > 0) && p.q_length > p.kv_length, "a causal mask or window with more queries than keys"},
      {std::max(p.batch, p.heads) > kMostBlocksOnAnAxis || std::max(p.q_length, p.kv_length) > kLongest, "such sizes"},
  });
  const auto* found = std::ranges::find(options, true, &std::pair<bool, const char*>::first);
  if (found == options.end()) return std::nullopt;
  return Refusal{fmt::format("it is not used for {}", found->second), "none needed"};
}

std::optional<Refusal> refuse_tensors(const AttentionProblem& p, const Device& device) {
  if (p.q.dtype != DType::fp16 && p.q.dtype != DType::bf16) {
    return Refusal{fmt::format("it is used for fp16 and bf16, and q is {}", name_of(p.q.dtype)), "use one of those"};
  }
  const Layout wanted{p.q.dtype, Order::row_major, 16};
  const GradientLayouts all = p.gradients.value_or(GradientLayouts{wanted, wanted, wanted, wanted});
  for (const std::optional<Layout>& layout :
       std::to_array<std::optional<Layout>>({p.q, p.k, p.v, p.out, all.out, all.q, all.k, all.v})) {
    if (layout == wanted) continue;
    return Refusal{fmt::format("a tensor is {}", in_words(layout.value_or(wanted))),
                   fmt::format("give every tensor contiguous, 16-byte aligned rows of {}", name_of(p.q.dtype))};
  }
  const std::int64_t widest = device.features.has(Feature::wgmma) ? 256 : 128;
  if (std::max(p.head_size, p.value_size) > widest || p.head_size % 8 != 0 || p.value_size % 8 != 0) {
    return Refusal{fmt::format("on {} it takes head sizes that are multiples of 8, up to {}", device.name, widest),
                   "none needed"};
  }
  return std::nullopt;
}

AttentionOffer offer(const AttentionProblem& problem, const Device& device) {
  if (auto refusal = refuse_options(problem)) return *std::move(refusal);
  if (auto refusal = refuse_tensors(problem, device)) return *std::move(refusal);
  const double estimate = planning::roofline_us(device, {.bytes = bytes_of(problem),
                                                         .flops = flops_of(problem),
                                                         .unit = planning::Unit::tensor_cores,
                                                         .compute_share = problem.gradients ? 0.5 : 0.6,
                                                         .launches = problem.gradients ? 3 : 1});
  return planning::Candidates<AttentionCall>{std::make_shared<CudnnAttention>(estimate)};
}

}  // namespace
}  // namespace cudnn

AttentionFamily cudnn_attention() {
  return {"cudnn", planning::Origin::vendor, {Feature::bf16_tensor_cores}, cudnn::offer};
}

}  // namespace warpfit::ops
