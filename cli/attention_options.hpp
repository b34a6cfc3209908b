#pragma once

#include <CLI/CLI.hpp>
#include <cstdint>
#include <optional>
#include <string>

#include "cli/size_option.hpp"
#include "ops/attention/describe.hpp"

namespace warpfit::cli {

/// Adds the options of attention's SHAPE.
inline void add_attention_shape(CLI::App& command, ops::AttentionShape& shape) {
  add_size(command, "batch", shape.batch, "Sequences; the default is 1");
  add_size(command, "heads", shape.heads, "Query heads")->required();
  add_size(command, "kv-heads", shape.kv_heads, "Key and value heads; the default is --heads");
  add_size(command, "seq", shape.seq, "Queries of a sequence")->required();
  add_size(command, "kv-seq", shape.kv_seq, "Keys of a sequence; the default is --seq");
  add_size(command, "head-dim", shape.head_dim, "The size of a head")->required();
  command.add_option("--dtype", "bf16 (the default), fp16, fp32 or fp8")
      ->each([&shape](const std::string& name) { shape.dtype = ops::attention_dtype_named(name); })
      ->type_name("NAME");
  command.add_flag("--causal", shape.causal, "Keep no key after a query's own");
  command
      .add_option("--window", "Keys to keep left and right of a query's own, or one number for both; -1 is no bound")
      ->each([&shape](const std::string& text) {
        const auto side = [&](const std::string& part) {
          const std::int64_t size = size_from(part, "window");
          return size == -1 ? std::nullopt : std::optional{size};
        };
        const std::size_t comma = text.find(',');
        const std::string right = comma == std::string::npos ? text : text.substr(comma + 1);
        if (comma != std::string::npos) check_not_thousands(right, "--window");
        shape.window = {side(text.substr(0, comma)), side(right)};
      })
      ->type_name("L,R");
  command.add_flag("--backward", shape.backward, "The gradients of q, k and v");
}

}  // namespace warpfit::cli
