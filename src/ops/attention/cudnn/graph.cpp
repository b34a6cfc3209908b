#include "ops/attention/cudnn/graph.hpp"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "warpfit/error.hpp"

namespace warpfit::ops::cudnn {
namespace {

constexpr std::int64_t kAlignment = 16;
constexpr int kMostEngines = 16;
constexpr int kConstantSlot = -1;

template <class Descriptors>
std::vector<void*> raw(const Descriptors& descriptors) {
  std::vector<void*> pointers;
  std::ranges::transform(descriptors, std::back_inserter(pointers), &Descriptor::get);
  return pointers;
}

}  // namespace

Form Form::dense(const Axes& shape, Constant type) {
  return {shape, {shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1}, type};
}

Form Form::transposed() const {
  return {{shape[0], shape[1], shape[3], shape[2]}, {strides[0], strides[1], strides[3], strides[2]}, type};
}

Value Graph::tensor(const Form& form, Storage storage) {
  const std::int64_t id = next_id_++;
  if (storage != Storage::none) ids_.push_back(id);
  return {form, kept(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
                    .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
                    .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, form.type)
                    .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, std::span<const std::int64_t>(form.shape))
                    .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, std::span<const std::int64_t>(form.strides))
                    .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, kAlignment)
                    .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, storage == Storage::none)
                    .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, storage == Storage::host)
                    .finalize()};
}

Value Graph::argument(int slot, const Form& form) {
  slots_.push_back(slot);
  return tensor(form, Storage::device);
}

Value Graph::scalar(int slot) {
  slots_.push_back(slot);
  return tensor({}, Storage::host);
}

Value Graph::constant(std::uint32_t bits, Constant type) {
  slots_.push_back(kConstantSlot);
  constants_.push_back(bits);
  return tensor({.type = type}, Storage::host);
}

Value Graph::constant(float value) { return constant(std::bit_cast<std::uint32_t>(value), CUDNN_DATA_FLOAT); }

Value Graph::constant(std::int32_t value) { return constant(std::bit_cast<std::uint32_t>(value), CUDNN_DATA_INT32); }

Value Graph::temporary(const Form& form) { return tensor(form, Storage::none); }

Value Graph::pointwise(Constant mode, std::initializer_list<Value> operands, const Value& to, Constant precision,
                       std::optional<std::int64_t> axis) {
  Descriptor& function = kept(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
                             .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
                             .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision);
  if (axis) function.set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, *axis);
  Descriptor& step = operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR)
                         .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function.finalize())
                         .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, to.descriptor);
  constexpr std::array kPorts{CUDNN_ATTR_OPERATION_POINTWISE_XDESC, CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                              CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  for (std::size_t port = 0; const Value& operand : operands) step.set(kPorts.at(port++), operand.descriptor);
  step.finalize();
  return to;
}

Value Graph::pointwise(Constant mode, std::initializer_list<Value> operands, Constant type) {
  return pointwise(mode, operands, temporary(operands.begin()->form.as(type)), type);
}

Value Graph::indices(const Value& like, std::int64_t axis, Constant type) {
  return pointwise(CUDNN_POINTWISE_GEN_INDEX, {like}, temporary(like.form.as(type)), CUDNN_DATA_FLOAT, axis);
}

Value Graph::product(const Value& a, const Value& b, const Value& to) {
  operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, to.descriptor)
      .set(CUDNN_ATTR_OPERATION_MATMUL_DESC,
           kept(CUDNN_BACKEND_MATMUL_DESCRIPTOR)
               .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
               .finalize())
      .finalize();
  return to;
}

Value Graph::reduce(Constant mode, const Value& from, const Value& to) {
  const Descriptor& function = kept(CUDNN_BACKEND_REDUCTION_DESCRIPTOR)
                                   .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
                                   .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, mode)
                                   .finalize();
  operation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, from.descriptor)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, to.descriptor)
      .finalize();
  return to;
}

Value Graph::transpose(const Value& from, Constant type) {
  Value to = temporary(from.form.transposed().as(type));
  operation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, from.descriptor)
      .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, to.descriptor)
      .finalize();
  return to;
}

void Graph::build(const Session& session, std::size_t workspace_bytes) {
  const std::vector<void*> steps = raw(operations_);
  const Descriptor& graph = kept(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                                .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, std::span(steps))
                                .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, session.handle())
                                .finalize();
  const Descriptor& heuristic = kept(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                    .set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
                                    .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
                                    .finalize();
  std::vector<Descriptor> engines;
  std::generate_n(std::back_inserter(engines), kMostEngines, [&] { return kept(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR); });
  const std::int64_t found = heuristic.read(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, kMostEngines,
                                            static_cast<void*>(raw(engines).data()));
  std::string why = "cuDNN has no engine for this call";
  for (const Descriptor& engine : std::span(engines).first(std::min<std::int64_t>(found, kMostEngines))) {
    try {
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, session.handle())
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, engine)
          .finalize();
      std::int64_t needed = 0;
      plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &needed);
      if (std::cmp_less_equal(needed, workspace_bytes)) {
        plan_ = plan;
        return;
      }
      why = "cuDNN's engines need too large a workspace";
    } catch (const Error& error) {
      why = error.what();
    }
  }
  throw Error(ErrorKind::unsupported, why);
}

void Graph::run(const Session& session, std::span<void* const> arguments, void* workspace, Stream stream) const {
  std::vector<const void*> addresses;
  addresses.reserve(slots_.size());
  for (std::size_t next = 0; const int slot : slots_) {
    addresses.push_back(slot == kConstantSlot ? static_cast<const void*>(&constants_[next++]) : arguments[slot]);
  }
  Descriptor pointers(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pointers.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, std::span(ids_))
      .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, std::span<const void* const>(addresses))
      .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
      .finalize();
  session.execute(plan_.value(), pointers, stream);
}

}  // namespace warpfit::ops::cudnn
