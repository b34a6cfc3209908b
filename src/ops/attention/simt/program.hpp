#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/attention/simt/interpreter.hpp"
#include "warpfit/expr.hpp"

namespace warpfit::ops::simt {

/// What a program finds.
enum class Goal : std::uint8_t { mask, score, score_and_slope, captured_gradients };

/// A score or mask function as instructions for kernels/attention/simt/interpreter.hpp.
class Program {
 public:
  Program(const expr::Structure& structure, Goal goal);

  /// It can run only if that is at most `kernels::kRegisters`.
  [[nodiscard]] int registers() const { return registers_; }
  [[nodiscard]] std::size_t size() const { return lines_.size(); }

  /// Appends the instructions, with the tensors and scalars of `function`, which has the program's structure. Each
  /// tensor's gradient starts at its entry of `first_sums`, which is negative if it has none.
  void append_to(std::vector<kernels::Instruction>& instructions, const expr::Function& function,
                 std::span<const std::int64_t> first_sums = {}) const;

  /// Where an instruction's `bits` come from.
  enum class Source : std::uint8_t { itself, scalar, size, stride, address, first_sum };

  struct Line {
    kernels::Instruction instruction;
    Source source = Source::itself;
    int slot = 0;
    int axis = 0;
  };

 private:
  std::vector<Line> lines_;
  int registers_ = 0;
};

}  // namespace warpfit::ops::simt
