#pragma once

#include <cstdint>

#include "jit/kernel.hpp"
#include "kernels/attention/passes/params.hpp"
#include "ops/attention/call.hpp"

// The small kernels of kernels/attention/passes, one at a time.
namespace warpfit::ops {

/// What is compiled into a pass.
struct Pass {
  enum class Kind : std::uint8_t { convert, transpose_values, merge, prepare_rows, finish_queries, sink_gradients };

  Kind kind;
  kernels::Access first{};  ///< These are its template's arguments after the features, where it has such.
  kernels::Access second{};
  int option = 0;
  bool operator==(const Pass&) const = default;
};

[[nodiscard]] jit::Source source_of(const Pass& pass, FeatureSet features);

/// All but what must start at zero. `modifies` is the `Variant`'s.
[[nodiscard]] kernels::RowParams row_params(const AttentionCall& call, const kernels::AttentionParams& params,
                                            bool modifies);

/// A pass's kernel, ready to go on a stream.
class PassLauncher {
 public:
  PassLauncher(const jit::Kernel& kernel, FeatureSet features, Stream stream)
      : kernel_(kernel), dependent_(features.has(Feature::dependent_launch)), stream_(stream) {}

  /// `from` has as many batches and heads as `to`, or several parts for each.
  void convert(const HeadGrid& from, const HeadGrid& to) const;
  void transpose_values(const HeadGrid& from, const HeadGrid& to, const kernels::SequenceParams& sequences) const;
  /// `params` is what the family's kernel was given.
  void merge(const kernels::AttentionParams& params, const AttentionCall& call) const;
  /// For `prepare_rows` and `finish_queries`.
  void over_rows(const kernels::RowParams& params) const;
  void over_heads(const kernels::RowParams& params) const;

 private:
  void launch(std::uint64_t threads, const void* params, int block = kernels::kPassThreads) const;

  jit::Kernel kernel_;
  bool dependent_;
  Stream stream_;
};

}  // namespace warpfit::ops
