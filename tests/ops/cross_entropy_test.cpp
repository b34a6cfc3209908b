// The CPU has one lane to a row, so here threads stand in for a GPU's crew and add in FP32, as it does.
#include "kernels/built_in/cross_entropy.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <barrier>
#include <cmath>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

namespace warpfit::testing {
namespace {

class ThreadCrew {
 public:
  using Sum = float;

  ThreadCrew(std::vector<float>& shares, std::barrier<>& all, std::size_t lane)
      : shares_(&shares), all_(&all), lane_(lane) {}

  float add(float value) {
    return reduce(value, [](float first, float second) { return first + second; });
  }
  float largest(float value) {
    return reduce(value, [](float first, float second) { return std::max(first, second); });
  }

 private:
  float reduce(float value, float (*combine)(float, float)) {
    shares_->at(lane_) = value;
    all_->arrive_and_wait();
    const float result = std::accumulate(shares_->begin() + 1, shares_->end(), shares_->front(), combine);
    all_->arrive_and_wait();
    return result;
  }

  std::vector<float>* shares_;
  std::barrier<>* all_;
  std::size_t lane_;
};

void expect_right_in_a_crew(std::vector<float> logits, int label, kernels::u32 lanes) {
  std::vector<float> slopes(logits.size(), NAN);
  std::vector<float> statistics(2);
  float loss = NAN;
  kernels::CrossEntropyParams params{.logits = {logits.data(), 0, 1, kernels::Type::fp32, 0},
                                     .grad_logits = {slopes.data(), 0, 1, kernels::Type::fp32, 0},
                                     .labels = {&label, 0, 0, 0},
                                     .losses = {&loss, 0, 0, 0},
                                     .statistics = {statistics.data(), 0, 1, 0},
                                     .ignored_label = -100,
                                     .rows = 1,
                                     .columns = static_cast<kernels::u32>(logits.size()),
                                     .team_size = static_cast<int>(lanes),
                                     .wide_labels = false};
  std::vector<float> shares(lanes);
  std::barrier<> all(lanes);
  std::vector<std::jthread> threads;
  threads.reserve(lanes);
  for (kernels::u32 lane = 0; lane < lanes; ++lane) {
    threads.emplace_back([&, lane] {
      ThreadCrew crew(shares, all, lane);
      kernels::LossRow(params, 0, {lane, lanes}).measure(crew);
    });
  }
  threads.clear();

  double total = 0;
  for (const double logit : logits) total += std::exp(logit);
  EXPECT_NEAR(loss, std::log(total) - logits.at(label), 2e-7 * (1 + loss));

  float one = 1;
  params.losses.data = &one;
  for (kernels::u32 lane = 0; lane < lanes; ++lane) kernels::LossRow(params, 0, {lane, lanes}).differentiate();
  for (int column = 0; column < std::ssize(logits); ++column) {
    const double expected = (std::exp(double{logits[column]}) / total) - (column == label ? 1 : 0);
    ASSERT_NEAR(slopes[column], expected, 2e-7) << column << " of " << logits.size();
  }
}

TEST(CrossEntropy, ACrewAgreesWithFloat64) {
  std::mt19937 random(0);
  std::normal_distribution<float> normal(0, 3);
  for (const auto& [columns, lanes] : {std::pair{1, 1U}, {3, 4U}, {70, 2U}, {1553, 64U}, {50257, 128U}}) {
    std::vector<float> logits(columns);
    std::ranges::generate(logits, [&] { return normal(random); });
    expect_right_in_a_crew(logits, columns - 1, lanes);
    // So confident that no other lane's share would change the sum alone.
    logits.front() = 28;
    expect_right_in_a_crew(logits, 0, lanes);
  }
}

}  // namespace
}  // namespace warpfit::testing
