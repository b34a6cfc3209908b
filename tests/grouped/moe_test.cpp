#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstring>
#include <utility>

#include "attention/located.hpp"
#include "grouped/grouped_case.hpp"
#include "support/families.hpp"
#include "support/graph.hpp"

namespace warpfit::testing {
namespace {

struct MoeCase {
  std::int64_t tokens = 9;
  std::int64_t choices = 3;
  std::int64_t experts = 6;
  std::int64_t hidden = 96;
  std::int64_t intermediate = 40;
  DType dtype = usual_dtype();
  DType id_dtype = DType::int32;
  bool strided = false;  ///< x, the routing and the output.
  FormatCase weights{};
  bool quantize_input = false;
  bool like_gpt_oss = false;
};

class MoeTensors {
 public:
  MoeTensors(const MoeCase& spec, int device)
      : spec_(spec),
        placement_{spec.strided ? Arrangement::column_major : Arrangement::dense, spec.strided ? 1 : 0},
        x_({.placement = placement_}, spec.dtype, {spec.tokens, spec.hidden}, device, random_),
        weights_({.placement = placement_}, DType::fp32, {spec.tokens, spec.choices}, device, random_),
        gate_up_(spec.weights, spec.dtype, {spec.experts, 2 * spec.intermediate, spec.hidden}, device, random_),
        down_(spec.weights, spec.dtype, {spec.experts, spec.hidden, spec.intermediate}, device, random_),
        gate_up_bias_({}, spec.dtype, {spec.experts, 2 * spec.intermediate}, device, random_),
        down_bias_({}, DType::fp32, {spec.experts, spec.hidden}, device, random_),
        out_(spec.dtype, {spec.tokens, spec.hidden}, device, placement_),
        ids_(spec.tokens * spec.choices),
        id_memory_(2 * ids_.size() * sizeof(std::int64_t), device) {
    route([&] { return static_cast<std::int64_t>(random_() % spec.experts); });
  }

  void route(const std::function<std::int64_t()>& next_id) {
    std::ranges::generate(ids_, next_id);
    const int size = size_of(spec_.id_dtype);
    Bytes bytes(ids_.size() * id_step() * size, kNanByte);
    for (std::size_t i = 0; i < ids_.size(); ++i) std::memcpy(&bytes[i * id_step() * size], &ids_[i], size);
    id_memory_.write(0, bytes);
    out_.fill_with_nan();
  }

  [[nodiscard]] MoeArgs args() const {
    const auto tensor = [](const FormatOperand& operand) { return std::get<Tensor>(operand.view()); };
    const auto bias = [&](const FormatOperand& it) {
      return spec_.like_gpt_oss ? std::optional{tensor(it)} : std::nullopt;
    };
    return {.x = tensor(x_),
            .expert_ids = {id_memory_.data(),
                           spec_.id_dtype,
                           out_.view().device,
                           2,
                           {spec_.tokens, spec_.choices},
                           {spec_.choices * id_step(), id_step()}},
            .expert_weights = tensor(weights_),
            .gate_up = gate_up_.view(),
            .down = down_.view(),
            .out = out_.view(),
            .activation = activation(),
            .gate_up_bias = bias(gate_up_bias_),
            .down_bias = bias(down_bias_),
            .interleaved = spec_.like_gpt_oss,
            .quantize_input = spec_.quantize_input};
  }

  /// Empty, or where the output is wrong.
  [[nodiscard]] std::string faults(double fp8_error) const {
    Bounded out = exactly(out_.shape(), Values(count_of(out_.shape())));
    for (std::int64_t pair = 0; pair < std::ssize(ids_); ++pair) {
      if (ids_[pair] < 0 || ids_[pair] >= spec_.experts) continue;
      const std::int64_t token = pair / spec_.choices;
      const Bounded result = through(token, ids_[pair], spec_.quantize_input ? fp8_error : 0);
      const double weight = weights_.values()[pair];
      for (std::int64_t i = 0; i < spec_.hidden; ++i) {
        out.values[(token * spec_.hidden) + i] += weight * result.values[i];
        out.errors[(token * spec_.hidden) + i] +=
            std::abs(weight) * (result.errors[i] + (0x1p-20 * std::abs(result.values[i])));
      }
    }
    return faults_in("out", out_, out, std::array{"token", "column"});
  }

  [[nodiscard]] Bytes out_bytes() const { return out_.bytes(); }

 private:
  [[nodiscard]] int id_step() const { return spec_.strided ? 2 : 1; }
  [[nodiscard]] Activation activation() const {
    return spec_.like_gpt_oss ? Activation::clamped_swiglu : Activation::silu;
  }

  [[nodiscard]] Bounded through(std::int64_t token, std::int64_t expert, double fp8_error) const {
    const auto project = [&](Bounded x, const FormatOperand& weight, const FormatOperand& bias, std::int64_t n) {
      if (spec_.quantize_input) x = in_fp8(x);
      const Bounded sums = product(x, rows_from(weight.values(), x.columns, expert * n, n), fp8_error);
      return spec_.like_gpt_oss ? plus(sums, rows_from(bias.values(), n, expert, 1).values) : sums;
    };
    const Bounded sums =
        project(rows_from(x_.values(), spec_.hidden, token, 1), gate_up_, gate_up_bias_, 2 * spec_.intermediate);
    const Bounded hidden =
        finished(sums, {.activation = activation(), .gated = true, .interleaved = spec_.like_gpt_oss});
    return rounded(project(rounded(hidden, spec_.dtype), down_, down_bias_, spec_.hidden), spec_.dtype);
  }

  /// Where a row is not known exactly, neither is the way that it is rounded.
  static Bounded in_fp8(Bounded row) {
    if (row.errors.front() == 0) return exactly({row.columns}, rounded_to(Format::fp8, row.values, row.columns));
    const double amax = std::abs(std::ranges::max(row.values, {}, [](double value) { return std::abs(value); }));
    for (std::int64_t i = 0; i < row.columns; ++i)
      row.errors[i] += ((std::abs(row.values[i]) + row.errors[i]) / 16) + (amax * 0x1p-17);
    return row;
  }

  MoeCase spec_;
  Placement placement_;
  std::mt19937 random_{3};
  FormatOperand x_;
  FormatOperand weights_;
  FormatOperand gate_up_;
  FormatOperand down_;
  FormatOperand gate_up_bias_;
  FormatOperand down_bias_;
  TestTensor out_;
  std::vector<std::int64_t> ids_;
  Memory id_memory_;
};

class Moe : public FamilyTest {
 protected:
  [[nodiscard]] static std::string faults_of(const MoeTensors& tensors) {
    moe(tensors.args());
    return tensors.faults(fp8_error_of(family()));
  }
  [[nodiscard]] static std::string faults_of(const MoeCase& spec) { return faults_of(MoeTensors(spec, device())); }
};

TEST_P(Moe, SumsEachTokensExperts) {
  EXPECT_EQ(faults_of(MoeCase{}), "");
  EXPECT_EQ(calls_of("grouped_linear"), 2);
  EXPECT_EQ(faults_of({.tokens = 1, .choices = 1, .experts = 1}), "");
}

TEST_P(Moe, TakesFp8Weights) { EXPECT_EQ(faults_of({.hidden = 200, .weights = {Format::fp8}}), ""); }

TEST_P(Moe, QuantisesBothInputs) {
  EXPECT_EQ(faults_of({.tokens = 70, .hidden = 200, .weights = {Format::fp8}, .quantize_input = true}), "");
}

TEST_P(Moe, RunsGptOss) { EXPECT_EQ(faults_of({.weights = {Format::mxfp4}, .like_gpt_oss = true}), ""); }

TEST_P(Moe, TakesNvfp4Weights) { EXPECT_EQ(faults_of({.weights = {Format::nvfp4}}), ""); }

TEST_P(Moe, TakesStridedAndRaggedTensors) {
  EXPECT_EQ(faults_of({.hidden = 75, .intermediate = 21, .id_dtype = DType::int64, .strided = true}), "");
}

TEST_P(Moe, SortsManyPairsAmongManyExperts) {
  EXPECT_EQ(faults_of({.tokens = 601, .choices = 8, .experts = 512, .hidden = 16, .intermediate = 8}), "");
}

TEST_P(Moe, TakesALongCallInSlices) {
  EXPECT_EQ(faults_of({.tokens = 131, .choices = 1024, .experts = 3, .hidden = 2, .intermediate = 1}), "");
  EXPECT_EQ(calls_of("grouped_linear"), 4);
}

TEST_P(Moe, IdsOutOfRangeContributeZero) {
  for (const DType id_dtype : {DType::int32, DType::int64}) {
    MoeTensors tensors({.id_dtype = id_dtype}, device());
    // The last of these is 1 in its low half.
    const std::array<std::int64_t, 7> ids{-1, 6, INT_MIN, 2, 5, INT_MAX, id_dtype == DType::int64 ? 0x100000001 : 0};
    tensors.route([&, i = 0]() mutable { return ids.at(i++ % ids.size()); });
    EXPECT_EQ(faults_of(tensors), "");
  }
}

// Up to 32 pairs, a kernel may find its tiles from the ids themselves.
TEST_P(Moe, FewPairsMayShareAnExpertOrHaveNone) {
  for (const std::int64_t tokens : {1, 8}) {
    MoeTensors tensors({.tokens = tokens, .choices = 4, .experts = 40, .hidden = 264}, device());
    for (const auto& [first, count] : {std::pair{0, 40}, {39, 1}, {38, 4}, {-1, 1}}) {
      tensors.route([first, count, i = 0]() mutable { return first + (i++ * 7 % count); });
      EXPECT_EQ(faults_of(tensors), "") << tokens << " tokens, from " << first;
    }
  }
}

TEST_P(Moe, AGraphFollowsTheRoutingAndRepeatsItsBits) {
  MoeTensors tensors({.tokens = 50, .hidden = 64}, device());
  const auto replay = captured(device(), [&](Stream stream) { moe(tensors.args(), stream); });
  // Spread out, all on one expert, and on none.
  for (const auto& [first, count] : {std::pair{0, 6}, {4, 1}, {-1, 1}}) {
    tensors.route([first, count, i = 0]() mutable { return first + (i++ * 7 / 3 % count); });
    replay();
    EXPECT_EQ(tensors.faults(0), "") << first;
    const Bytes bits = tensors.out_bytes();
    replay();
    EXPECT_TRUE(tensors.out_bytes() == bits);
  }
}

INSTANTIATE_TEST_SUITE_P(Family, Moe, ::testing::Values("cpu", "simt", "mma", "wgmma"), family_name);

TEST(MoeArguments, NoChoicesGiveZeros) {
  const MoeTensors tensors({.choices = 0}, kHost);
  moe(tensors.args());
  EXPECT_EQ(tensors.faults(0), "");
}

TEST(MoeArguments, BadOnesAreRefusedByName) {
  const MoeTensors tensors({.like_gpt_oss = true}, kHost);
  const auto refuses = [&](ErrorKind kind, std::string_view text, const std::function<void(MoeArgs&)>& change) {
    MoeArgs args = tensors.args();
    change(args);
    return fails_with(kind, text, [&] { moe(args); });
  };
  using enum ErrorKind;
  EXPECT_TRUE(refuses(bad_type, "expert_ids has dtype fp32", [](MoeArgs& a) { a.expert_ids.dtype = DType::fp32; }));
  EXPECT_TRUE(refuses(bad_value, "expert_weights has shape [9, 2]", [](MoeArgs& a) { a.expert_weights.shape[1] = 2; }));
  EXPECT_TRUE(
      refuses(bad_value, "down has shape [6, 80, 96]; expected [6, 96, 40]", [](MoeArgs& a) { a.down = a.gate_up; }));
  EXPECT_TRUE(refuses(bad_value, "down_bias has shape", [](MoeArgs& a) { a.down_bias = a.gate_up_bias; }));
  EXPECT_TRUE(refuses(bad_value, "out overlaps x", [](MoeArgs& a) { a.out = a.x; }));
}

}  // namespace
}  // namespace warpfit::testing
