#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/attention/simt/params.hpp"
#include "ops/arena.hpp"
#include "ops/attention/families.hpp"
#include "ops/attention/simt/program.hpp"

// What the simt family's two directions share.
namespace warpfit::ops::simt {

using kernels::simt::kBlockColumns;
using kernels::simt::kEdge;
using kernels::simt::kThreads;
using kernels::simt::Params;

/// A problem's functions, for the interpreter.
class Programs {
 public:
  explicit Programs(const AttentionProblem& problem);

  /// The most that any of them needs.
  [[nodiscard]] int registers() const;
  /// How many instructions all hold, which is also about how many a pair runs.
  [[nodiscard]] std::int64_t size() const;

  [[nodiscard]] kernels::Instruction* take_room(Arena& arena) const;
  /// Sends the call's instructions to `room`, and points `params` at them. `first_sums` is for `Program::append_to`.
  void upload(const AttentionCall& call, std::span<const std::int64_t> first_sums, kernels::Instruction* room,
              Params& params, const jit::Kernel& kernel, Stream stream) const;

 private:
  std::optional<Program> score_;
  std::optional<Program> mask_;
  std::optional<Program> trainer_;
};

/// What a kernel does for each pair of a tile, padding included.
struct PairWork {
  double products;  ///< Multiply-adds.
  double scorings;
};

/// `fill` is the share of the device's time, and of its tiles' pairs, that the problem uses.
[[nodiscard]] double estimate_us(const AttentionProblem& problem, const Programs& programs, const Device& device,
                                 PairWork work, double fill, int launches);
[[nodiscard]] planning::Summary summary_of(const AttentionProblem& problem, std::string config, double estimated_us,
                                           int thread_rows);

[[nodiscard]] std::vector<jit::Kernel> load_entries(std::initializer_list<std::string_view> entries, int ordinal);

[[nodiscard]] bool is_packed(const AttentionProblem& problem);
/// All that both directions set alike, but for the programs.
[[nodiscard]] Params common_params(const AttentionCall& call, bool packed);

/// The product of the counts. Throws an `unsupported` error if a grid cannot hold that.
[[nodiscard]] unsigned blocks_of(std::initializer_list<std::int64_t> counts);

using CandidatePointer = std::shared_ptr<const AttentionCandidate>;
[[nodiscard]] CandidatePointer forward_candidate(const AttentionProblem& problem, const Programs& programs,
                                                 const Device& device, int thread_rows);
[[nodiscard]] CandidatePointer backward_candidate(const AttentionProblem& problem, const Programs& programs,
                                                  const Device& device);

}  // namespace warpfit::ops::simt
