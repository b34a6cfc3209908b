#include "ops/attention/sample/sample.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "expr/graph.hpp"
#include "ops/sample/call_sample.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

constexpr std::int64_t kPieceRows = 32;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Layout kFloats = gapless(DType::fp32);

/// Several roundings of the probabilities, and of the coarsest result.
double tolerance_for(const AttentionProblem& problem) {
  const auto of = [](const std::optional<Layout>& layout) {
    if (!layout || layout->dtype == DType::fp32) return 0x1p-15;
    return layout->dtype == DType::e4m3 ? 0x1p-3 : (layout->dtype == DType::bf16 ? 0x1p-6 : 0x1p-9);
  };
  const double forward = std::max(of(problem.q), of(problem.out));
  if (!problem.gradients) return forward;
  return 2 * std::max({forward, of(problem.gradients->q), of(problem.gradients->k), of(problem.gradients->v)});
}

/// Past the edge of the largest tile each way, with more tiles of keys than a kernel has stages. Candidates may count
/// on the size of a group, and on queries being few.
AttentionProblem probe_of(AttentionProblem problem) {
  const std::int64_t group = probe_size(problem.heads / problem.kv_heads, kScaleBlock);
  const bool decodes = problem.q_length <= 16;
  problem.kv_heads = std::min<std::int64_t>(problem.kv_heads, group > 8 ? 1 : 2);
  problem.heads = group * problem.kv_heads;
  problem.batch = 2;
  if (!decodes) problem.q_length = 277;
  problem.kv_length = decodes ? 1301 : 549;
  if (problem.window > 0) problem.window = 300;
  return problem;
}

/// Whether the terms that a kernel computes in 32 bits fit them with the made-up values too.
bool fits(const std::optional<expr::Structure>& compiled, const std::optional<expr::Structure>& made_up) {
  for (std::size_t term = 0; compiled && made_up && term < compiled->graph().nodes.size(); ++term) {
    if (compiled->is_narrow(term) && !made_up->is_narrow(term)) return false;
  }
  return true;
}

GridShape with_columns(GridShape shape, std::int64_t columns) {
  shape[3] = columns;
  return shape;
}

}  // namespace

AttentionSample::AttentionSample(SampleMemory& memory, const AttentionProblem& problem, Effort effort,
                                 const std::optional<Window>& window)
    : memory_(&memory),
      problem_(problem),
      inputs_(memory, problem, window, effort.rotates_keys),
      tolerance_(tolerance_for(problem)) {
  choose_pieces(problem.gradients ? effort.products / 2 : effort.products);
  if (problem.gradients) {
    set_up_backward();
  } else {
    set_up_forward();
  }
  allow_for_functions();
}

void AttentionSample::choose_pieces(std::int64_t products) {
  const AttentionProblem& p = problem_;
  constexpr std::int64_t kRowsOfReading = 16;  // Reading the keys takes as long as so many queries do.
  const std::int64_t each =
      (std::min(p.q_length, kPieceRows) + kRowsOfReading) * p.kv_length * (p.head_size + p.value_size);
  const std::int64_t in_head = divide_up(p.q_length, kPieceRows);
  Random random;
  for (const std::int64_t place :
       spread(random, p.batch * p.heads * in_head, std::clamp<std::int64_t>(products / each, 2, 48))) {
    const std::int64_t sequence = place / in_head / p.heads;
    const std::int64_t length = cpu::Sequence(inputs_.reference, sequence).queries().count;
    const std::int64_t first = std::min(place % in_head, (length - 1) / kPieceRows) * kPieceRows;
    const cpu::Piece piece{sequence, place / in_head % p.heads, first, std::min(kPieceRows, length - first)};
    if (pieces_.empty() || pieces_.back() != piece) pieces_.push_back(piece);
  }
}

TwinGrids AttentionSample::add_result(std::string_view name, Side side, const Layout& layout, const GridShape& shape,
                                      double least_scale) {
  results_.push_back({name, side, ResultGrid(*memory_, layout, shape), ReferenceGrid(shape), least_scale});
  return {results_.back().tested.grid(), results_.back().reference.grid()};
}

void AttentionSample::set_up_forward() {
  const GridShape queries = inputs_.tested.q.shape;
  inputs_.set(&AttentionCall::out,
              add_result("out", Side::queries, problem_.out, with_columns(queries, problem_.value_size), 0x1p-5));
  inputs_.set(&AttentionCall::lse, add_result("lse", Side::queries, kFloats, with_columns(queries, 1), 1));
  if (problem_.max_scores) {
    inputs_.set(&AttentionCall::max_scores,
                add_result("max_scores", Side::queries, kFloats, with_columns(queries, 1), 1));
  }
  cpu::attend_pieces(inputs_.reference, pieces_);
  timed_ = inputs_.tested;
}

void AttentionSample::add_gradients(const GradientLayouts& layouts) {
  const AttentionCall& call = inputs_.tested;
  const auto add = [&](std::optional<HeadGrid> AttentionGradients::* member, std::string_view name, Side side,
                       const Layout& layout, const HeadGrid& input) {
    const TwinGrids grids = add_result(name, side, layout, input.shape, side == Side::heads ? 4 : 0.5);
    inputs_.tested.gradients.value().*member = grids.tested;
    inputs_.reference.gradients.value().*member = grids.reference;
  };
  if (layouts.q) add(&AttentionGradients::q, "grad_q", Side::queries, *layouts.q, call.q);
  if (layouts.k) add(&AttentionGradients::k, "grad_k", Side::keys, *layouts.k, call.k);
  if (layouts.v) add(&AttentionGradients::v, "grad_v", Side::keys, *layouts.v, call.v);
  if (layouts.sinks && call.sinks) add(&AttentionGradients::sinks, "grad_sinks", Side::heads, kFloats, *call.sinks);
  if (layouts.mask && problem_.mask == MaskKind::additive) {
    add(&AttentionGradients::mask, "grad_mask", Side::queries, kFloats, call.mask.value());
  }
}

void AttentionSample::set_up_backward() {
  const GradientLayouts& layouts = problem_.gradients.value();
  AttentionCall& tested = inputs_.tested;
  AttentionCall& reference = inputs_.reference;
  const GridShape values = with_columns(tested.q.shape, problem_.value_size);
  const GridShape statistics = with_columns(values, 1);
  reference.out = forward_results_.emplace_back(values).grid();
  reference.lse = forward_results_.emplace_back(statistics).grid();
  cpu::attend_pieces(reference, pieces_);

  const TwinGrids grad_out = inputs_.between(layouts.out, values, -1, 1);
  const TwinGrids grad_lse = inputs_.between(kFloats, statistics, -1, 1);
  const auto if_read = [&](const HeadGrid& grid) { return layouts.lse ? std::optional{grid} : std::nullopt; };
  const auto constant = [&](const Layout& layout, const GridShape& shape, float value) {
    return inputs_.maker().drawn(layout, shape, [value] { return value; }).tested;
  };
  reference.gradients = {.out = grad_out.reference, .lse = if_read(grad_lse.reference)};
  const HeadGrid sparse_grad_lse = constant(kFloats, statistics, 0);
  const AttentionGradients& sparse =
      tested.gradients.emplace(AttentionGradients{.out = constant(layouts.out, values, 0),
                                                  .lse = if_read(sparse_grad_lse),
                                                  .deterministic = layouts.deterministic});
  tested.out = inputs_.between(problem_.out, values, -0.5F, 0.5F).tested;
  tested.lse = constant(kFloats, statistics, 1e30F);  // So other queries have no probabilities, whatever their scores.
  for (const cpu::Piece& piece : pieces_) {
    for (const auto& [from, to] :
         {std::pair{reference.out, tested.out}, std::pair{*reference.lse, *tested.lse},
          std::pair{grad_out.reference, sparse.out}, std::pair{grad_lse.reference, sparse_grad_lse}}) {
      inputs_.maker().copy_rows(from, to, first_row_of(piece), piece.count);
    }
  }
  add_gradients(layouts);
  cpu::differentiate_pieces(reference, pieces_);

  // A GPU multiplies zeros with less power, and so at a higher clock.
  timed_ = tested;
  timed_.lse = constant(kFloats, statistics, 2 + std::log(static_cast<float>(problem_.kv_length)));
  timed_.gradients.value().out = grad_out.tested;
}

/// With made-up values a function may overflow, or make scores so large that FP32 blurs them.
void AttentionSample::allow_for_functions() {
  double largest = 0;
  for (const cpu::Piece& piece : pieces_) {
    const auto [batch, head, first] = first_row_of(piece);
    for (std::int64_t row = first; row < first + piece.count; ++row) {
      const double lse = cpu::real_at(inputs_.reference.lse.value(), batch, head, row);
      if (lse != -kInfinity) largest = std::max(largest, std::isnan(lse) ? kInfinity : std::abs(lse));
    }
  }
  const AttentionProblem made_up = problem_of(inputs_.reference);
  const bool is_telling =
      largest < 0x1p16 && fits(problem_.score_mod, made_up.score_mod) && fits(problem_.mask_mod, made_up.mask_mod);
  tolerance_ = is_telling ? tolerance_ + 0x1p-19 * largest : kInfinity;
}

RowPlace AttentionSample::first_row_of(const cpu::Piece& piece) const {
  const std::int64_t first = cpu::Sequence(inputs_.reference, piece.sequence).queries().first;
  return {problem_.packed ? 0 : piece.sequence, piece.head, first + piece.first};
}

AttentionCall AttentionSample::call(int turn) const {
  AttentionCall call = timed_;
  inputs_.turn_keys(call, turn);
  return call;
}

void AttentionSample::clear_outputs() const {
  for (const Result& result : results_) result.tested.fill_with_nan();
}

std::unique_ptr<planning::Sample> attention_sample(const AttentionProblem& problem, planning::SampleSize size,
                                                   int ordinal, Stream stream) {
  constexpr std::int64_t kProducts = std::int64_t{1} << 27;  // About 20 ms.
  AttentionProblem made = problem;
  if (made.heads == 0) made.heads = made.kv_heads = 1;
  const bool full = size == planning::SampleSize::full;
  return std::make_unique<CallSample<AttentionCall, AttentionSample>>(ordinal, stream, full ? made : probe_of(made),
                                                                      AttentionSample::Effort{kProducts, full});
}

}  // namespace warpfit::ops
