#include "ops/quantize/work.hpp"

#include "warpfit/error.hpp"

namespace warpfit::ops {
namespace {

void list_fields(WorkFields& fields, QuantizeProblem& problem) {
  fields.rows("rows", problem.rows);
  fields.size("columns", problem.columns, 0);
  fields.layout("plain", problem.plain);
  fields.layout("quantized", problem.quantized);
}

Job read_job(WorkFields& fields, decltype(&quantize_request) request) {
  QuantizeProblem problem;
  list_fields(fields, problem);
  if (!problem.quantized.quantized()) throw Error(ErrorKind::bad_value, "quantized.scaling is none; expected scales");
  // The kernels do not depend on the row count.
  return [=](const Device& device, const Toolchain& toolchain, Sizes /*sizes*/) {
    return std::vector{request(problem, device, toolchain)};
  };
}

}  // namespace

std::string quantize_work(const QuantizeProblem& problem) {
  return WorkFields::written("quantize", problem, list_fields);
}
std::string dequantize_work(const QuantizeProblem& problem) {
  return WorkFields::written("dequantize", problem, list_fields);
}

Job read_quantize_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) {
  return read_job(fields, quantize_request);
}

Job read_dequantize_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) {
  return read_job(fields, dequantize_request);
}

}  // namespace warpfit::ops
