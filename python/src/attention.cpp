// The arguments are the named tuples of warpfit/_attention_operator.py.
#include "warpfit/attention.hpp"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <span>

#include "bindings.hpp"
#include "expr.hpp"
#include "ops/attention/describe.hpp"
#include "ops/tensor.hpp"
#include "picked_plans.hpp"
#include "views.hpp"
#include "warpfit/error.hpp"

namespace warpfit::python {
namespace {

using Size = std::optional<std::int64_t>;

constexpr std::size_t kDifferentiable = 5;

/// Reads a tuple's fields in order.
class Fields {
 public:
  explicit Fields(const nb::tuple& tuple) : tuple_(tuple) {}

  nb::handle next() { return PyTuple_GetItem(tuple_.ptr(), at_++); }
  /// Throws `nb::cast_error` for what is not plainly a `T`.
  template <class T>
  T value() {
    const nb::handle field = next();
    return nb::cast<T>(field, PyLong_CheckExact(field.ptr()) != 0);
  }

 private:
  const nb::tuple& tuple_;
  Py_ssize_t at_ = 0;
};

/// All but the results.
AttentionArgs args_of(Inputs& inputs, const nb::tuple& tensors, const nb::tuple& settings, Functions functions) {
  Fields tensor(tensors);
  const auto input = [&](const char* name, Kinds kinds = Kinds::floats) {
    const nb::handle given = tensor.next();
    return given.is_none() ? std::nullopt : std::optional{inputs.read_strided(given, name, kinds)};
  };
  AttentionArgs args{.q = inputs.read_strided(tensor.next(), "q"),
                     .k = inputs.read_strided(tensor.next(), "k"),
                     .v = inputs.read_strided(tensor.next(), "v")};
  AttentionOptions& options = args.options;
  options.sinks = input("sinks");
  options.mask = input("mask", Kinds::all);
  options.alibi_slopes = input("alibi_slopes");
  options.dropout.state = input("dropout_state", Kinds::all);
  options.sequences = {input("q_offsets", Kinds::all), input("kv_offsets", Kinds::all), input("kv_lengths", Kinds::all),
                       input("page_table", Kinds::all)};
  options.q_descale = input("q_descale");
  options.k_descale = input("k_descale");
  options.v_descale = input("v_descale");

  Fields setting(settings);
  options.scale = setting.value<std::optional<double>>();
  options.causal = setting.value<bool>();
  options.alignment = setting.value<bool>() ? Alignment::top_left : Alignment::bottom_right;
  options.window = {setting.value<Size>(), setting.value<Size>()};
  options.softcap = setting.value<std::optional<double>>();
  options.dropout.probability = static_cast<float>(setting.value<double>());
  options.sequences.longest_q = setting.value<Size>();
  options.sequences.longest_kv = setting.value<Size>();

  options.score_mod = std::move(functions.score_mod);
  options.mask_mod = std::move(functions.mask_mod);
  options.blocks = functions.blocks;
  return args;
}

bool wants_max_scores(const nb::tuple& settings) {
  constexpr int kMaxScores = 9;
  return nb::cast<bool>(settings[kMaxScores]);
}

bool has_tokens_first(const Tensor& q) { return q.strides[1] < q.strides[2]; }

/// Of the shape of `like`. With `tokens_first`, it lies in memory as [B, L, H, D].
nb::object new_heads(const Tensor& like, DType dtype, bool tokens_first) {
  const auto [heads, length, width] = std::tuple(like.shape[1], like.shape[2], like.shape[3]);
  const std::array<std::int64_t, 4> strides{heads * length * width, tokens_first ? width : length * width,
                                            tokens_first ? heads * width : width, 1};
  return Torch::get().empty_strided(std::span(like.shape).first(4), strides, dtype, like.device);
}

void set_results(AttentionArgs& args, nb::handle out, nb::handle lse, nb::handle max_scores) {
  args.out = view_of(out, "out");
  args.lse = optional_view_of(lse, "lse");
  args.max_scores = optional_view_of(max_scores, "max_scores");
}

void attention_into(const nb::tuple& results, const nb::tuple& tensors, const nb::tuple& settings,
                    const nb::tuple& mods) {
  Inputs inputs;
  AttentionArgs args = args_of(inputs, tensors, settings, functions_of(inputs, mods));
  set_results(args, results[0], results[1], wants_max_scores(settings) ? nb::object(results[2]) : nb::none());
  launch_attention(args);
}

/// Empty unless all of a call's tensors are ordinary. Otherwise, whether one of them needs a gradient.
std::optional<bool> needs_gradient(const nb::tuple& tensors, nb::handle captured) {
  const Torch& torch = Torch::get();
  const bool enabled = torch.grad_enabled();
  bool needs = false;
  const auto admits = [&](nb::handle tensor, bool differentiable) {
    if (!torch.is_ordinary_tensor(tensor)) return tensor.is_none();
    needs = needs || (enabled && differentiable && torch.requires_grad(tensor));
    return true;
  };
  for (std::size_t i = 0; const nb::handle tensor : tensors) {
    if (!admits(tensor, i++ < kDifferentiable)) return std::nullopt;
  }
  for (const nb::handle tensor : captured) {
    if (!admits(tensor, true)) return std::nullopt;
  }
  return needs;
}

/// The results, or None if the call needs a cast or a seed.
nb::object attend_now(const nb::tuple& tensors, const nb::tuple& settings, const nb::tuple& mods, bool with_lse,
                      bool may_group) {
  const Torch& torch = Torch::get();
  Inputs inputs;
  AttentionArgs args = args_of(inputs, tensors, settings, functions_of(inputs, mods));
  const Tensor& q = args.q;
  const std::optional<DType> autocast = torch.autocast_dtype(q.device);
  if (q.rank != 4 || args.v.rank != 4 || (!may_group && q.shape[1] != args.v.shape[1]) ||
      (autocast && *autocast != q.dtype && q.dtype != DType::e4m3) ||
      (args.options.dropout.probability != 0 && !args.options.dropout.state)) {
    return nb::none();
  }
  const auto statistic = [&](bool wanted) {
    return wanted ? torch.empty(ops::shape_of(q).first(3), DType::fp32, q.device) : nb::none();
  };
  const nb::object out = new_heads(ops::with_columns(q, args.v.shape[3]),
                                   q.dtype == DType::e4m3 ? DType::bf16 : q.dtype, has_tokens_first(q));
  const nb::object lse = statistic(with_lse);
  const nb::object max_scores = statistic(wants_max_scores(settings));
  set_results(args, out, lse, max_scores);
  launch_attention(args);
  return nb::make_tuple(out, lse, max_scores);
}

/// The usual eager call in one step. Returns None, having done nothing, if it needs a cast, a seed, the dispatcher or
/// an error message. Otherwise it gives the results, and whether they belong in the autograd graph.
nb::object try_attention(const nb::tuple& tensors, const nb::tuple& settings, const nb::tuple& mods, bool with_lse,
                         bool may_group) {
  if (Torch::get().intercepts_operations()) return nb::none();
  const Torch::WithoutModes unobserved;
  const std::optional<bool> trains = needs_gradient(tensors, mods[kCaptured]);
  if (!trains) return nb::none();
  try {
    const nb::object results = attend_now(tensors, settings, mods, with_lse || *trains, may_group);
    return results.is_none() ? results : nb::make_tuple(results, *trains);
  } catch (const nb::cast_error&) {
    return nb::none();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_value && error.kind() != ErrorKind::bad_type) throw;
    return nb::none();
  }
}

/// The gradients that it `needs` of the differentiable tensors, and then of the captured ones. `given` is out, lse and
/// their gradients. Without `tokens_first`, q's own strides decide.
nb::list differentiate_attention(const nb::tuple& given, const nb::tuple& tensors, const nb::tuple& settings,
                                 const nb::tuple& mods, const nb::tuple& needs, std::optional<bool> tokens_first,
                                 bool deterministic) {
  const Torch& torch = Torch::get();
  const auto is_needed = [&](std::size_t index) { return nb::cast<bool>(needs[index]); };
  nb::list of_captured;
  for (std::size_t index = kDifferentiable; const nb::handle tensor : nb::object(mods[kCaptured])) {
    const std::optional<Tensor> like = optional_view_of(is_needed(index++) ? tensor : nb::none(), "a captured tensor");
    of_captured.append(like ? torch.empty(ops::shape_of(*like), DType::fp32, like->device).attr("zero_")()
                            : nb::none());
  }
  Inputs inputs;
  const nb::object grad_lse = given[3];
  AttentionGradArgs args{
      .forward = args_of(inputs, tensors, settings, functions_of(inputs, mods, of_captured)),
      .grad_out = inputs.read_strided(given[2], "grad_out"),
      .grad_lse = grad_lse.is_none() ? std::nullopt : std::optional{inputs.read_strided(grad_lse, "grad_lse")},
      .deterministic = deterministic || torch.deterministic()};
  AttentionArgs& forward = args.forward;
  set_results(forward, given[0], given[1], nb::none());

  nb::list gradients;
  const auto add = [&](const std::optional<Tensor>& like, bool has_heads) {
    nb::object gradient = nb::none();
    if (like && is_needed(gradients.size())) {
      gradient = has_heads ? new_heads(*like, like->dtype, tokens_first.value_or(has_tokens_first(forward.q)))
                           : torch.empty(ops::shape_of(*like), like->dtype, like->device);
    }
    gradients.append(gradient);
    return optional_view_of(gradient, "a gradient");
  };
  args.grad_q = add(forward.q, true);
  args.grad_k = add(forward.k, true);
  args.grad_v = add(forward.v, true);
  args.grad_sinks = add(forward.options.sinks, false);
  args.grad_mask = add(forward.options.mask, false);
  launch_attention(args);
  gradients.extend(of_captured);
  return gradients;
}

std::string explain_attention(const std::array<std::int64_t, 6>& sizes, std::string_view dtype, bool causal, Size left,
                              Size right, bool backward, const std::vector<std::string>& gpus,
                              const std::optional<std::string>& nvrtc, const std::optional<std::string>& driver) {
  const auto& [batch, heads, kv_heads, seq, kv_seq, head_dim] = sizes;
  const ops::AttentionShape shape{
      batch,  heads,         kv_heads, seq, kv_seq, head_dim, ops::attention_dtype_named(dtype),
      causal, {left, right}, backward};
  return ops::explain(shape, {gpus, nvrtc, driver}).json();
}

}  // namespace

void bind_attention(nb::module_& module) {
  const auto maybe = nb::arg().none();
  const nb::arg given;
  module.def("attention_into", attention_into);
  module.def("try_attention", try_attention);
  module.def("explain_attention", explain_attention, given, given, given, maybe, maybe, given, given, maybe, maybe,
             WithoutGil());
  module.def("differentiate_attention", differentiate_attention, given, given, given, given, given, maybe, given);
}

}  // namespace warpfit::python
