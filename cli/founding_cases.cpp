#include "cli/founding_cases.hpp"

#include <cstdint>

namespace warpfit::cli {
namespace {

FoundingCase new_chip() {
  return {.name = "New chip",
          .summary = "FP8 block-scale linear on capability 10.7, which is newer than the compiler",
          .shapes = {{.m = 12, .n = 1024, .k = 512, .format = Format::fp8},
                     {.m = 1, .n = 2048, .k = 7168, .format = Format::fp8},
                     {.m = 128, .n = 2048, .k = 7168, .format = Format::fp8}},
          .machines = {.gpus = {"10.7"}, .nvrtc = "13.0"}};
}

FoundingCase small_gpu() {
  constexpr std::int64_t kTokens = 512;
  constexpr std::int64_t kHidden = 768;
  constexpr std::int64_t kIntermediate = 1152;
  constexpr DType kType = DType::fp16;
  return {.name = "Small GPU",
          .summary = "ModernBERT-base's four GEMMs, for one who asks whether an A10 would beat a T4",
          .shapes = {{.m = kTokens, .n = 3 * kHidden, .k = kHidden, .dtype = kType},
                     {.m = kTokens, .n = kHidden, .k = kHidden, .dtype = kType, .residual = true},
                     {.m = kTokens,
                      .n = 2 * kIntermediate,
                      .k = kHidden,
                      .dtype = kType,
                      .activation = Activation::gelu,
                      .gated = true},
                     {.m = kTokens, .n = kHidden, .k = kIntermediate, .dtype = kType, .residual = true}},
          .machines = {.gpus = {"T4", "A10"}}};
}

FoundingCase bad_build() {
  return {.name = "Bad build",
          .summary = "FP8 linear on Ada, and the prebuilt image that takes over when the compiler's cannot be used",
          .shapes = {{.m = 128, .n = 1024, .k = 1024, .format = Format::fp8, .quantize_input = true}},
          .machines = {.gpus = {"L4"}, .nvrtc = "none"}};
}

}  // namespace

std::vector<FoundingCase> founding_cases() { return {new_chip(), small_gpu(), bad_build()}; }

}  // namespace warpfit::cli
