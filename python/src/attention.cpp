// The arguments are the named tuples of warpfit/_attention_operator.py.
#include "warpfit/attention.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>

#include "attention_plans.hpp"
#include "bindings.hpp"
#include "ops/attention/describe.hpp"
#include "views.hpp"

namespace warpfit::python {
namespace {

using Size = std::optional<std::int64_t>;

template <class T>
T field(nb::handle tuple, const char* name) {
  return nb::cast<T>(tuple.attr(name));
}

std::optional<Tensor> input(Inputs& inputs, nb::handle tuple, const char* name, Kinds kinds = Kinds::floats) {
  const nb::object tensor = tuple.attr(name);
  return tensor.is_none() ? std::nullopt : std::optional{inputs.read_strided(tensor, name, kinds)};
}

std::optional<Tensor> output(nb::handle tuple, const char* name) { return optional_view_of(tuple.attr(name), name); }

std::optional<expr::Function> function_of(nb::handle function) {
  return function.is_none() ? std::nullopt : std::optional{nb::cast<const expr::Function&>(function)};
}

AttentionArgs args_of(Inputs& inputs, nb::handle results, nb::handle tensors, nb::handle settings, nb::handle score_mod,
                      nb::handle mask_mod) {
  const auto floats = [&](const char* name) { return input(inputs, tensors, name); };
  const auto any = [&](const char* name) { return input(inputs, tensors, name, Kinds::all); };
  return {.q = floats("q").value(),
          .k = floats("k").value(),
          .v = floats("v").value(),
          .out = output(results, "out").value(),
          .lse = output(results, "lse"),
          .max_scores = field<bool>(settings, "max_scores") ? output(results, "max_scores") : std::nullopt,
          .options = {.scale = field<std::optional<double>>(settings, "scale"),
                      .causal = field<bool>(settings, "causal"),
                      .alignment = field<bool>(settings, "top_left") ? Alignment::top_left : Alignment::bottom_right,
                      .window = {field<Size>(settings, "left"), field<Size>(settings, "right")},
                      .softcap = field<std::optional<double>>(settings, "softcap"),
                      .alibi_slopes = floats("alibi_slopes"),
                      .sinks = floats("sinks"),
                      .mask = any("mask"),
                      .score_mod = function_of(score_mod),
                      .mask_mod = function_of(mask_mod),
                      .dropout = {.probability = field<float>(settings, "dropout_p"), .state = any("dropout_state")},
                      .sequences = {.q_offsets = any("q_offsets"),
                                    .kv_offsets = any("kv_offsets"),
                                    .kv_lengths = any("kv_lengths"),
                                    .page_table = any("page_table"),
                                    .longest_q = field<Size>(settings, "longest_q"),
                                    .longest_kv = field<Size>(settings, "longest_kv")},
                      .q_descale = floats("q_descale"),
                      .k_descale = floats("k_descale"),
                      .v_descale = floats("v_descale")}};
}

void attention_into(nb::handle results, nb::handle tensors, nb::handle settings, nb::handle score_mod,
                    nb::handle mask_mod) {
  Inputs inputs;
  const AttentionArgs args = args_of(inputs, results, tensors, settings, score_mod, mask_mod);
  launch_attention(args);
}

void attention_backward_into(nb::handle gradients, nb::handle grad_out, nb::handle grad_lse, nb::handle results,
                             nb::handle tensors, nb::handle settings, nb::handle score_mod, nb::handle mask_mod) {
  Inputs inputs;
  const AttentionGradArgs args{
      .forward = args_of(inputs, results, tensors, settings, score_mod, mask_mod),
      .grad_out = inputs.read_strided(grad_out, "grad_out"),
      .grad_lse = grad_lse.is_none() ? std::nullopt : std::optional{inputs.read_strided(grad_lse, "grad_lse")},
      .grad_q = optional_view_of(gradients[0], "grad_q"),
      .grad_k = optional_view_of(gradients[1], "grad_k"),
      .grad_v = optional_view_of(gradients[2], "grad_v"),
      .grad_sinks = optional_view_of(gradients[3], "grad_sinks"),
      .grad_mask = optional_view_of(gradients[4], "grad_mask")};
  launch_attention(args);
}

/// The JSON, and the problem in words.
std::pair<std::string, std::string> explain_attention(const std::array<std::int64_t, 6>& sizes, std::string_view dtype,
                                                      bool causal, Size left, Size right, bool backward,
                                                      const std::vector<std::string>& gpus,
                                                      const std::optional<std::string>& nvrtc,
                                                      const std::optional<std::string>& driver) {
  const auto& [batch, heads, kv_heads, seq, kv_seq, head_dim] = sizes;
  const ops::AttentionShape shape{
      batch,  heads,         kv_heads, seq, kv_seq, head_dim, ops::attention_dtype_named(dtype),
      causal, {left, right}, backward};
  return {ops::explain(shape, {gpus, nvrtc, driver}).json(), ops::in_words(shape)};
}

}  // namespace

void bind_attention(nb::module_& module) {
  const auto maybe = nb::arg().none();
  const nb::arg given;
  module.def("attention_into", attention_into, given, given, given, maybe, maybe);
  module.def("explain_attention", explain_attention, given, given, given, maybe, maybe, given, given, maybe, maybe,
             WithoutGil());
  module.def("attention_backward_into", attention_backward_into, given, given, maybe, given, given, given, maybe,
             maybe);
}

}  // namespace warpfit::python
