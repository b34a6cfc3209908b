// The words in which the loss and the rotation refuse a dtype or a shape.
#include "support/families.hpp"

namespace warpfit::testing {
namespace {

struct Refusals : ::testing::Test {
  Tensor in_slot(int slot, std::initializer_list<std::int64_t> shape, DType dtype = DType::fp32) {
    return Tensor::contiguous(memory.at(slot).data(), dtype, shape);
  }

  std::array<std::array<std::int64_t, 32>, 5> memory{};
};

TEST_F(Refusals, OfTheLossNameTheArgument) {
  const CrossEntropyArgs valid{.logits = in_slot(0, {3, 5}),
                               .labels = in_slot(1, {3}, DType::int64),
                               .losses = in_slot(2, {3}),
                               .statistics = in_slot(3, {3, 2})};
  const auto refuses = [&](Tensor CrossEntropyArgs::* field, Tensor tensor, ErrorKind kind, std::string_view text) {
    CrossEntropyArgs args = valid;
    args.*field = tensor;
    return fails_with(kind, text, [&] { cross_entropy(args); });
  };
  cross_entropy(valid);
  EXPECT_TRUE(refuses(&CrossEntropyArgs::logits, in_slot(0, {3, 5}, DType::int32), ErrorKind::bad_type,
                      "logits has dtype int32; expected fp16, bf16 or fp32"));
  EXPECT_TRUE(refuses(&CrossEntropyArgs::logits, in_slot(0, {3, 0}), ErrorKind::bad_value,
                      "logits has shape [3, 0]; expected [rows, classes] with a class or more"));
  EXPECT_TRUE(refuses(&CrossEntropyArgs::labels, in_slot(1, {3}), ErrorKind::bad_type,
                      "labels has dtype fp32; expected int32 or int64"));
  EXPECT_TRUE(refuses(&CrossEntropyArgs::labels, in_slot(1, {4}, DType::int32), ErrorKind::bad_value,
                      "labels has shape [4]; expected [3]"));
  EXPECT_TRUE(refuses(&CrossEntropyArgs::losses, in_slot(2, {3}, DType::fp16), ErrorKind::bad_type,
                      "losses has dtype fp16; expected fp32"));
}

TEST_F(Refusals, OfTheRotationNameTheArgument) {
  const Tensor x = in_slot(0, {3, 2, 4});
  RotaryArgs args{.x = x, .out = x, .cos = in_slot(1, {3, 2}), .sin = in_slot(2, {3, 2})};
  const auto refuses = [&](std::string_view text) {
    return fails_with(ErrorKind::bad_type, text, [&] { rotary(args); });
  };
  rotary(args);
  args.k = args.k_out = in_slot(3, {3, 1, 4}, DType::bf16);
  EXPECT_TRUE(refuses("k has dtype bf16; expected that of x, fp32"));
  args.k = args.k_out = std::nullopt;
  args.positions = in_slot(3, {3});
  EXPECT_TRUE(refuses("positions has dtype fp32; expected int32 or int64"));
  args.positions.reset();
  args.sin.dtype = DType::fp16;
  EXPECT_TRUE(refuses("sin has dtype fp16; expected that of cos, fp32"));
  args.sin.dtype = DType::fp32;
  args.out = in_slot(4, {3, 2, 4}, DType::fp16);
  EXPECT_TRUE(refuses("out has dtype fp16; expected that of x, fp32"));
}

}  // namespace
}  // namespace warpfit::testing
