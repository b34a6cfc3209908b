#include "ops/linear/sample_groups.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "ops/tensor.hpp"

namespace warpfit::ops {
namespace {

using kernels::kSegmentRows;
using Span = SampleGroups::Span;

std::int64_t extent_of(const LinearProblem& problem) {
  return problem.grouping == Grouping::depth ? problem.k : problem.m;
}

std::vector<std::int64_t> sizes_of(Random& random, const LinearProblem& problem, bool uneven) {
  constexpr std::array<std::int64_t, 4> kShares{261, 0, 3, 13};
  constexpr std::int64_t kMostDraws = 1 << 16;
  const std::int64_t extent = extent_of(problem);
  std::vector<std::int64_t> sizes(problem.groups);
  if (uneven) {
    const std::int64_t whole = std::reduce(kShares.begin(), kShares.end());
    for (std::size_t i = 0; i < std::min(sizes.size(), kShares.size()); ++i) sizes[i] = extent * kShares[i] / whole;
    return sizes;
  }
  const std::int64_t total = problem.grouping == Grouping::depth ? extent : std::llround(likely_rows(problem));
  const std::int64_t step = divide_up(total, kMostDraws);
  for (std::int64_t given = 0; given < total; given += step) {
    std::int64_t& size = sizes[random.below(problem.groups)];
    size = std::min(size + std::min(step, total - given), extent);
  }
  return sizes;
}

std::vector<Span> spans_of(Random& random, const LinearProblem& problem, bool uneven) {
  std::vector<Span> spans;
  if (problem.grouping == Grouping::segments) {
    const std::int64_t segments = divide_up(problem.m, kSegmentRows);
    for (std::int64_t i = 0; i < segments; ++i) {
      const std::int64_t group = ((i * problem.groups) + random.below(problem.groups)) / segments;
      if (!uneven || i != 1) spans.push_back({group, i * kSegmentRows, std::min((i + 1) * kSegmentRows, problem.m)});
    }
    return spans;
  }
  for (const std::int64_t size : sizes_of(random, problem, uneven)) {
    const std::int64_t first = spans.empty() || problem.grouping == Grouping::counts ? 0 : spans.back().end;
    spans.push_back({std::ssize(spans), first, first + size});
  }
  return spans;
}

void write_bounds(Grouping grouping, const std::vector<Span>& spans, std::span<int> bounds) {
  for (const auto& [group, first, end] : spans) {
    if (grouping == Grouping::segments) {
      std::ranges::fill(bounds.subspan(first, end - first), static_cast<int>(group));
    } else {
      bounds[group] = static_cast<int>(end);
    }
  }
}

}  // namespace

SampleGroups::SampleGroups(SampleMemory& memory, Random& random, const LinearProblem& problem, int turns, bool uneven) {
  if (problem.grouping == Grouping::none) {
    spans_ = {{0, 0, problem.m}};
    return;
  }
  length_ = problem.grouping == Grouping::segments ? problem.m : problem.groups;
  const std::span<std::byte> block = memory.allocate(length_ * turns * sizeof(int));
  std::vector<int> bounds(length_ * turns, -1);
  for (int turn = turns - 1; turn >= 0; --turn) {
    spans_ = spans_of(random, problem, uneven);
    write_bounds(problem.grouping, spans_, std::span(bounds).subspan(turn * length_, length_));
  }
  memory.fill(block, std::as_bytes(std::span(bounds)));
  params_ = {reinterpret_cast<const int*>(block.data()), 1, static_cast<int>(problem.groups), problem.grouping};
  if (problem.grouping != Grouping::depth)
    std::erase_if(spans_, [](const Span& span) { return span.first == span.end; });
}

kernels::GroupParams SampleGroups::params(int turn) const {
  kernels::GroupParams params = params_;
  params.bounds += turn * length_;
  return params;
}

}  // namespace warpfit::ops
