#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "ops/attention/cudnn/library.hpp"

namespace warpfit::ops::cudnn {

using Axes = std::array<std::int64_t, 4>;

struct Form {
  Axes shape{1, 1, 1, 1};
  Axes strides{1, 1, 1, 1};
  Constant type = CUDNN_DATA_FLOAT;

  [[nodiscard]] static Form dense(const Axes& shape, Constant type = CUDNN_DATA_FLOAT);
  [[nodiscard]] Form transposed() const;
  [[nodiscard]] Form as(Constant other) const { return {shape, strides, other}; }
};

struct Value {
  Form form;
  Descriptor descriptor;
};

/// A graph of cuDNN's operations, and then the engine that runs it. Each operation gives back its result, `to`.
class Graph {
 public:
  /// Its address is element `slot` of those that `run` gets; on the host if it is a `scalar`.
  [[nodiscard]] Value argument(int slot, const Form& form);
  [[nodiscard]] Value scalar(int slot);
  [[nodiscard]] Value constant(float value);
  [[nodiscard]] Value constant(std::int32_t value);
  [[nodiscard]] Value temporary(const Form& form);

  Value pointwise(Constant mode, std::initializer_list<Value> operands, const Value& to,
                  Constant precision = CUDNN_DATA_FLOAT, std::optional<std::int64_t> axis = {});
  /// Into a temporary that is formed as the first operand, but for its type.
  Value pointwise(Constant mode, std::initializer_list<Value> operands, Constant type = CUDNN_DATA_FLOAT);
  Value indices(const Value& like, std::int64_t axis, Constant type);
  Value product(const Value& a, const Value& b, const Value& to);
  Value reduce(Constant mode, const Value& from, const Value& to);
  Value transpose(const Value& from, Constant type);

  /// Takes the first engine that cuDNN's heuristic names and that fits the workspace. This may compile a kernel.
  void build(const Session& session, std::size_t workspace_bytes);
  void run(const Session& session, std::span<void* const> arguments, void* workspace, Stream stream) const;

 private:
  enum class Storage : std::uint8_t { device, host, none };

  Value tensor(const Form& form, Storage storage);
  Value constant(std::uint32_t bits, Constant type);
  Descriptor& operation(Constant kind) { return operations_.emplace_back(kind); }
  /// cuDNN's objects may refer to those that they were made from.
  Descriptor& kept(Constant kind) { return parts_.emplace_back(kind); }

  std::int64_t next_id_ = 1;
  std::deque<Descriptor> parts_;
  std::deque<Descriptor> operations_;
  std::vector<std::int64_t> ids_;  ///< Of the tensors that have an address.
  std::vector<int> slots_;         ///< For each of those; -1 for the next constant.
  std::vector<std::uint32_t> constants_;
  std::optional<Descriptor> plan_;
};

}  // namespace warpfit::ops::cudnn
