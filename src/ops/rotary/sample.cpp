#include <algorithm>

#include "ops/rotary/problem.hpp"
#include "ops/row_slices.hpp"
#include "ops/sample/call_sample.hpp"
#include "ops/sample/lines.hpp"

namespace warpfit::ops {
namespace {

constexpr std::int64_t kCheckedHeads = 64;

/// Heads from `first` on of a matrix that has `all` of them for each token.
Tensor heads_in(const Matrix& matrix, std::int64_t all, std::int64_t first, std::int64_t count, int device) {
  return {static_cast<std::byte*>(matrix.data) + (first * matrix.row_stride * size_of(matrix.dtype)),
          matrix.dtype,
          device,
          3,
          {matrix.rows / all, count, matrix.columns},
          {all * matrix.row_stride, matrix.row_stride, matrix.column_stride}};
}

class RotarySample {
 public:
  RotarySample(SampleMemory& memory, const RotaryProblem& problem)
      : problem_(problem),
        x_(input(memory, problem.values, problem.tokens * problem.heads, problem.head_size)),
        cos_(input(memory, problem.angles, problem.tokens, problem.pairs)),
        sin_(input(memory, problem.angles, problem.tokens, problem.pairs)),
        out_(memory, place(problem.values, problem.tokens * problem.heads, problem.head_size)),
        checked_(spread(random_, problem.tokens * problem.heads, kCheckedHeads)) {
    const int device = memory.ordinal();
    const std::int64_t k_heads = problem.heads / 3;
    const std::int64_t q_heads = problem.heads - k_heads;
    RotaryArgs args{.x = heads_in(x_.matrix(), problem.heads, 0, q_heads, device),
                    .out = heads_in(out_.matrix(), problem.heads, 0, q_heads, device),
                    .cos = tensor_of(cos_.matrix(), device),
                    .sin = tensor_of(sin_.matrix(), device),
                    .interleaved = problem.interleaved,
                    .k = heads_in(x_.matrix(), problem.heads, q_heads, k_heads, device),
                    .k_out = heads_in(out_.matrix(), problem.heads, q_heads, k_heads, device)};
    if (problem.indexed) {
      positions_.resize(std::min(problem.tokens, kPatternPeriod));
      // Some lie outside the tables.
      for (std::int64_t& position : positions_) position = random_.below(problem.tokens + 4) - 2;
      const std::span<std::byte> block = memory.allocate(problem.tokens * sizeof(std::int64_t));
      memory.fill(block, std::as_bytes(std::span(positions_)));
      args.positions = Tensor::contiguous(block.data(), DType::int64, {problem.tokens}, device);
    }
    call_ = call_of(args);
  }

  [[nodiscard]] static int turns() { return 1; }
  [[nodiscard]] const RotaryCall& call(int /*turn*/) const { return call_; }
  void clear_outputs() const { out_.fill_with_nan(); }

  [[nodiscard]] std::optional<std::string> fault() const {
    for (const std::int64_t row : checked_) {
      std::int64_t position = row / problem_.heads;
      if (problem_.indexed)
        position = std::clamp<std::int64_t>(positions_[position % kPatternPeriod], 0, problem_.tokens - 1);
      Line head = line_of(x_, row);
      for (std::int64_t pair = 0; pair < problem_.pairs; ++pair) {
        double& first = head[problem_.interleaved ? 2 * pair : pair];
        double& second = head[problem_.interleaved ? (2 * pair) + 1 : problem_.pairs + pair];
        const double cos = cos_.at(position, pair);
        const double sin = sin_.at(position, pair);
        std::tie(first, second) = std::pair{(first * cos) - (second * sin), (second * cos) + (first * sin)};
      }
      if (auto fault = line_fault("out", out_, row, head, 1)) return fault;
    }
    return std::nullopt;
  }

 private:
  SampleInput input(SampleMemory& memory, const Layout& layout, std::int64_t rows, std::int64_t columns) {
    return {memory, place(layout, rows, columns), [this] { return random_.between(-1, 1); }};
  }

  RotaryProblem problem_;
  Random random_;
  SampleInput x_;
  SampleInput cos_;
  SampleInput sin_;
  SampleOutput out_;
  std::vector<std::int64_t> checked_;
  std::vector<std::int64_t> positions_;
  RotaryCall call_;
};

}  // namespace

std::unique_ptr<planning::Sample> rotary_sample(const RotaryProblem& problem, planning::SampleSize size, int ordinal,
                                                Stream stream) {
  RotaryProblem sized = problem;
  if (size == planning::SampleSize::probe) {
    sized.tokens = 9;
    sized.heads = 7;
    sized.pairs = probe_size(problem.pairs, kScaleBlock);
    sized.head_size = (2 * sized.pairs) + probe_size(problem.head_size - (2 * problem.pairs), kScaleBlock);
  }
  return std::make_unique<CallSample<RotaryCall, RotarySample>>(ordinal, stream, sized);
}

}  // namespace warpfit::ops
