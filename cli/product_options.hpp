#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <string>

#include "cli/size_option.hpp"
#include "ops/linear/describe.hpp"
#include "ops/moe/describe.hpp"

// The options of the SHAPE of linear, grouped-linear and moe.
namespace warpfit::cli {

template <class ProductShape>
void add_types_and_epilogue(CLI::App& command, ProductShape& shape) {
  const auto add_name = [&](const std::string& option, auto& value, auto named, const std::string& description) {
    command.add_option(option, description)
        ->each([&value, named](const std::string& name) { value = named(name); })
        ->type_name("NAME");
  };
  add_name("--dtype", shape.dtype, ops::dtype_named, "bf16 (the default), fp16 or fp32");
  add_name("--format", shape.format, ops::format_named,
           "Of the weight: fp8 (in 128x128 blocks), mxfp8, mxfp4 or nvfp4");
  add_name("--activation", shape.activation, ops::activation_named,
           "gelu, gelu_tanh, silu, relu or, with a gate, clamped_swiglu");
  command.add_flag("--bias", shape.bias, "Add a bias");
  command.add_flag_function(
      "--quantize-input,!--no-quantize-input", [&shape](std::int64_t count) { shape.quantize_input = count > 0; },
      "Round x to the weight's format, or do not; the default follows the chip and the rows");
}

inline void add_product(CLI::App& command, ops::LinearShape& shape, const std::string& rows) {
  add_size(command, "m", shape.m, rows)->required();
  add_size(command, "n", shape.n, "Rows of the weight")->required();
  add_size(command, "k", shape.k, "Columns of both")->required();
  add_types_and_epilogue(command, shape);
  command.add_flag("--gated", shape.gated, "activation(first half) x second half");
}

inline void add_linear_shape(CLI::App& command, ops::LinearShape& shape) {
  add_product(command, shape, "Rows of x");
  command.add_flag("--residual", shape.residual, "Add a residual");
}

inline void add_grouped_shape(CLI::App& command, ops::GroupedShape& shape) {
  add_size(command, "groups", shape.groups, "Matrices of the weight")->required();
  add_product(command, shape.product, "Rows of all groups together, or with --masked the most of each");
  command.add_flag("--masked", shape.masked, "x is [G, M, K] with counts, not [M, K] with offsets");
  add_size(command, "expected-rows", shape.expected_rows, "Of a group, on average");
  command.add_flag("--interleaved", shape.interleaved, "The gate is the weight's even rows");
}

inline void add_moe_shape(CLI::App& command, ops::MoeShape& shape) {
  add_size(command, "tokens", shape.tokens, "Rows of x; the default is 16");
  add_size(command, "experts", shape.experts, "The default is 128");
  add_size(command, "top-k", shape.top_k, "Experts of each token; the default is 8");
  add_size(command, "hidden", shape.hidden, "Columns of x; the default is 2048");
  add_size(command, "intermediate", shape.intermediate, "Columns between an expert's products; the default is 768");
  add_types_and_epilogue(command, shape);
  command.add_flag("--interleaved", shape.interleaved, "The gate is the even rows of gate_up");
}

}  // namespace warpfit::cli
