#include "ops/attention/cudnn/patterns.hpp"

#include <limits>
#include <utility>

namespace warpfit::ops::cudnn {
namespace {

class Pattern {
 public:
  explicit Pattern(const Signature& signature)
      : signature_(signature),
        pairs_(Form::dense(with_columns(signature.shapes[slot::k][2]))),
        rows_(Form::dense(with_columns(1))),
        q_(argument(slot::q)),
        transposed_k_(graph_.argument(slot::k, form_of(slot::k).transposed())),
        lse_(graph_.argument(slot::lse, rows_)),
        scale_(graph_.scalar(slot::scale)) {}

  Graph forward() && {
    const Value scores = masked(scaled_scores());
    const Value largest = graph_.reduce(CUDNN_REDUCE_TENSOR_MAX, scores, graph_.temporary(rows_));
    const Value weights = apply(CUDNN_POINTWISE_EXP, {apply(CUDNN_POINTWISE_SUB, {scores, largest})});
    const Value sums = graph_.reduce(CUDNN_REDUCE_TENSOR_ADD, weights, graph_.temporary(rows_));
    graph_.pointwise(CUDNN_POINTWISE_ADD, {largest, apply(CUDNN_POINTWISE_LOG, {sums})}, lse_);
    const Value probabilities =
        graph_.pointwise(CUDNN_POINTWISE_DIV, {weights, sums}, graph_.temporary(pairs_.as(signature_.type)));
    graph_.product(probabilities, argument(slot::v), argument(slot::out));
    return std::move(graph_);
  }

  Graph backward() && {
    const Value grad_out = argument(slot::grad_out);
    const Value terms = graph_.pointwise(CUDNN_POINTWISE_MUL, {grad_out, argument(slot::out)},
                                         graph_.temporary(Form::dense(grad_out.form.shape)));
    const Value totals = graph_.reduce(CUDNN_REDUCE_TENSOR_ADD, terms, graph_.temporary(rows_));
    const Value means =
        graph_.pointwise(CUDNN_POINTWISE_MUL, {totals, graph_.constant(1.0F)}, graph_.argument(slot::means, rows_));
    const Value probabilities =
        apply(CUDNN_POINTWISE_EXP, {masked(apply(CUDNN_POINTWISE_SUB, {scaled_scores(), lse_}))});
    add_key_gradient(probabilities, grad_out, slot::grad_v);

    const Value by_probabilities =
        graph_.product(grad_out, graph_.argument(slot::v, form_of(slot::v).transposed()), graph_.temporary(pairs_));
    const Value by_scores =
        apply(CUDNN_POINTWISE_MUL, {apply(CUDNN_POINTWISE_SUB, {by_probabilities, means}), probabilities});
    const Value by_dots = apply(CUDNN_POINTWISE_MUL, {by_scores, scale_});
    add_key_gradient(by_dots, q_, slot::grad_k);
    const Value sums = graph_.product(by_dots, graph_.transpose(transposed_k_, CUDNN_DATA_FLOAT),
                                      graph_.argument(slot::grad_q_sums, Form::dense(q_.form.shape)));
    graph_.pointwise(CUDNN_POINTWISE_IDENTITY, {sums}, argument(slot::grad_q));
    return std::move(graph_);
  }

 private:
  [[nodiscard]] Axes with_columns(std::int64_t columns) const {
    Axes shape = signature_.shapes[slot::q];
    shape[3] = columns;
    return shape;
  }
  [[nodiscard]] Form form_of(slot::Index index) const {
    return {signature_.shapes.at(index), signature_.strides.at(index), signature_.type};
  }
  Value argument(slot::Index index) { return graph_.argument(index, form_of(index)); }
  Value apply(Constant mode, std::initializer_list<Value> operands) { return graph_.pointwise(mode, operands); }

  Value scaled_scores() {
    return apply(CUDNN_POINTWISE_MUL, {graph_.product(q_, transposed_k_, graph_.temporary(pairs_)), scale_});
  }

  Value keep_if(const Value& scores, Constant comparison, const Value& first, const Value& second) {
    const Value kept = graph_.pointwise(comparison, {first, second}, CUDNN_DATA_BOOLEAN);
    return apply(CUDNN_POINTWISE_BINARY_SELECT,
                 {scores, graph_.constant(-std::numeric_limits<float>::infinity()), kept});
  }

  Value masked(Value scores) {
    const auto queries = static_cast<std::int32_t>(pairs_.shape[2]);
    const auto keys = static_cast<std::int32_t>(pairs_.shape[3]);
    if (signature_.right) {
      Value last = graph_.indices(scores, 2, CUDNN_DATA_INT32);
      const Value key = graph_.indices(scores, 3, CUDNN_DATA_INT32);
      const auto move = [&](Constant mode, std::int32_t by) {
        last = graph_.pointwise(mode, {last, graph_.constant(by)}, CUDNN_DATA_INT32);
      };
      if (!signature_.top_left) {
        move(CUDNN_POINTWISE_ADD, keys);
        move(CUDNN_POINTWISE_SUB, queries);
      }
      if (*signature_.right != 0) move(CUDNN_POINTWISE_ADD, *signature_.right);
      scores = keep_if(scores, CUDNN_POINTWISE_CMP_GE, last, key);
    }
    if (signature_.left) {
      const Value query = graph_.indices(scores, 2, CUDNN_DATA_FLOAT);
      const Value key = graph_.indices(scores, 3, CUDNN_DATA_FLOAT);
      const std::int32_t reach = *signature_.left + 1 + (signature_.top_left ? 0 : queries - keys);
      scores = keep_if(scores, CUDNN_POINTWISE_CMP_GT,
                       apply(CUDNN_POINTWISE_ADD, {key, graph_.constant(static_cast<float>(reach))}), query);
    }
    return scores;
  }

  /// pairs^T @ rows, summed over each group of heads.
  void add_key_gradient(const Value& pairs, const Value& rows, slot::Index index) {
    const Value transposed = graph_.transpose(pairs, signature_.type);
    const Value gradient = argument(index);
    Axes ungrouped = gradient.form.shape;
    ungrouped[1] = pairs_.shape[1];
    if (ungrouped == gradient.form.shape) {
      graph_.product(transposed, rows, gradient);
    } else {
      const Value parts = graph_.product(transposed, rows, graph_.temporary(Form::dense(ungrouped, signature_.type)));
      graph_.reduce(CUDNN_REDUCE_TENSOR_ADD, parts, gradient);
    }
  }

  Signature signature_;
  Graph graph_;
  Form pairs_;
  Form rows_;
  Value q_;
  Value transposed_k_;
  Value lse_;
  Value scale_;
};

}  // namespace

Graph attention_graph(const Signature& signature) {
  return signature.backward ? Pattern(signature).backward() : Pattern(signature).forward();
}

}  // namespace warpfit::ops::cudnn
