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

std::string work_of(std::string_view op, QuantizeProblem problem) {
  WorkFields fields = WorkFields::writing(op);
  list_fields(fields, problem);
  return fields.json();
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

std::string quantize_work(const QuantizeProblem& problem) { return work_of("quantize", problem); }
std::string dequantize_work(const QuantizeProblem& problem) { return work_of("dequantize", problem); }

Job read_quantize_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) {
  return read_job(fields, quantize_request);
}

Job read_dequantize_job(WorkFields& fields, const std::optional<Device>& /*ran_on*/) {
  return read_job(fields, dequantize_request);
}

}  // namespace warpfit::ops
