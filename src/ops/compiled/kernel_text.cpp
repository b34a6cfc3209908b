#include "ops/compiled/kernel_text.hpp"

#include <fmt/format.h>

#include "warpfit/tensor.hpp"

namespace warpfit::ops {

std::string literal(kernels::Type type) { return fmt::format("Type::{}", name_of(static_cast<DType>(type))); }

std::string literal(kernels::Activation activation) {
  return fmt::format("Activation({})", static_cast<int>(activation));
}

kernels::Features features_of(FeatureSet features) {
  return {.load_matrix = features.has(Feature::load_matrix),
          .bf16_tensor_cores = features.has(Feature::bf16_tensor_cores),
          .async_copy = features.has(Feature::async_copy),
          .fp8_convert = features.has(Feature::fp8_convert),
          .fp8_mma = features.has(Feature::fp8_mma),
          .dependent_launch = features.has(Feature::dependent_launch)};
}

std::string literal(const kernels::Features& f) {
  return fmt::format(
      "Features{{.load_matrix = {}, .bf16_tensor_cores = {}, .async_copy = {}, .fp8_convert = {}, .fp8_mma = {}, "
      ".dependent_launch = {}}}",
      f.load_matrix, f.bf16_tensor_cores, f.async_copy, f.fp8_convert, f.fp8_mma, f.dependent_launch);
}

std::string mma_instruction(const kernels::Features& features, kernels::Type type) {
  if (!features.load_matrix) return "mma.sync.aligned.m8n8k4";
  return fmt::format("mma.sync.aligned.m16n8k{}", features.bf16_tensor_cores ? 32 / bytes_of(type) : 8);
}

std::vector<std::string> with_wait_if_dependent(std::vector<std::string> instructions, FeatureSet features) {
  if (features.has(Feature::dependent_launch)) instructions.emplace_back("griddepcontrol.wait");
  return instructions;
}

jit::Source source_of(const Instantiation& instantiation) {
  return {
      .entry = instantiation.entry,
      .text = fmt::format(R"(#include "{}"
using namespace warpfit::kernels;
{}
extern "C" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ {} params) {{
  {}::run(params);
}}
)",
                          instantiation.header, instantiation.definitions, instantiation.threads,
                          instantiation.blocks_per_sm, instantiation.entry, instantiation.params, instantiation.kernel),
      .instructions = instantiation.instructions};
}

std::string define_wgmma(const WgmmaShape& shape, std::string_view name) {
  const bool fp8 = shape.input == kernels::Type::e4m3;
  const int sums = shape.width / 2;
  std::string registers;
  std::string outputs;
  for (int i = 0; i < sums; ++i) {
    registers += fmt::format("{}%{}", i == 0 ? "" : ", ", i);
    outputs += fmt::format(R"({}"+f"(d[{}]))", i == 0 ? "" : ", ", i);
  }
  // Operands after the sums: b, accumulate, then a.
  const int a = sums + 2;
  std::string transposes;
  if (!fp8 && !shape.left_in_registers) transposes += fmt::format(", {:d}", shape.left_transposed);
  if (!fp8) transposes += fmt::format(", {:d}", shape.right_transposed);

  return fmt::format(
      R"cuda(struct {name} {{
  __device__ __forceinline__ static void run(float (&d)[{sums}], {a_parameter}, u64 b, bool accumulate) {{
    asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{flag}, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n{width}k{depth}.f32.{type}.{type} "
                 "{{{registers}}}, {a_operand}, %{sums}, p, 1, 1{transposes}; }}"
                 : {outputs}
                 : "l"(b), "r"(static_cast<int>(accumulate)), {a_inputs});
  }}
}};
)cuda",
      fmt::arg("name", name), fmt::arg("sums", sums), fmt::arg("flag", sums + 1), fmt::arg("width", shape.width),
      fmt::arg("depth", fp8 ? 32 : 16),
      fmt::arg("type", shape.input == kernels::Type::fp16 ? "f16" : name_of(static_cast<DType>(shape.input))),
      fmt::arg("registers", registers), fmt::arg("outputs", outputs), fmt::arg("transposes", transposes),
      fmt::arg("a_parameter", shape.left_in_registers ? "const u32 (&a)[4]" : "u64 a"),
      fmt::arg("a_operand", shape.left_in_registers ? fmt::format("{{%{}, %{}, %{}, %{}}}", a, a + 1, a + 2, a + 3)
                                                    : fmt::format("%{}", a)),
      fmt::arg("a_inputs", shape.left_in_registers ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))"));
}

}  // namespace warpfit::ops
