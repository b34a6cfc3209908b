#include <algorithm>
#include <array>
#include <bit>
#include <optional>
#include <span>

#include "ops/attention/compiled/candidate.hpp"
#include "ops/attention/compiled/params.hpp"
#include "ops/attention/mma/forward.hpp"
#include "ops/compiled/cost.hpp"
#include "ops/compiled/kernel_text.hpp"
#include "ops/tensor.hpp"

// Which configurations of the forward kernel suit a problem and fit a device.
namespace warpfit::ops::mma {
namespace {

using kernels::ForwardConfig;
using kernels::Type;

struct Tile {
  int rows;
  int keys;
  int warp_rows;
  int warp_keys;
  int stages;
};

/// Its first tile that fits is offered.
using Choice = std::span<const Tile>;

// For many queries. Warps of 32 rows read half as much shared memory.
constexpr auto kFourWarps = std::to_array<Tile>({{128, 64, 32, 64, 1}, {128, 32, 32, 32, 1}});
constexpr auto kBuffered = std::to_array<Tile>({{128, 64, 32, 64, 2}, {128, 32, 32, 32, 2}});
constexpr auto kEightWarps = std::to_array<Tile>({{128, 64, 16, 64, 1}, {128, 32, 16, 32, 1}});
constexpr std::array<Choice, 3> kTallChoices{kBuffered, kFourWarps, kEightWarps};

// For few queries, where the aim is to keep enough keys on their way.
constexpr auto kDeep = std::to_array<Tile>({{16, 64, 16, 16, 3}, {16, 128, 16, 32, 3}});
constexpr auto kOneAtom = std::to_array<Tile>({{16, 64, 16, 16, 2},
                                               {16, 128, 16, 32, 2},
                                               {16, 64, 16, 32, 2},
                                               {16, 32, 16, 16, 2},
                                               {16, 64, 16, 16, 1},
                                               {16, 32, 16, 16, 1}});
constexpr auto kTwoAtoms = std::to_array<Tile>({{32, 64, 16, 32, 2}, {32, 64, 16, 32, 1}, {32, 32, 16, 16, 1}});
constexpr auto kFourAtoms = std::to_array<Tile>({{64, 64, 16, 64, 2}, {64, 32, 16, 32, 2}});
constexpr std::array<Choice, 4> kFlatChoices{kDeep, kOneAtom, kTwoAtoms, kFourAtoms};

/// One of these fits any head size on any GPU.
constexpr auto kAnywhere = std::to_array<Tile>(
    {{64, 64, 16, 64, 1}, {64, 32, 16, 32, 1}, {64, 16, 16, 16, 1}, {32, 32, 16, 32, 1}, {32, 16, 16, 16, 1}});

constexpr int kMostRegisters = 255;
constexpr int kWidestSlice = 256;

int rounded(std::int64_t size, int step) { return static_cast<int>(round_up(size, step)); }

/// What a thread holds at the worst moment, and what ptxas was seen to need beside it.
int registers_of(const ForwardConfig& c, const AttentionProblem& p) {
  const kernels::Variant variant = variant_of(p);
  const int spread = c.has.load_matrix ? 1 : 2;
  const int lines = c.warp_rows / 8;
  const int sums = c.warp_rows * (c.width + c.warp_keys) / kernels::kWarp;
  const int held = c.holds_q ? spread * c.warp_rows * c.depth * bytes_of(c.multiplied) / (4 * kernels::kWarp) : 0;
  const int staged_columns = c.stages == 1 ? std::max(c.depth, c.width) : c.depth + c.width;
  const int staged = c.copies_async() ? 0 : c.keys * staged_columns * bytes_of(c.kv) / (4 * c.threads());
  const bool reads_pairs =
      variant.additive_mask || variant.score_mod || (variant.masks() && !variant.mask_bits) || variant.dropout;
  const int addresses = 20 + (6 * lines) + std::min(staged / 2, 12) + (c.paged ? 8 + (staged / 4) : 0);
  const int fragments = (spread * 4 * lines) + (c.has.fp8_mma && c.width > 128 ? 32 : 0);
  // Between the half steps of the second tensor cores, ptxas keeps copies of the widest sums.
  const bool copies_sums =
      c.has.load_matrix && !c.has.bf16_tensor_cores && c.width > 192 && (c.warp_keys > 16 || c.kv != c.multiplied);
  return sums + held + staged + addresses + fragments + (reads_pairs ? 24 : 0) + (copies_sums ? 36 : 0);
}

/// As many as leave ptxas some room. It needs more where blocks find their sequences, or warps join their sums.
int blocks_by_registers(const ForwardConfig& c, const AttentionProblem& p) {
  constexpr int kRegistersPerSm = 65536;
  const kernels::Variant variant = variant_of(p);
  const int room = (c.key_warps() > 1 ? 32 : 0) + (variant.ragged ? 12 : 0) + (variant.modifies() ? 12 : 0) +
                   (c.head_size == 0 ? 12 : 0);
  return kRegistersPerSm / (c.threads() * rounded(std::min(registers_of(c, p) + room, kMostRegisters), 8));
}

/// The most heads of a group that fit the rows, if that saves tiles.
int fold_of(int rows, const AttentionProblem& p) {
  const auto group = static_cast<int>(p.heads / p.kv_heads);
  const auto tiles = [&](int fold) { return count(p.q_length, rows / fold) * group / fold; };
  int best = 1;
  for (int fold = 2; fold <= std::min(group, rows); ++fold) {
    if (group % fold == 0 && tiles(fold) < 0.9 * tiles(best)) best = fold;
  }
  return best;
}

/// All but the tile. A pass decodes E4M3 only where many tiles would each do so again.
ForwardConfig operands_of(const AttentionProblem& p, const Device& device, bool general) {
  constexpr int kRowsWorthAPass = 1024;
  ForwardConfig c{
      .has = features_of(device.features), .q = static_cast<Type>(p.q.dtype), .kv = static_cast<Type>(p.k.dtype)};
  c.has.fp8_mma = c.has.fp8_mma && c.q == Type::e4m3;
  c.multiplied = c.q == Type::e4m3 && !c.has.fp8_mma ? Type::fp16 : c.q;
  c.paged = p.page_size > 0;
  if (!general && !c.paged && p.q_length * (p.heads / p.kv_heads) >= kRowsWorthAPass) c.kv = c.multiplied;
  // What the kernel cannot use stays out of its source, so that more chips share the image.
  c.has.fp8_convert = c.has.fp8_convert && (c.q == Type::e4m3 || c.kv == Type::e4m3);

  const bool rounds = result_dtype(p) == DType::fp16 || c.has.bf16_tensor_cores;
  c.out = needs_partial(p) || !rounds ? Type::fp32 : static_cast<Type>(result_dtype(p));
  const auto padded = [&](std::int64_t size) {
    constexpr int kSmallestGeneral = 64;
    return general ? std::max(kSmallestGeneral, static_cast<int>(std::bit_ceil(static_cast<unsigned>(size))))
                   : rounded(size, c.has.fp8_mma ? 32 : 16);
  };
  c.depth = padded(p.head_size);
  c.width = padded(p.value_size);
  if (!general) {
    const int vector = kernels::kVectorBytes / std::min(bytes_of(c.q), bytes_of(c.kv));
    c.head_size = rounded(p.head_size, vector);
    c.value_size = rounded(p.value_size, vector);
    c.page_size = static_cast<int>(p.page_size);
  }
  return c;
}

std::optional<ForwardKernel> fitted(ForwardConfig c, const Tile& tile, bool general, const AttentionProblem& p,
                                    const Device& device) {
  // Only few rows leave the registers for two tiles on their way.
  const int most_held_stages = tile.warp_keys < tile.keys ? 2 : 1;
  if ((tile.stages > most_held_stages && !c.copies_async()) || (c.has.fp8_mma && tile.warp_keys % 32 != 0)) return {};
  c.rows = tile.rows;
  c.keys = tile.keys;
  c.warp_rows = tile.warp_rows;
  c.warp_keys = tile.warp_keys;
  c.stages = tile.stages;
  c.fold = general ? 1 : fold_of(c.rows, p);
  for (const bool holds_q : {true, false}) {
    c.holds_q = holds_q;
    if (registers_of(c, p) > kMostRegisters || c.shared_bytes() > device.shared_bytes_per_block) continue;
    return ForwardKernel{.config = c,
                         .blocks_per_sm = resident_blocks(blocks_by_registers(c, p), c.shared_bytes(), device),
                         .general = general};
  }
  return {};
}

/// Each slice of V repeats the scores, so V is cut only as far as it must be.
std::optional<ForwardKernel> first_fit(Choice choice, bool general, const AttentionProblem& p, const Device& device,
                                       int widest = kWidestSlice) {
  ForwardConfig c = operands_of(p, device, general);
  if (c.width > widest) c.width = rounded(divide_up(c.width, divide_up(c.width, widest)), 32);
  for (const Tile& tile : choice) {
    if (const auto kernel = fitted(c, tile, general, p, device)) return kernel;
  }
  return {};
}

std::optional<ForwardKernel> any_fit(bool general, const AttentionProblem& p, const Device& device) {
  const auto kernel = first_fit(kAnywhere, general, p, device);
  return kernel ? kernel : first_fit(kAnywhere, general, p, device, kWidestSlice / 2);
}

}  // namespace

std::vector<ForwardKernel> forward_kernels(const AttentionProblem& problem, const Device& device) {
  std::vector<ForwardKernel> kernels;
  const auto add = [&](std::optional<ForwardKernel> kernel) {
    if (!kernel) return;
    kernels.push_back(*kernel);
    kernel->splits_keys = true;
    kernel->config.out = Type::fp32;
    if (!kernel->general && splits_of(*kernel, sizes_of(problem), problem, device.sms) > 1) kernels.push_back(*kernel);
  };
  const std::int64_t rows = problem.q_length * (problem.heads / problem.kv_heads);
  for (const Choice choice : kTallChoices) {
    if (rows > choice.front().rows / 2) add(first_fit(choice, false, problem, device));
  }
  for (const Choice choice : kFlatChoices) {
    const int height = choice.front().rows;
    if (rows <= 4 * std::int64_t{height} && (height == 16 || rows > height / 2))
      add(first_fit(choice, false, problem, device));
  }
  add(any_fit(false, problem, device));
  add(any_fit(true, problem, device));
  return kernels;
}

}  // namespace warpfit::ops::mma
