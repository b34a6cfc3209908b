#include "ops/attention/sample/inputs.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <utility>

#include "expr/example.hpp"
#include "kernels/built_in/numbers.hpp"
#include "ops/tensor.hpp"
#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

constexpr float kLargestOperand = 2.5F;
constexpr std::int64_t kBlockSize = 128;

/// The first sequence is the longest, and none is under three quarters of it.
std::int64_t length_of(std::int64_t sequence, std::int64_t longest) {
  return longest - sequence * 37 % (longest / 4 + 1);
}

Window window_for(const AttentionProblem& problem) {
  if (problem.window == 0) return {.right = problem.causal ? std::optional<std::int64_t>{0} : std::nullopt};
  if (!problem.causal) return {.left = problem.window / 2};
  return {.left = problem.window, .right = 0};
}

AttentionCall call_with_numbers(const AttentionProblem& problem, const Window& window) {
  const double scale = 1 / std::sqrt(static_cast<double>(problem.head_size));
  return {.sequences = problem.batch,
          .longest_q = problem.q_length,
          .longest_kv = problem.kv_length,
          .scale = problem.score_mod ? std::exp2(std::round(std::log2(scale))) : scale,
          .softcap = problem.softcap ? 4.0 : 0.0,
          .left = std::min(window.left.value_or(kUnbounded), kUnbounded),
          .right = std::min(window.right.value_or(kUnbounded), kUnbounded),
          .block_queries = problem.blocks ? kBlockSize : 0,
          .block_keys = problem.blocks ? kBlockSize : 0,
          .dropout = problem.dropout ? 0.25F : 0.0F,
          .seed = 1};
}

/// Integers climb in small steps, as documents' numbers do. No value is 0 or below, since functions divide by them and
/// take their logarithms.
std::vector<std::byte> captured_element(expr::Element element, std::int64_t index, Random& random) {
  using expr::Element;
  const auto bytes_of = [](auto value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    return std::vector(bytes.begin(), bytes.end());
  };
  const std::int64_t integer = 1 + index / 97 % 8;
  const float real = static_cast<float>(1 + random.below(8)) / 16;
  switch (element) {
    case Element::boolean:
      return bytes_of(random.below(4) != 0);
    case Element::uint8:
    case Element::int8:
      return bytes_of(static_cast<std::int8_t>(integer));
    case Element::int16:
      return bytes_of(static_cast<std::int16_t>(integer));
    case Element::int32:
      return bytes_of(static_cast<std::int32_t>(integer));
    case Element::int64:
      return bytes_of(integer);
    case Element::fp16:
      return bytes_of(static_cast<std::uint16_t>(kernels::to_fp16(real)));
    case Element::bf16:
      return bytes_of(static_cast<std::uint16_t>(kernels::to_bf16(real)));
    case Element::fp32:
      return bytes_of(real);
    default:
      return bytes_of(double{real});
  }
}

/// Gives it a dense shape and says how many elements that has. Indices are clamped, so any shape is safe.
std::int64_t shape_captured(expr::Array& array) {
  constexpr std::array<std::int64_t, expr::kMaxIndices + 1> kSides{1, 701, 101, 23, 11, 5, 3};
  std::int64_t count = 1;
  for (int axis = array.rank - 1; axis >= 0; --axis) {
    array.strides.at(axis) = count;
    count *= array.shape.at(axis) = kSides.at(array.rank);
  }
  return count;
}

}  // namespace

AttentionInputs::AttentionInputs(SampleMemory& memory, const AttentionProblem& problem,
                                 const std::optional<Window>& window, bool rotates_keys)
    : tested(call_with_numbers(problem, window.value_or(window_for(problem)))),
      reference(tested),
      problem_(problem),
      maker_(memory) {
  tested.device = memory.ordinal();
  add_operands(memory, rotates_keys);
  add_options();
  const bool trains = problem.gradients && problem.gradients->captured;
  if (problem.score_mod) add_function(*problem.score_mod, &AttentionCall::score_mod, trains);
  if (problem.mask_mod) add_function(*problem.mask_mod, &AttentionCall::mask_mod, false);
}

Draw AttentionInputs::draw(float low, float high) {
  if (!is_exact()) return [this, low, high] { return random_.between(low, high); };
  const float step = std::exp2(std::floor(std::log2((high - low) / 8)));
  return [this, low, high, step] { return step * std::round(random_.between(low, high) / step); };
}

TwinGrids AttentionInputs::between(const Layout& layout, const GridShape& shape, float low, float high) {
  return maker_.drawn(layout, shape, draw(low, high));
}

TwinGrids AttentionInputs::integers(const GridShape& shape, const std::vector<std::int32_t>& values) {
  return maker_.repeating(gapless(DType::int32), shape, std::as_bytes(std::span(values)));
}

std::int64_t AttentionInputs::pack(std::optional<HeadGrid> AttentionCall::* offsets, std::int64_t longest) {
  std::vector<std::int32_t> starts{0};
  for (std::int64_t sequence = 0; sequence < problem_.batch; ++sequence) {
    starts.push_back(static_cast<std::int32_t>(starts.back() + length_of(sequence, longest)));
  }
  set(offsets, integers({problem_.batch + 1, 1, 1, 1}, starts));
  return starts.back();
}

void AttentionInputs::add_operands(SampleMemory& memory, bool rotates_keys) {
  const AttentionProblem& p = problem_;
  if (p.batch * std::max(p.q_length, p.kv_length) > kLargestSize / 8) {
    throw Error(ErrorKind::runtime, "its made-up tensors would have more than 2^28 rows");
  }
  GridShape queries{p.batch, p.heads, p.q_length, p.head_size};
  GridShape keys{p.gradients && p.gradients->shared_keys ? 1 : p.batch, p.kv_heads, p.kv_length, p.head_size};
  if (p.packed) queries = {1, p.heads, pack(&AttentionCall::q_offsets, p.q_length), p.head_size};
  if (p.packed && keys[0] == p.batch) {
    keys = {1, p.kv_heads, pack(&AttentionCall::kv_offsets, p.kv_length), p.head_size};
  }
  if (p.kv_lengths) {
    std::vector<std::int32_t> lengths(p.batch);
    for (std::int64_t i = 0; i < p.batch; ++i) lengths[i] = static_cast<std::int32_t>(length_of(i, p.kv_length));
    set(&AttentionCall::kv_lengths, integers({p.batch, 1, 1, 1}, lengths));
  }
  if (p.page_size > 0) {
    const std::int64_t pages = divide_up(p.kv_length, p.page_size);
    std::vector<std::int32_t> table(p.batch * pages);
    std::iota(table.begin(), table.end(), 0);
    for (std::int64_t i = std::ssize(table); i > 1; --i) std::swap(table[i - 1], table[random_.below(i)]);
    set(&AttentionCall::page_table, integers({p.batch, pages, 1, 1}, table));
    keys = {p.batch * pages, p.kv_heads, p.page_size, p.head_size};
  }

  set(&AttentionCall::q, between(p.q, queries, -kLargestOperand, kLargestOperand));
  if (rotates_keys) turns_ = memory.copies_that_overflow_l2(static_cast<std::size_t>(std::min(bytes_of(p), 0x1p40)));
  const TwinGrids k = maker_.drawn(p.k, keys, draw(-kLargestOperand, kLargestOperand), turns_);
  keys[3] = p.value_size;
  const TwinGrids v = maker_.drawn(p.v, keys, draw(-1, 1), turns_);
  set(&AttentionCall::k, k);
  set(&AttentionCall::v, v);
  copy_bytes_ = {k.copy_bytes, v.copy_bytes};
}

void AttentionInputs::add_options() {
  const AttentionProblem& p = problem_;
  const Layout floats = gapless(DType::fp32);
  const GridShape heads{1, p.heads, 1, 1};
  if (p.alibi) set(&AttentionCall::alibi_slopes, between(floats, heads, 0, 0.125F));
  if (p.sinks) set(&AttentionCall::sinks, between(floats, heads, 2, 8));
  const GridShape kv_heads{p.batch, p.kv_heads, 1, 1};
  if (p.q.dtype == DType::e4m3) set(&AttentionCall::q_descale, between(floats, kv_heads, 0.5F, 1.25F));
  if (p.k.dtype == DType::e4m3) {
    set(&AttentionCall::k_descale, between(floats, kv_heads, 0.5F, 1.25F));
    set(&AttentionCall::v_descale, between(floats, kv_heads, 0.5F, 1.25F));
  }

  const GridShape pairs{1, 1, tested.q.rows(), tested.kv_capacity()};
  if (p.mask == MaskKind::additive) set(&AttentionCall::mask, between(gapless(p.mask_dtype), pairs, -2, 2));
  if (p.mask == MaskKind::boolean) {
    set(&AttentionCall::mask,
        maker_.drawn(gapless(DType::boolean), pairs, [this] { return random_.below(4) == 0 ? 0.0F : 1.0F; }));
  }
  if (p.blocks) {
    using enum Coverage;
    constexpr std::array kCycle{partial, full, empty, partial, partial, full, empty};
    const GridShape blocks{1, 1, divide_up(pairs[2], kBlockSize), divide_up(pairs[3], kBlockSize)};
    set(&AttentionCall::blocks, maker_.repeating(gapless(DType::boolean), blocks, std::as_bytes(std::span(kCycle))));
  }
}

void AttentionInputs::add_function(const expr::Structure& structure, const expr::Function* AttentionCall::* member,
                                   bool trains) {
  std::vector<expr::Array> on_device = expr::example_tensors(structure);
  std::vector<expr::Array> on_host;
  for (expr::Array& array : on_device) {
    const std::int64_t count = shape_captured(array);
    std::vector<std::byte> bytes;
    for (std::int64_t index = 0; index < count; ++index) {
      std::ranges::copy(captured_element(array.element, index, random_), std::back_inserter(bytes));
    }
    const TwinGrids values = maker_.repeating(gapless(DType::boolean), {1, 1, 1, std::ssize(bytes)}, bytes);
    on_host.emplace_back(array).data = values.reference.data;
    array.data = values.tested.data;
    array.device = tested.device;
    if (trains && array.element >= expr::Element::fp16) {
      const TwinGrids sums = maker_.drawn(gapless(DType::fp32), {1, 1, 1, count}, [] { return 0.0F; });
      array.gradient = static_cast<float*>(sums.tested.data);
    }
  }
  const auto bind = [&](std::vector<expr::Array> tensors) {
    return functions_.emplace_back(std::make_unique<expr::Function>(expr::example_of(structure, std::move(tensors))))
        .get();
  };
  tested.*member = bind(std::move(on_device));
  reference.*member = bind(std::move(on_host));
}

void AttentionInputs::turn_keys(AttentionCall& call, int turn) const {
  call.k.data = tested.k.address(0) + turn * copy_bytes_[0];
  call.v.data = tested.v.address(0) + turn * copy_bytes_[1];
}

}  // namespace warpfit::ops
