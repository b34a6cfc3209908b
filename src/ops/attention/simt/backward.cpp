#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <utility>

#include "ops/attention/compiled/params.hpp"
#include "ops/attention/compiled/pass.hpp"
#include "ops/attention/simt/candidate.hpp"

namespace warpfit::ops::simt {
namespace {

using kernels::simt::ExactSums;
using kernels::simt::kManyRows;
using kernels::simt::Training;

/// In the order of `load_prebuilt`.
enum Entry : std::uint8_t { differentiate, upload, prepare_rows, sink_gradients, settle };

std::int64_t count_of(std::span<const std::int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies{});
}

std::int64_t count_of(const expr::Array& array) { return count_of(std::span(array.shape).first(array.rank)); }

std::int64_t parts_of(bool wanted, std::int64_t columns) { return wanted ? divide_up(columns, kBlockColumns) : 0; }

/// Where a call's intermediate values lie in its workspace.
struct Placement {
  Placement(const AttentionCall& call, const Programs& programs, void* workspace) {
    const std::optional<HeadGrid>& mask = call.gradients->mask;
    sums_mask = mask && mask->shape != std::array{call.sequences, call.q.heads(), call.q.rows(), call.k.rows()};
    if (sums_mask) sum_count = count_of(mask->shape);
    for (std::size_t slot = 0; call.score_mod != nullptr && slot < call.score_mod->tensors().size(); ++slot) {
      const expr::Array& array = call.score_mod->tensors()[slot];
      first_sums.at(slot) = array.gradient == nullptr ? -1 : std::exchange(sum_count, sum_count + count_of(array));
    }
    Arena arena(workspace);
    sums.totals = static_cast<kernels::i64*>(arena.take_bytes(sum_count * size_of(DType::int64)));
    sums.largest = static_cast<kernels::u32*>(arena.take_bytes(sum_count * size_of(DType::int32)));
    sum_bytes = arena.used();
    padded_rows = slots_of(call, {kernels::kRowAtom, kernels::kRowAtom}) * kernels::kRowAtom;
    for (float** each : {&shifts, &means}) {
      *each = static_cast<float*>(arena.take_bytes(call.q.heads() * padded_rows * size_of(DType::fp32)));
    }
    room = programs.take_room(arena);
    bytes = arena.used();
  }

  [[nodiscard]] ExactSums sums_from(std::int64_t first) const { return {sums.largest + first, sums.totals + first}; }

  bool sums_mask = false;  ///< Then the mask's sums come first.
  std::array<std::int64_t, expr::kMaxTensors> first_sums{};
  std::int64_t sum_count = 0;
  ExactSums sums{};
  std::size_t sum_bytes = 0;
  std::int64_t padded_rows = 0;
  float* shifts = nullptr;
  float* means = nullptr;
  kernels::Instruction* room = nullptr;
  std::size_t bytes = 0;
};

/// The launches of one call.
class Launches {
 public:
  Launches(const AttentionCall& call, const Placement& placed, bool packed, std::span<const jit::Kernel> kernels,
           Stream stream)
      : call_(call),
        wanted_(*call.gradients),
        placed_(placed),
        kernels_(kernels),
        stream_(stream),
        params_(common_params(call, packed)) {
    kernels::BackwardParams& backward = params_.call.backward;
    backward.shifts = placed.shifts;
    backward.means = placed.means;
    backward.padded_rows = placed.padded_rows;
    backward.grad_mask = device_grid(wanted_.mask);
    std::int64_t step = 1;
    for (int axis = 3; placed.sums_mask && axis >= 0; --axis) {
      const std::int64_t size = wanted_.mask->shape.at(axis);
      backward.grad_mask.strides[axis] = size > 1 ? std::exchange(step, step * size) : 0;
    }
    params_.shared_keys = call.k.batch() == 1 && !call.kv_offsets;
    params_.key_parts = static_cast<int>(parts_of(wanted_.k.has_value(), call.k.columns()));
    params_.sums = placed.sums;
    params_.sums_mask = placed.sums_mask;
  }

  void run(const Programs& programs) {
    programs.upload(call_, placed_.first_sums, placed_.room, params_, kernels_[upload], stream_);
    kernels::RowParams rows = row_params(call_, params_.call, true);
    rows.sums = placed_.sums.totals;
    rows.sum_vectors = placed_.sum_bytes / kernels::kVectorBytes;
    if (rows.heads * placed_.padded_rows > 0 || rows.sum_vectors > 0) {
      PassLauncher(kernels_[prepare_rows], {}, stream_).over_rows(rows);
    }
    if (wanted_.sinks && rows.heads > 0) PassLauncher(kernels_[sink_gradients], {}, stream_).over_heads(rows);
    walk(true, params_.key_parts + parts_of(wanted_.v.has_value(), call_.v.columns()));
    walk_queries();
  }

 private:
  void walk(bool keys_outside, std::int64_t parts) {
    const std::int64_t slots = keys_outside && params_.shared_keys ? divide_up(call_.k.rows(), kEdge)
                                                                   : slots_of(call_, {kEdge, kEdge, keys_outside});
    const unsigned blocks = blocks_of({keys_outside ? call_.k.heads() : call_.q.heads(), slots, parts});
    if (blocks == 0) return;
    params_.keys_outside = keys_outside;
    params_.slots = static_cast<int>(slots);
    params_.parts = static_cast<int>(parts);
    kernels_[differentiate].launch({{blocks, 1, 1}, kThreads, kernels::simt::shared_bytes(kManyRows)}, &params_,
                                   stream_);
  }

  /// The blocks that sum grad_q also give the mask and the captured tensors their gradients.
  void walk_queries() {
    if (wanted_.mask && !placed_.sums_mask) write_sums({}, *wanted_.mask, false);
    if (placed_.sum_count > 0) {
      params_.training = Training::measure;
      const kernels::Grid grad_q = std::exchange(params_.call.backward.grad_q, {});
      walk(false, 1);
      params_.call.backward.grad_q = grad_q;
    }
    const bool trains = wanted_.mask || placed_.sum_count > 0;
    params_.training = trains ? Training::add : Training::none;
    walk(false, std::max<std::int64_t>(parts_of(wanted_.q.has_value(), call_.q.columns()), trains ? 1 : 0));

    if (placed_.sums_mask) write_sums(placed_.sums, *wanted_.mask, false);
    for (std::size_t slot = 0; call_.score_mod != nullptr && slot < call_.score_mod->tensors().size(); ++slot) {
      const expr::Array& array = call_.score_mod->tensors()[slot];
      if (array.gradient == nullptr) continue;
      write_sums(placed_.sums_from(placed_.first_sums.at(slot)),
                 {array.gradient, DType::fp32, {1, 1, 1, count_of(array)}, {0, 0, 0, 1}}, true);
    }
  }

  void write_sums(const ExactSums& sums, const HeadGrid& to, bool adds) const {
    constexpr std::int64_t kMostBlocks = 1 << 16;
    if (to.empty()) return;
    const auto& [batch, heads, rows, columns] = to.shape;
    const kernels::simt::SettleParams params{
        sums, device_grid(to), {batch, heads, rows, columns}, count_of(to.shape), adds};
    const unsigned blocks = blocks_of({std::min(divide_up(params.count, kThreads), kMostBlocks)});
    kernels_[settle].launch({{blocks, 1, 1}, kThreads}, &params, stream_);
  }

  const AttentionCall& call_;
  const AttentionGradients& wanted_;
  const Placement& placed_;
  std::span<const jit::Kernel> kernels_;
  Stream stream_;
  Params params_;
};

double estimate(const AttentionProblem& problem, const Programs& programs, const Device& device) {
  const GradientLayouts& wanted = *problem.gradients;
  const std::int64_t both = problem.head_size + problem.value_size;
  PairWork work{};
  const auto add = [&](bool present, std::int64_t dots, std::int64_t columns) {
    const std::int64_t parts = parts_of(present, columns);
    work.products += present ? static_cast<double>((parts * dots) + round_up(columns, kEdge)) : 0;
    work.scorings += static_cast<double>(parts);
  };
  add(wanted.q.has_value(), both, problem.head_size);
  add(wanted.k.has_value(), both, problem.head_size);
  add(wanted.v.has_value(), problem.head_size, problem.value_size);
  add(wanted.mask || wanted.captured, both, 1);
  const auto tiles = static_cast<double>(2 * problem.batch * problem.kv_heads * divide_up(problem.kv_length, kEdge));
  const std::int64_t queries = std::max<std::int64_t>(problem.q_length, 1);
  const double used = static_cast<double>(queries) / static_cast<double>(round_up(queries, kEdge));
  return estimate_us(problem, programs, device, work, used * std::clamp(tiles / (3.0 * device.sms), 1e-3, 1.0), 3);
}

class SimtBackward final : public AttentionCandidate {
 public:
  SimtBackward(const AttentionProblem& problem, Programs programs, const Device& device)
      : programs_(std::move(programs)),
        packed_(is_packed(problem)),
        summary_(summary_of(problem, fmt::format("{0}x{0} tiles, a pass for each gradient", kEdge),
                            estimate(problem, programs_, device), kManyRows)) {}

  [[nodiscard]] planning::Summary summary() const override { return summary_; }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    return load_entries(
        {"warpfit_differentiate", "warpfit_upload", "warpfit_prepare_rows", "warpfit_sink_gradients", "warpfit_settle"},
        ordinal);
  }

  [[nodiscard]] std::size_t workspace_bytes(const AttentionCall& call) const override {
    return Placement(call, programs_, nullptr).bytes;
  }

  void launch(const AttentionCall& call, std::span<const jit::Kernel> kernels, void* workspace,
              Stream stream) const override {
    const Placement placed(call, programs_, workspace);
    Launches(call, placed, packed_, kernels, stream).run(programs_);
  }

 private:
  Programs programs_;
  bool packed_;
  planning::Summary summary_;
};

}  // namespace

CandidatePointer backward_candidate(const AttentionProblem& problem, const Programs& programs, const Device& device) {
  return std::make_shared<SimtBackward>(problem, programs, device);
}

}  // namespace warpfit::ops::simt
