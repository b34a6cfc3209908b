#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ops/attention/compiled/params.hpp"
#include "ops/attention/compiled/pass.hpp"
#include "ops/attention/compiled/placement.hpp"
#include "ops/attention/simt/candidate.hpp"

namespace warpfit::ops::simt {
namespace {

/// Keys are split until each SM has about so many blocks, but no part is shorter than `kLeastSplitKeys`.
constexpr std::int64_t kBlocksPerSm = 4;
constexpr std::int64_t kLeastSplitKeys = 256;

/// How many heads of a group share a tile, so that few queries still fill it.
int fold_for(const AttentionProblem& problem, int rows) {
  const std::int64_t group = problem.kv_heads == 0 ? 1 : problem.heads / problem.kv_heads;
  std::int64_t fold = std::max<std::int64_t>(std::min(group, rows / std::max<std::int64_t>(problem.q_length, 1)), 1);
  while (group % fold != 0) --fold;
  return static_cast<int>(fold);
}

class SimtForward final : public AttentionCandidate {
 public:
  SimtForward(const AttentionProblem& problem, Programs programs, const Device& device, int thread_rows)
      : programs_(std::move(programs)),
        thread_rows_(thread_rows),
        fold_(fold_for(problem, rows())),
        parts_(divide_up(problem.value_size, kBlockColumns)),
        sms_(device.sms),
        packed_(is_packed(problem)),
        summary_(
            summary_of(problem, fmt::format("{}x{} tiles", rows(), kEdge), estimate(problem, device), thread_rows)) {}

  [[nodiscard]] planning::Summary summary() const override { return summary_; }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    return load_entries({is_few() ? "warpfit_attend_few" : "warpfit_attend", "warpfit_upload", "warpfit_merge"},
                        ordinal);
  }

  [[nodiscard]] std::size_t workspace_bytes(const AttentionCall& call) const override {
    Arena arena(nullptr);
    std::ignore = programs_.take_room(arena);
    std::ignore = params_in(arena, call);
    return arena.used();
  }

  void launch(const AttentionCall& call, std::span<const jit::Kernel> kernels, void* workspace,
              Stream stream) const override {
    Arena arena(workspace);
    kernels::Instruction* room = programs_.take_room(arena);
    Params params = params_in(arena, call);
    const unsigned blocks = blocks_of({call.q.heads() / fold_, slots(call), params.call.splits, parts_});
    programs_.upload(call, {}, room, params, kernels[1], stream);
    kernels[0].launch({{blocks, 1, 1}, kThreads, summary_.shared_bytes}, &params, stream);
    if (params.call.splits > 1) PassLauncher(kernels[2], {}, stream).merge(params.call, call);
  }

 private:
  [[nodiscard]] bool is_few() const { return thread_rows_ == kernels::simt::kFewRows; }
  [[nodiscard]] int rows() const { return kernels::simt::kRowGroups * thread_rows_; }
  [[nodiscard]] int tile_queries() const { return rows() / fold_; }
  [[nodiscard]] std::int64_t slots(const AttentionCall& call) const { return slots_of(call, {tile_queries(), kEdge}); }

  [[nodiscard]] int splits(std::int64_t tiles, std::int64_t keys) const {
    const std::int64_t wanted = kBlocksPerSm * sms_ / std::max<std::int64_t>(tiles * parts_, 1);
    return static_cast<int>(std::max<std::int64_t>(std::min(wanted, keys / kLeastSplitKeys), 1));
  }

  [[nodiscard]] Params params_in(Arena& arena, const AttentionCall& call) const {
    const int count = splits(call.q.heads() / fold_ * slots(call),
                             std::min(call.longest_kv, call.left + call.right + tile_queries()));
    AttentionCall placed = call;
    if (count > 1) place_partial_results(arena, placed, count);
    Params params = common_params(placed, packed_);
    params.call.splits = count;
    params.slots = static_cast<int>(slots(call));
    params.parts = static_cast<int>(parts_);
    params.fold = fold_;
    return params;
  }

  [[nodiscard]] double estimate(const AttentionProblem& problem, const Device& device) const {
    // Few rows wait for shared memory.
    constexpr double kFewRowsSlowing = 4;
    const std::int64_t queries = std::max<std::int64_t>(problem.q_length, 1);
    const std::int64_t tiles = problem.batch * (problem.heads / fold_) * divide_up(queries, tile_queries());
    const int count = splits(tiles, problem.window > 0 ? problem.window : problem.kv_length);
    const double used =
        static_cast<double>(queries * fold_) / static_cast<double>(divide_up(queries, tile_queries()) * rows());
    const double busy = std::clamp(static_cast<double>(tiles * parts_ * count) / (3.0 * device.sms), 1e-3, 1.0);
    const auto products = static_cast<double>((parts_ * problem.head_size) + round_up(problem.value_size, kEdge));
    return estimate_us(problem, programs_, device,
                       {products * (is_few() ? kFewRowsSlowing : 1), static_cast<double>(parts_)}, used * busy,
                       count > 1 ? 2 : 1);
  }

  Programs programs_;
  int thread_rows_;
  int fold_;
  std::int64_t parts_;
  int sms_;
  bool packed_;
  planning::Summary summary_;
};

}  // namespace

CandidatePointer forward_candidate(const AttentionProblem& problem, const Programs& programs, const Device& device,
                                   int thread_rows) {
  return std::make_shared<SimtForward>(problem, programs, device, thread_rows);
}

}  // namespace warpfit::ops::simt
