#include <fmt/format.h>

#include <algorithm>

#include "ops/compiled/kernel_text.hpp"
#include "ops/rotary/problem.hpp"
#include "ops/row_families.hpp"
#include "ops/tensor.hpp"
#include "ops/views.hpp"

namespace warpfit::ops {
namespace {

using kernels::kRotaryThreads;
using kernels::u32;

/// Fills in how a token is shared among threads that take `width` pairs each, and returns how many they are.
std::int64_t share_out(kernels::RotaryParams& params, std::int64_t width) {
  params.turning_pieces = static_cast<u32>(divide_up(params.pairs, width));
  params.pieces =
      kernels::Divisor::of(params.turning_pieces + divide_up(params.columns - (2 * params.pairs), 2 * width));
  for (kernels::RotaryPart& part : params.parts) {
    part.slots = static_cast<u32>(divide_up(part.heads, kernels::kHeadsPerSeat));
  }
  params.slots = kernels::Divisor::of(params.parts[0].slots + params.parts[1].slots);
  return std::int64_t{params.pieces.value} * params.slots.value;
}

class RotaryCandidate final : public planning::Candidate<RotaryCall> {
 public:
  RotaryCandidate(const RotaryProblem& problem, const Device& device, RowCode code)
      : problem_(problem),
        code_(code),
        features_(features_for(code, device)),
        estimated_us_(estimated_us(code, device,
                                   2.0 * size_of(problem.values.dtype) * static_cast<double>(problem.tokens) *
                                       static_cast<double>(problem.heads * problem.head_size))) {}

  static std::optional<hardware::Refusal> why_not_vectors(const RotaryProblem& problem) {
    if (has_vectors(problem.values) && has_vectors(problem.angles) && problem.pairs % kVectorColumns == 0 &&
        problem.head_size % kVectorColumns == 0) {
      return std::nullopt;
    }
    return hardware::Refusal{"it takes 16-byte aligned heads of a multiple of 8 values, and rotates a multiple of 16",
                             "none needed"};
  }

  [[nodiscard]] planning::Summary summary() const override {
    return {.config = code_ == RowCode::vectors ? "8 pairs a thread" : "any layout",
            .estimated_us = estimated_us_,
            .threads = code_ == RowCode::host ? 1 : kRotaryThreads,
            .general = code_ == RowCode::vectors};
  }

  [[nodiscard]] std::vector<jit::Source> sources() const override {
    if (code_ != RowCode::vectors) return {};
    return {source_of({.entry = "warpfit_vector_rotary",
                       .header = "kernels/norm/rotary.cuh",
                       .kernel = fmt::format("VectorRotary<{}, RotaryForm{{{}, {}, {}}}>",
                                             literal(features_of(features_)), literal(type_of(problem_.values.dtype)),
                                             literal(type_of(problem_.angles.dtype)), problem_.interleaved),
                       .params = "RotaryParams",
                       .threads = kRotaryThreads,
                       .instructions = with_wait_if_dependent({"st.global.v4"}, features_)})};
  }

  [[nodiscard]] std::vector<jit::Kernel> load_prebuilt(int ordinal) const override {
    if (code_ != RowCode::built_in) return {};
    return {jit::Kernel::built_in("norm", "warpfit_rotary", ordinal)};
  }

  void launch(const RotaryCall& call, std::span<const jit::Kernel> kernels, void* /*workspace*/,
              Stream stream) const override {
    kernels::RotaryParams params = call.params;
    const std::int64_t per_token = share_out(params, code_ == RowCode::vectors ? kVectorColumns : kernels::kQuad);
    const std::int64_t most_tokens = kLargestSize / per_token;
    for (std::int64_t first = 0; first < call.tokens; first += most_tokens) {
      params.first_token = static_cast<u32>(first);
      params.seats = static_cast<u32>(std::min(most_tokens, call.tokens - first) * per_token);
      if (code_ == RowCode::host) {
        for (u32 seat = 0; seat < params.seats; ++seat) {
          kernels::rotate_seat<kernels::QuadAccess>(params, params.form, seat);
        }
        continue;
      }
      kernels.front().launch({.grid = {static_cast<unsigned>(divide_up(params.seats, kRotaryThreads)), 1, 1},
                              .threads = kRotaryThreads,
                              .dependent = is_dependent(code_, features_)},
                             &params, stream);
    }
  }

 private:
  RotaryProblem problem_;
  RowCode code_;
  FeatureSet features_;
  double estimated_us_;
};

}  // namespace

std::vector<planning::Family<RotaryProblem, RotaryCall>> rotary_families() {
  return row_families<RotaryProblem, RotaryCall, RotaryCandidate>();
}

}  // namespace warpfit::ops
