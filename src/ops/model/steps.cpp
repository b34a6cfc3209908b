#include "ops/model/steps.hpp"

#include <algorithm>
#include <iterator>

#include "ops/model/recorder.hpp"
#include "ops/tensor.hpp"

namespace warpfit::ops::model {
namespace {

// The encoder path replays small batches from graphs, for a few rounded sizes: see _models/encoder/runner.py.
constexpr std::int64_t kMostPaddedRows = 512;
constexpr std::int64_t kMostGraphRows = 4096;

std::int64_t graph_bucket(std::int64_t size) {
  return round_up(size, std::max<std::int64_t>(32, power_of_two(size) / 8));
}

/// What `accelerate` does to a lineage's layers. The rest is torch's.
struct Fusion {
  bool products = true;
  bool joined_qkv = false;
  bool activation = true;
  bool residuals = false;
  bool norms = false;
  bool rotary = false;
};

bool takes_encoder_path(const Model& model, const Use& use) {
  return (model.lineage == Lineage::modernbert || model.lineage == Lineage::bert) && use.pass != Pass::train;
}

Fusion fusion_of(const Model& model, const Use& use) {
  if (takes_encoder_path(model, use)) return {.joined_qkv = true, .residuals = true, .norms = true, .rotary = true};
  if (model.lineage == Lineage::gpt2) return {.products = false, .activation = false};
  if (model.lineage != Lineage::llama) return {.activation = model.lineage != Lineage::bert};
  return {.joined_qkv = !model.latent,
          .residuals = !model.latent && !model.sandwich_norms,
          .norms = true,
          .rotary = !model.latent};
}

/// The layers as one, if their scales can be stacked too.
std::optional<Projection> joined(const std::vector<Projection>& layers) {
  Projection whole = layers.front();
  const auto stacks = [&](const Projection& layer) {
    if (!layer.storage || !whole.storage) return !layer.storage && !whole.storage;
    const Scaling scaling = layer.storage->scaling;
    if (layer.storage->format == Format::nvfp4 || scaling == Scaling::per_tensor) return false;
    return scaling != Scaling::block_128x128 || layer.n % kScaleBlock == 0;
  };
  if (layers.size() > 1 && !std::ranges::all_of(layers, stacks)) return std::nullopt;
  for (auto layer = std::next(layers.begin()); layer != layers.end(); ++layer) {
    whole.name.append(1, '+').append(layer->name, layer->name.rfind('.') + 1);
    whole.n += layer->n;
  }
  return whole;
}

class Walk {
 public:
  Walk(const Model& model, const Use& use, Keys kept)
      : model_(model),
        use_(use),
        fusion_(fusion_of(model, use)),
        attention_{use.batch, use.pass == Pass::decode ? 1 : use.seq, use.seq, std::nullopt, kept},
        rows_(use.batch * attention_.queries),
        calls_(model, use.dtype, use.pass == Pass::train) {
    const std::int64_t tokens = rows_;
    embeddings();
    if (takes_encoder_path(model, use)) round_sizes();
    for (std::size_t layer = 0; layer < model.layers.size(); ++layer) this->layer(layer);
    if (model.lineage != Lineage::bert) norm();
    rows_ = tokens;
    head();
  }

  [[nodiscard]] const std::vector<Step>& steps() const { return calls_.steps(); }

 private:
  void round_sizes() {
    if (attention_.kept == Keys::packed) {
      attention_.planned_batch = power_of_two(use_.batch);
      attention_.longest = power_of_two(use_.seq);
      if (rows_ <= kMostGraphRows) rows_ = graph_bucket(rows_);
    } else {
      attention_.batch = power_of_two(use_.batch);
      attention_.queries = attention_.keys = graph_bucket(use_.seq);
      rows_ = attention_.batch * attention_.queries;
    }
  }

  [[nodiscard]] double values(std::int64_t columns) const {
    return static_cast<double>(rows_) * static_cast<double>(columns);
  }

  void embeddings() {
    if (model_.lineage == Lineage::vit) calls_.torch_linear({"patches", model_.hidden, model_.patch_values}, rows_);
    calls_.unplanned("embeddings and positions", (model_.embeds_positions() ? 6 : 2) * values(model_.hidden), 12);
    if (model_.lineage == Lineage::bert || model_.lineage == Lineage::modernbert) {
      calls_.unplanned("embeddings' norm", 3 * values(model_.hidden));
    }
  }

  void layer(std::size_t index) {
    const LayerParts parts = parts_of(model_, index);
    const int norms = model_.lineage == Lineage::modernbert && index == 0 ? 1 : (model_.sandwich_norms ? 4 : 2);
    for (int i = 0; i < norms; ++i) norm();
    attention(parts, model_.layers[index].window);
    project(parts.out, {.residual = true});
    if (parts.mlp) mlp(*parts.mlp);
    if (!parts.experts) return;
    if (model_.latent) {  // DeepSeek's routers widen their operands to FP32 first.
      calls_.torch_linear(*parts.router, rows_);
    } else {
      project(*parts.router);
    }
    calls_.experts(*parts.experts, rows_);
    calls_.unplanned("residuals", 3 * values(model_.hidden));
  }

  void norm(const std::string& name = "norm", std::int64_t each = 1, std::int64_t columns = 0) {
    if (columns == 0) columns = model_.hidden;
    if (fusion_.norms) {
      calls_.norm(name, model_.lineage != Lineage::llama, rows_ * each, columns);
    } else {
      calls_.unplanned(name, 3 * values(each * columns));
    }
  }

  void project(const Projection& projection, Epilogue epilogue = {}) {
    if (epilogue.residual && !fusion_.residuals) calls_.unplanned("residuals", 3 * values(projection.n));
    epilogue.residual = epilogue.residual && fusion_.residuals;
    if (fusion_.products) {
      calls_.linear(projection, rows_, epilogue);
    } else {
      calls_.torch_linear(projection, rows_);
    }
  }

  void mlp(const Mlp& parts) {
    if (const std::optional<Projection> whole = fusion_.activation ? joined(parts.in) : std::nullopt) {
      project(*whole, {model_.activation, parts.gated});
      project(parts.out, {.residual = true});
      return;
    }
    for (const Projection& projection : parts.in) project(projection);
    // GPT-2 spells its GELU out in eight operations.
    const int kernels = model_.lineage == Lineage::gpt2 ? 8 : (parts.gated ? 2 : 1);
    calls_.unplanned("activations", 2.3 * kernels * values(parts.out.k), kernels);
    project(parts.out);
    calls_.unplanned("residuals", 3 * values(model_.hidden));
  }

  void attention(const LayerParts& parts, std::optional<std::int64_t> window) {
    const std::optional<Projection> whole = fusion_.joined_qkv ? joined(parts.qkv) : std::nullopt;
    const bool rotates = model_.lineage == Lineage::modernbert && fusion_.rotary;
    for (const Projection& projection : whole ? std::vector{*whole} : parts.qkv) {
      if (model_.latent && projection.name == parts.qkv.back().name) {
        calls_.linear(projection, use_.batch * use_.seq);  // It widens the whole cache, at every step.
      } else {
        project(projection, {.rotated_columns = rotates ? 2 * model_.hidden : 0});
      }
    }
    if (model_.latent && model_.latent->q_rank) norm("q_a_layernorm", 1, *model_.latent->q_rank);
    if (model_.latent) norm("kv_a_layernorm", 1, model_.latent->kv_rank);
    if (model_.qk_norm) norm("q_norm", model_.heads, model_.head_size);
    if (model_.qk_norm) norm("k_norm", model_.kv_heads, model_.head_size);
    if (model_.lineage == Lineage::llama || (model_.lineage == Lineage::modernbert && !rotates)) rotary();

    AttentionUse use = attention_;
    use.window = window;
    if (use_.pass == Pass::decode && window) use.keys = std::min(use.keys, *window + 1);
    if (model_.causal && use_.pass != Pass::train) {
      // transformers' default cache copies all that it holds, at every step.
      const auto token = static_cast<double>(model_.cached_values());
      calls_.unplanned("key-value cache", 2 * token * static_cast<double>(use.batch * use.keys), 2);
    }
    if (model_.latent) {
      const auto token = static_cast<double>(model_.heads * model_.head_size);
      calls_.unplanned("keys from their parts", 2 * token * static_cast<double>(use.batch * use.keys), 2);
    }
    calls_.attention(use);
  }

  void rotary() {
    if (fusion_.rotary) {
      calls_.rotary(rows_);
    } else {
      const std::int64_t turned = model_.latent ? model_.heads * model_.latent->rotary_size : 4 * model_.hidden;
      calls_.unplanned("rotary", 10 * values(turned), 10);
    }
  }

  void head() {
    const HeadParts parts = head_parts_of(model_);
    const bool pools = (model_.head == Head::classifier && !model_.is_decoder()) || use_.pass == Pass::prefill;
    if (pools) rows_ = use_.batch;
    if (parts.pooler) calls_.linear(*parts.pooler, use_.batch);
    if (parts.dense) calls_.linear(*parts.dense, rows_);
    if (parts.dense) calls_.unplanned("head's activation and norm", 5 * values(model_.hidden), 2);
    if (!parts.logits) return;
    calls_.linear(*parts.logits, rows_);
    if (model_.logit_softcap) calls_.unplanned("soft cap of logits", 6 * values(parts.logits->n), 3);
    if (use_.pass == Pass::train)
      calls_.unplanned("loss", (model_.is_decoder() ? 1.5 : 9) * values(parts.logits->n), 4);
  }

  const Model& model_;
  const Use& use_;
  Fusion fusion_;
  AttentionUse attention_;
  std::int64_t rows_;
  Recorder calls_;
};

/// The first is for a batch with no padding, or for `generate`, which always has a mask.
std::vector<Keys> paddings_of(const Model& model, const Use& use) {
  if (takes_encoder_path(model, use)) {
    return {power_of_two(use.batch) * graph_bucket(use.seq) > kMostPaddedRows ? Keys::packed : Keys::additive_mask};
  }
  if (use.pass == Pass::decode) return {Keys::additive_mask, Keys::all};
  if (use.batch == 1 || model.lineage == Lineage::vit) return {Keys::all};
  if (!model.causal) return {Keys::all, Keys::lengths};
  return {Keys::all, Keys::lengths, Keys::boolean_mask};
}

}  // namespace

std::vector<Step> steps_of(const Model& model, const Use& use) {
  return Walk(model, use, paddings_of(model, use).front()).steps();
}

std::vector<Job> jobs_of(const Model& model, const Use& use) {
  std::vector<Job> jobs;
  for (const Keys kept : paddings_of(model, use)) {
    const Walk walk(model, use, kept);
    for (const Step& step : walk.steps()) {
      if (step.job) jobs.push_back(step.job);
    }
  }
  return jobs;
}

}  // namespace warpfit::ops::model
